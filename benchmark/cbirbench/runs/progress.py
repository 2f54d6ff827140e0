"""Progress through a grid, and the time that is left for all of it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Self

from rich.markup import escape
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from cbirbench.data.console import console, tell
from cbirbench.runs.spec import Report, RunSpec

LINE_SECONDS = 15  # between lines, where there is no terminal to draw bars on
HINT_SECONDS = 3600
SETTLING_SECONDS = 5


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} hours"


def _weight(spec: RunSpec) -> float:
    return spec.recipe.method.encoder.stages + 0.02


class GridProgress:
    def __init__(self, specs: Sequence[RunSpec]) -> None:
        self.runs, self.finished, self.skipped = len(specs), 0, 0
        self.total, self.done = sum(map(_weight, specs)), 0.0
        self.may_hint = any(not spec.inputs.protocol.frozen for spec in specs)
        # The pace is measured from the first step, so start-up and work done earlier do not count.
        self.paced, self.pace_start, self.last_line = 0.0, 0.0, monotonic()
        self.lock = threading.Lock()
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[left]}")
        self.bars = Progress(*columns, console=console, transient=True, disable=not console.is_interactive)
        self.overall = self.bars.add_task(f"All {self.runs} runs", total=self.total, left="")

    def __enter__(self) -> Self:
        if not self.bars.disable:
            self.bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self.bars.disable:
            self.bars.stop()

    def skip(self, spec: RunSpec) -> None:
        self.skipped += 1
        self.done += _weight(spec)

    @contextmanager
    def running(self, spec: RunSpec) -> Iterator[Report]:
        bar = self.bars.add_task(escape(spec.label), total=1, left="")
        reached: float | None = None

        def report(share: float) -> None:
            nonlocal reached
            with self.lock:
                self.pace_start = self.pace_start or monotonic()
                self.paced += 0 if reached is None else (share - reached) * _weight(spec)
                self.done += (share - (reached or 0)) * _weight(spec)
                reached = share
                self.bars.update(bar, completed=share)
                self._show(f"{spec.label}: {share:.0%}")

        try:
            yield report
        finally:
            with self.lock:
                self.done += (1 - (reached or 0)) * _weight(spec)
                self.bars.remove_task(bar)

    def finish(self, spec: RunSpec, outcome: str) -> None:
        with self.lock:
            self.finished += 1
            tell(f"[{self.skipped + self.finished}/{self.runs}] {spec.label}: {outcome}")

    def _show(self, status: str) -> None:
        elapsed = monotonic() - self.pace_start
        if not self.paced or elapsed < SETTLING_SECONDS:
            self.bars.update(self.overall, completed=self.done)
            return
        seconds = elapsed / self.paced * max(0, self.total - self.done)
        self.bars.update(self.overall, completed=self.done, left=f"{duration(seconds)} left")
        if self.may_hint and seconds > HINT_SECONDS:
            self.may_hint = False
            tell(
                f"This grid needs about {duration(seconds)} here. --protocol frozen runs the backbone only once, "
                "and is far quicker. It is safe to stop with Ctrl-C: the same command goes on from there."
            )
        if self.bars.disable and monotonic() - self.last_line > LINE_SECONDS:
            self.last_line = monotonic()
            tell(f"{status}; about {duration(seconds)} left for the whole grid")
