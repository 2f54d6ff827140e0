"""Progress through a grid, and the time that is left for all of it."""

import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from cbirbench.io.console import console, log
from cbirbench.reports.backbones import backbone_of
from cbirbench.runner.spec import Report, RunSpec
from cbirbench.runner.time_estimate import TimeEstimate

LINE_SECONDS = 15  # between lines, where there is no terminal to draw bars on
HINT_SECONDS = 3600
_REDRAW_SECONDS = 0.1


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} hours"


def _weight(spec: RunSpec) -> float:
    return spec.recipe.method.encoder.stages + 0.02


def _kind(spec: RunSpec) -> Hashable:
    """Runs that differ only in bits, repeat or trial take about as long as each other."""
    return spec.recipe.label, spec.data, spec.inputs.protocol


def _backbone(spec: RunSpec) -> str:
    return backbone_of(spec.inputs.protocol, spec.description.own_weights)


class GridProgress(Progress):
    def __init__(self, specs: Sequence[RunSpec]) -> None:
        label, left = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[left]}")
        columns = label, BarColumn(), TaskProgressColumn(), left
        super().__init__(*columns, console=console, transient=True, disable=not console.is_interactive)
        self.runs, self.ended, self.skipped = len(specs), 0, 0
        self.estimate = TimeEstimate((_kind(spec), _weight(spec)) for spec in specs)
        self.may_hint = any(not spec.inputs.protocol.frozen for spec in specs)
        self.has_several_backbones = len(set(map(_backbone, specs))) > 1
        self.last_drawn = self.last_line = monotonic()
        self.lock = threading.Lock()
        self.overall = self.add_task(f"All {self.runs} runs", total=self.estimate.total, left="")

    def name(self, spec: RunSpec) -> str:
        """Its label, with its backbone if the grid has several."""
        backbone = _backbone(spec)
        return f"{spec.label} on {backbone}" if self.has_several_backbones and backbone else spec.label

    def skip(self, spec: RunSpec) -> None:
        self.skipped += 1
        self.estimate.advance(_kind(spec), _weight(spec))

    @contextmanager
    def running(self, spec: RunSpec) -> Iterator[Report]:
        bar = self.add_task(self.name(spec), total=1, left="")
        kind, weight, reached = _kind(spec), _weight(spec), 0.0
        latest_loss = ""
        since: float | None = None  # timed from the first step, so start-up and work done earlier do not count

        def advance(share: float) -> None:
            nonlocal reached, since
            now = monotonic()
            self.estimate.advance(kind, (share - reached) * weight, None if since is None else now - since)
            reached, since = share, now

        def report(share: float, loss: float | None) -> None:
            nonlocal latest_loss
            with self.lock:
                advance(share)
                if loss is not None:
                    latest_loss = f"loss {loss:.4g}"
                if monotonic() - self.last_drawn > _REDRAW_SECONDS:
                    self.last_drawn = monotonic()
                    self.update(bar, completed=share, left=latest_loss)
                    self._show(", ".join(filter(None, (f"{self.name(spec)}: {share:.0%}", latest_loss))))

        try:
            yield report
        finally:
            with self.lock:
                advance(reached)  # its encoding and scoring take time, but steps that it never took do not
                self.estimate.advance(kind, (1 - reached) * weight)
                self.remove_task(bar)

    def finish(self, spec: RunSpec, outcome: str) -> None:
        with self.lock:
            self.ended += 1
            log(f"[{self.skipped + self.ended}/{self.runs}] {self.name(spec)}: {outcome}")

    def _show(self, status: str) -> None:
        self.update(self.overall, completed=self.estimate.done)
        if (for_one_worker := self.estimate.seconds_left()) is None:
            return
        runs_under_way = len(self.tasks) - 1  # the other bar is the whole grid's
        seconds = for_one_worker / runs_under_way
        self.update(self.overall, left=f"{duration(seconds)} left")
        if self.may_hint and seconds > HINT_SECONDS:
            self.may_hint = False
            log(
                f"This grid needs about {duration(seconds)} here. --protocol frozen runs the backbone only once, "
                "and is far quicker. It is safe to stop with Ctrl-C: the same command goes on from there."
            )
        if self.disable and monotonic() - self.last_line > LINE_SECONDS:
            self.last_line = monotonic()
            log(f"{status}; about {duration(seconds)} left for the whole grid")
