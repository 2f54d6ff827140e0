"""Which rows of the tasks' boards make a row of a suite, and how those rank."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from math import isnan
from statistics import fmean
from typing import Any

import numpy as np

from cbirbench.io.digests import digest
from cbirbench.reports.backbones import backbone_key, backbone_names
from cbirbench.reports.boards import Board, boards_of
from cbirbench.reports.rows import Row
from cbirbench.reports.suite_tasks import SuiteTask
from cbirbench.results.record import Record
from cbirbench.results.suites import StoredSuite
from cbirbench.scoring.statistics import Estimate, leading_rows
from cbirbench.scoring.suite_statistics import suite_estimate


@dataclass(frozen=True, eq=False)
class SuiteRow:
    """One method, variant, bit length and backbone: its row and score on each task, or None where it has none."""

    rows: tuple[Row | None, ...]
    scores: tuple[float | None, ...]
    backbone: str
    tag: str = ""  # what tells it from another row of the same name

    @property
    def present(self) -> list[Row]:
        return [row for row in self.rows if row]

    @property
    def first(self) -> Record:
        return self.present[0].first

    @property
    def label(self) -> str:
        return self.first.label + self.tag

    @property
    def bits(self) -> int | None:
        return self.first.inputs.bits

    @property
    def bytes(self) -> int:
        return max(row.bytes for row in self.present)

    @property
    def division(self) -> int | None:
        return self.present[0].division and self.bytes

    @property
    def complete(self) -> bool:
        return None not in self.scores


@dataclass(frozen=True, eq=False)
class SuiteBoard:
    """A suite on one copy of its data, under one budget."""

    suite: StoredSuite
    tasks: tuple[SuiteTask, ...]
    unordered: tuple[SuiteRow, ...]

    @cached_property
    def kinds(self) -> Counter[str]:
        """How many tasks each has."""
        return Counter(task.kind for task in self.suite.tasks)

    @cached_property
    def divisions(self) -> dict[int | None, list[SuiteRow]]:
        """The rows that have every task, by size as on a board, and best first."""

        def place(row: SuiteRow) -> tuple[Any, ...]:
            return row.division is None, row.division, -(self.score(row) or 0), row.label, row.backbone

        complete = sorted((row for row in self.unordered if row.complete), key=place)
        return {size: list(rows) for size, rows in groupby(complete, lambda row: row.division)}

    @cached_property
    def apart(self) -> list[SuiteRow]:
        """The rows that lack a task. They have no score and no rank, and change no other row's."""
        lacking = (row for row in self.unordered if not row.complete)
        return sorted(lacking, key=lambda row: (row.label, row.bits or 0, row.backbone))

    @property
    def rows(self) -> list[SuiteRow]:
        return [*(row for rows in self.divisions.values() for row in rows), *self.apart]

    def mean_on(self, row: SuiteRow, kind: str) -> float | None:
        scores: list[Any] = [
            score for task, score in zip(self.suite.tasks, row.scores, strict=True) if task.kind == kind
        ]
        return None if None in scores else fmean(scores)

    def score(self, row: SuiteRow) -> float | None:
        return fmean(self.mean_on(row, kind) or 0 for kind in self.kinds) if row.complete else None

    def rank(self, row: SuiteRow) -> int | None:
        if (score := self.score(row)) is None:
            return None
        return 1 + sum((self.score(other) or 0) > score for other in self.divisions[row.division])

    def mean_rank(self, row: SuiteRow) -> float | None:
        """Over the tasks, within its division. Rows that tie on a task share the mean of their places."""
        if not row.complete:
            return None
        peers, own = np.array([other.scores for other in self.divisions[row.division]]), np.array(row.scores)
        return float(((peers > own).sum(axis=0) + ((peers == own).sum(axis=0) + 1) / 2).mean())

    def interval(self, row: SuiteRow) -> tuple[float, float] | None:
        return self._intervals.get(row)

    def level_with_best(self, row: SuiteRow) -> bool | None:
        """Whether it may be the best of its division. None if there is no test."""
        return self._marks.get(row)

    def gaps(self, base: SuiteRow, others: Sequence[SuiteRow]) -> Estimate:
        """How far each of some rows lies above another, query by query. All must have every task."""
        pairs = zip(_values(others), _values([base]), strict=True)
        return self._estimate([theirs - own for theirs, own in pairs])

    def _estimate(self, values: Sequence[np.ndarray]) -> Estimate:
        shares = [1 / len(self.kinds) / self.kinds[task.kind] for task in self.suite.tasks]
        return suite_estimate([task.queries for task in self.tasks], shares, values)

    @cached_property
    def _intervals(self) -> dict[SuiteRow, tuple[float, float]]:
        if not (rows := [row for row in self.unordered if row.complete]):
            return {}
        lows, highs = self._estimate(_values(rows)).interval()
        bounds = zip(rows, lows.tolist(), highs.tolist(), strict=True)
        return {row: (low, high) for row, low, high in bounds if not isnan(low)}

    @cached_property
    def _marks(self) -> dict[SuiteRow, bool]:
        marks: dict[SuiteRow, bool] = {}
        for best, *others in self.divisions.values() if self._intervals else ():
            leading = leading_rows(self.gaps(best, others)) if others else 1
            marks |= {row: place < leading for place, row in enumerate([best, *others])}
        return marks


