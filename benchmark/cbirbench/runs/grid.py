"""Doing whichever runs of a grid the store lacks."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from threading import Event, Lock

from filelock import Timeout

from cbirbench.data.console import tell
from cbirbench.results.record import Record
from cbirbench.results.store import Store
from cbirbench.runs.judging import rescored
from cbirbench.runs.progress import GridProgress
from cbirbench.runs.spec import Failure, RunSpec
from cbirbench.runs.workers import Worker

_POLL_SECONDS = 0.2


class Grid:
    """`records` and `failures` fill up as runs end, so they hold what was done even after an interruption."""

    def __init__(self, specs: Sequence[RunSpec], store: Store) -> None:
        self.store = store
        self.records: dict[RunSpec, Record] = {}
        self.failures: dict[RunSpec, str] = {}
        self.missing = deque(spec for spec in specs if not self._reuse(spec))
        self._stopping, self._taking = Event(), Lock()
        self._awaited: set[RunSpec] = set()

    def complete(self, workers: Sequence[Worker]) -> None:
        with GridProgress(self.missing) as progress:
            if len(workers) == 1 and type(workers[0]) is Worker:
                self._work(workers[0], progress)
                return
            with ThreadPoolExecutor(len(workers)) as pool:
                try:
                    pending = {pool.submit(self._work, worker, progress) for worker in workers}
                    while pending:  # a wait with no time limit cannot be interrupted on Windows
                        ended, pending = wait(pending, _POLL_SECONDS, FIRST_EXCEPTION)
                        for future in ended:
                            future.result()
                finally:
                    self._stopping.set()
                    for worker in workers:
                        worker.stop()

    def _reuse(self, spec: RunSpec, stored: Record | None = None) -> bool:
        stored = stored or self.store.find(spec.inputs.key, spec.cutoffs)
        if stored is None or stored.scores.cutoffs != spec.cutoffs:
            return False
        self.records[spec] = replace(stored, description=spec.description)
        return True

    def _work(self, worker: Worker, progress: GridProgress) -> None:
        while not self._stopping.is_set():
            with self._taking:
                if not self.missing:
                    return
                spec = self.missing.popleft()
            lock = self.store.lock(spec.inputs.key)
            try:
                lock.acquire(timeout=_POLL_SECONDS if spec in self._awaited else 0)
            except Timeout:  # do the others first; by then it may be done
                if spec not in self._awaited:
                    self._awaited.add(spec)
                    tell(f"{spec.label} is being run by another command")
                self.missing.append(spec)
                continue
            try:
                self._do(spec, worker, progress)
            finally:
                lock.release()

    def _do(self, spec: RunSpec, worker: Worker, progress: GridProgress) -> None:
        key = spec.inputs.key
        with progress.running(spec) as report:
            if record := self.store.find(key, spec.cutoffs):
                if record.scores.cutoffs != spec.cutoffs:
                    record = rescored(spec, record, self.store.arrays(key))
                    self.store.update(record)
            else:
                if self.store.checkpoints(key).exists():
                    tell(f"{spec.label} goes on from its last checkpoint")
                outcome = worker.execute(spec, self.store.checkpoints(key), report)
                if isinstance(outcome, Failure):
                    if not self._stopping.is_set():
                        self.failures[spec] = outcome.reason
                        progress.finish(spec, "failed")
                    return
                record = outcome.record
                self.store.add(record, outcome.arrays, outcome.state)
        self._reuse(spec, record)
        progress.finish(spec, f"MAP {record.scores.metrics['map']:.4f}")
