"""Executing runs on this machine: in this process, or in worker processes."""

import copyreg
import os
import re
import signal
import sys
from concurrent.futures import BrokenExecutor
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from threading import Thread
from time import monotonic

import torch

from cbirbench.io.console import console
from cbirbench.runner.spec import Failure, Outcome, Report, Resources, RunSpec
from cbirbench.scoring.threads import cores
from cbirbench.training.devices import choose

_REPORT_SECONDS = 0.1
_parent: Connection  # in a worker process, where its progress goes

# A plugin's function is sent with each submodule that its names could spell, as `torch` and `task.classes` do.
# These two are of types of their own, which cloudpickle does not take for modules.
for _module in (torch.classes, torch.ops):
    copyreg.pickle(type(_module), lambda module: (import_module, (module.__name__,)))  # type: ignore[arg-type, return-value]


class Worker:
    """Executes one run at a time, in this process."""

    in_another_process = False

    def __init__(self, resources: Resources) -> None:
        self.resources = resources

    def execute(self, spec: RunSpec, checkpoints: Path, report: Report) -> Outcome | Failure:
        from cbirbench.runner.single_run import execute  # imports numba, which a finished grid never needs

        return execute(spec, self.resources, checkpoints, report)

    def stop(self) -> None:
        """Called from another thread, perhaps during a run. That run may then raise an exception."""


class ProcessWorker(Worker):
    """A pool of one process, so that a crash fails only one run.

    Unlike multiprocessing, loky does not run the user's script again, and it sends plugins' code by value.
    """

    in_another_process = True

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._new_pool()

    def _new_pool(self) -> None:
        from loky import ProcessPoolExecutor

        self._receiver, self._sender = Pipe()
        no_limit = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}  # or loky takes a larger model for a leak, and restarts
        self._pool = ProcessPoolExecutor(1, initializer=_set_up_process, initargs=(self._sender,), env=no_limit)

    def execute(self, spec: RunSpec, checkpoints: Path, report: Report) -> Outcome | Failure:
        try:
            future = self._pool.submit(Worker(self.resources).execute, spec, checkpoints, _ReportToParent())
            future.add_done_callback(lambda _: self._sender.send(None))  # ends the loop below
            while (progress := self._receiver.recv()) is not None:
                report(*progress)
            return future.result()
        except BrokenExecutor as error:
            self._new_pool()
            if status := re.search(r"\((-?\d+)\)", str(error)):  # loky gives it only in its message
                return Failure(f"its worker died with status {status[1]}; if memory ran out, use fewer --jobs")
            return Failure(f"its worker died\n{error.__cause__ or error}")

    def stop(self) -> None:
        self._pool.shutdown(kill_workers=True)


def _set_up_process(parent: Connection) -> None:
    global _parent
    _parent = parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    sys.stdout = sys.stderr
    console.is_interactive = False  # the parent draws the progress bars
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    wait([_parent])  # the parent sends nothing, so this returns only when it is gone
    os._exit(1)


class _ReportToParent:
    """One run's progress, sent now and then with the latest loss."""

    sent_at = 0.0
    loss: float | None = None

    def __call__(self, share: float, loss: float | None) -> None:
        if loss is not None:
            self.loss = loss
        if monotonic() - self.sent_at > _REPORT_SECONDS:
            self.sent_at = monotonic()
            _parent.send((share, self.loss))


class Executor:
    """The workers of this machine: as many as `jobs`, or one per CUDA card. They start when there is work for them."""

    def __init__(self, device: str, jobs: int | None, threads: int | None) -> None:
        self.device, self.jobs, self.threads = device, jobs, threads
        self._workers: list[Worker] = []

    def choose(self, device: str, precision: str) -> tuple[str, str]:
        self.device, precision = choose(device, precision)
        return self.device, precision

    def workers(self, runs: int) -> list[Worker]:
        """Those that are already running, unless this many runs can use more."""
        if runs > len(self._workers):
            resources = self._resources(runs)
            if len(resources) > len(self._workers):
                self.stop()
                self._workers = self._start(resources)
        return self._workers

    def _resources(self, runs: int) -> list[Resources]:
        cards = torch.cuda.device_count() if self.device == "cuda" else 1
        jobs = self.jobs or cards
        threads = self.threads or max(1, cores() // jobs)
        devices = [f"cuda:{job % cards}" if self.device == "cuda" else self.device for job in range(min(jobs, runs))]
        return [Resources(name, threads, shared=devices.count(name) > 1) for name in devices]

    def _start(self, resources: list[Resources]) -> list[Worker]:
        kind = Worker if len(resources) == 1 else ProcessWorker
        return [kind(own) for own in resources]

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()

    def close(self) -> None:
        self.stop()