def _values(rows: Sequence[SuiteRow]) -> list[np.ndarray]:
    """For each task, the (rows, queries) average precisions."""
    of_tasks = zip(*(row.present for row in rows), strict=True)
    return [np.array([row.scores.by_query["map"] for row in of_task], float) for of_task in of_tasks]


def suite_boards(
    suites: Iterable[StoredSuite], records: Iterable[Record], *, every_source: bool = False
) -> list[SuiteBoard]:
    """One for each suite, copy of its data and budget that has any row. `every_source` is as in `boards_of`."""
    alike: dict[str, list[StoredSuite]] = defaultdict(list)
    for suite in sorted(set(suites)):
        alike[suite.key].append(suite)
    records, found = list(records), []
    for suite, *others in alike.values():
        fingerprints = {task.fingerprint for task in suite.tasks}
        own = [r for r in records if r.inputs.fingerprint in fingerprints and r.inputs.repeat < suite.repeats]
        boards = {(b.identity.data, b.identity.split, b.key): b for b in boards_of(own, every_source=every_source)}
        tasks = tuple(
            SuiteTask(task, boards.get((task.fingerprint, task.split, task.board)), suite.fewest_queries)
            for task in suite.tasks
        )
        if rows := _rows(tasks, [one.image_sizes for one in (suite, *others)]):
            found.append(SuiteBoard(suite, tasks, rows))
    return found


def _rows(tasks: Sequence[SuiteTask], image_sizes: Sequence[tuple[int, ...]]) -> tuple[SuiteRow, ...]:
    """A backbone may follow each dataset's image size, so a row has one of the lists of sizes that were run."""
    found: dict[tuple[Any, ...], dict[int, Row]] = defaultdict(dict)
    for place, task in enumerate(tasks):
        for row in _rows_of(task.board):
            for sizes in image_sizes:
                if row.first.inputs.protocol.image_size == sizes[place]:
                    found[_identity(row.first), sizes][place] = row
    # One task may have the same size in two lists. That alone does not make a row in the second.
    members = {key: set(rows.values()) for key, rows in found.items()}
    kept = [key for key, own in members.items() if not any(own < other for other in members.values())]
    firsts = {key: _at_any_size(next(iter(found[key].values())).first) for key in kept}
    names, rows = backbone_names(firsts.values()), []
    for key in kept:
        own = tuple(found[key].get(place) for place in range(len(tasks)))
        scores = tuple(task.score(row) if row else None for task, row in zip(tasks, own, strict=True))
        rows.append(SuiteRow(own, scores, f"{names[backbone_key(firsts[key])]} at {_in_pixels(key[1])}"))
    uses = Counter((row.label, row.bits, row.backbone) for row in rows)
    return tuple(
        replace(row, tag=_tag(row.first, key[1])) if uses[row.label, row.bits, row.backbone] > 1 else row
        for key, row in zip(kept, rows, strict=True)
    )


def _rows_of(board: Board | None) -> list[Row]:
    return [row for row in board.rows if not row.made_elsewhere] if board else []


def _at_any_size(record: Record) -> Record:
    inputs = record.inputs
    return replace(record, inputs=replace(inputs, protocol=replace(inputs.protocol, image_size=1)))


def _identity(record: Record) -> tuple[Any, ...]:
    """With the source, so that no row joins tasks that different versions of a method were run on."""
    inputs = record.inputs
    made_with = inputs.device, inputs.precision, inputs.feature_precision, inputs.source
    return record.label, inputs.bits, backbone_key(_at_any_size(record)), made_with


def _in_pixels(sizes: Sequence[int]) -> str:
    return f"{min(sizes)} px" if len(set(sizes)) == 1 else f"{min(sizes)} to {max(sizes)} px"


def _tag(record: Record, sizes: Sequence[int]) -> str:
    inputs = record.inputs
    version = digest([inputs.source, list(sizes)])[:6]
    return f" [{inputs.device}, {inputs.precision}, {inputs.feature_precision} features, {version}]"
