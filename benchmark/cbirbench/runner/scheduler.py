"""Doing whichever runs of a grid the store lacks."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from threading import Event

from filelock import Timeout

from cbirbench.api.images import View
from cbirbench.io.code_identity import edited_file
from cbirbench.io.console import log
from cbirbench.io.files import remove
from cbirbench.reports.comparisons import heading
from cbirbench.results.damage import DamagedResult
from cbirbench.results.record import Record
from cbirbench.results.store import Store
from cbirbench.runner.executors.local import Executor, Worker
from cbirbench.runner.progress import GridProgress
from cbirbench.runner.spec import Failure, RunSpec

_POLL_SECONDS = 0.2


class Scheduler:
    """`records` and `failures` fill up as runs end, so they hold what was done even after an interruption."""

    def __init__(self, store: Store, executor: Executor, progress: GridProgress, retime: bool) -> None:
        self.store, self.executor, self.progress, self.retime = store, executor, progress, retime
        self.records: dict[RunSpec, Record] = {}
        self.failures: dict[RunSpec, str] = {}
        self._missing: deque[RunSpec] = deque()
        self._running_elsewhere: set[RunSpec] = set()
        self._stopping = Event()

    def stored(self, spec: RunSpec) -> Record | None:
        """The run's record, if it need not be trained, nor scored at other cut-offs."""
        record = self.store.find(spec.inputs.key, spec.cutoffs)
        if record is None or record.scores.cutoffs != spec.cutoffs or self._needs_retiming(record):
            return None
        return replace(record, description=spec.description)

    def complete(self, specs: Sequence[RunSpec]) -> dict[RunSpec, Record]:
        for spec in sorted(specs, key=_reads_the_map, reverse=True):
            if (record := self.stored(spec)) and not record.scores.lack_metrics:
                self.records[spec] = record
                self.progress.skip(spec)
            else:
                self._missing.append(spec)
        workers = self.executor.workers(len(self._missing))
        if any(worker.in_another_process for worker in workers):
            self._work_in_parallel(workers)
        elif workers:
            self._work(workers[0])
        return self.records

    def _work_in_parallel(self, workers: Sequence[Worker]) -> None:
        with ThreadPoolExecutor(len(workers)) as pool:
            try:
                pending = {pool.submit(self._work, worker) for worker in workers}
                while pending:  # a wait with no time limit cannot be interrupted on Windows
                    ended, pending = wait(pending, _POLL_SECONDS, FIRST_EXCEPTION)
                    for future in ended:
                        future.result()
            except BaseException:
                self._stopping.set()
                self.executor.stop()
                raise

    def _work(self, worker: Worker) -> None:
        while not self._stopping.is_set():
            try:
                spec = self._missing.popleft()
            except IndexError:
                return
            timeout = _POLL_SECONDS if spec in self._running_elsewhere else 0
            try:
                held = self.store.lock(spec.inputs.key).acquire(timeout)
            except Timeout:  # do the others first; by then it may be done
                if spec not in self._running_elsewhere:
                    self._running_elsewhere.add(spec)
                    log(f"{spec.label} is being run by another command")
                self._missing.append(spec)
                continue
            with held:
                outcome = self._run_and_store(spec, worker)
            if isinstance(outcome, Record):
                self.records[spec] = replace(outcome, description=spec.description)
                name, value = next(iter(outcome.scores.metrics.items()))
                self.progress.finish(spec, f"{heading(name)} {value:.4f}")
            elif not self._stopping.is_set():
                self.failures[spec] = outcome.reason
                self.progress.finish(spec, "failed: " + outcome.reason.partition("\n")[0])

    def _needs_retiming(self, record: Record) -> bool:
        return self.retime and record.timings.shared_device and not record.inputs.trial

    def _at_its_cutoffs(self, spec: RunSpec) -> Record | None:
        """The stored record, scored again from its codes if it has other cut-offs or lacks newer metrics."""
        from cbirbench.runner.evaluation import rescored

        record = self.store.find(spec.inputs.key, spec.cutoffs)
        if record is None or (record.scores.cutoffs == spec.cutoffs and not record.scores.lack_metrics):
            return record
        try:
            record = rescored(spec, record, self.store.arrays(spec.inputs.key))
        except DamagedResult as damage:
            log(f"{damage.problem}, so that run has to be done again")
            return None
        self.store.update(record)
        return record

    def _run_and_store(self, spec: RunSpec, worker: Worker) -> Record | Failure:
        checkpoints = self.store.checkpoints(spec.inputs.key)
        with self.progress.running(spec) as report:
            record = self._at_its_cutoffs(spec)
            if record and not self._needs_retiming(record):
                return record
            if checkpoints.exists():
                log(f"{spec.label} goes on from its last checkpoint")
            if failure := _edited_meanwhile(spec, worker):
                return failure
            outcome = worker.execute(spec, checkpoints, report)
        if failure := _edited_meanwhile(spec, worker):
            remove(checkpoints)
            return failure
        if isinstance(outcome, Failure):
            return outcome
        if record:  # its codes and scores stay as they are
            record = replace(record, timings=outcome.record.timings)
            self.store.update(record)
        else:
            record = outcome.record
            self.store.add(record, outcome.arrays, outcome.state)
        remove(checkpoints)
        return record


def _reads_the_map(spec: RunSpec) -> bool:
    """Such runs go first. Other features are then pooled from the cached map, and the backbone runs only once."""
    if spec.codes or not spec.inputs.protocol.frozen:
        return False
    attention = getattr(spec.recipe.configure(spec.task)[0], "attention", None)
    return getattr(attention, "view", None) == View("map")


def _edited_meanwhile(spec: RunSpec, worker: Worker) -> Failure | None:
    """A run must not be stored under the source that was planned, if it may have imported another."""
    sources = spec.recipe.source, spec.weights.architecture.code, spec.inputs.protocol.augment_source
    if file := next(filter(None, (edited_file(source, worker.in_another_process) for source in sources)), None):
        return Failure(
            f"{file} was edited after the command started, or another plugin has a module of that name and imports "
            "it inside a function. Run the command again, after renaming any such module"
        )
    return None
