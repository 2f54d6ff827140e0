"""Which records make a row, and which rows rank together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from cbirbench.io.digests import digest
from cbirbench.reports.backbones import backbone_key, backbone_names
from cbirbench.reports.rows import Row
from cbirbench.results.record import Inputs, Record
from cbirbench.scoring.statistics import leading_rows


@dataclass(frozen=True)
class BoardKey:
    """All that the rows of one board have in common: a task and a budget."""

    data: str  # its fingerprint
    split: str
    scored_on: str
    budget: tuple[tuple[str, Any], ...]  # the items of `Protocol.budget`
    tuning_trials: int
    sweep_on_test_data: bool
    cutoffs: tuple[int, ...]
    core_version: int
    test_site: str = ""
    split_version: int = 1
    splits: tuple[tuple[int, str], ...] = ()  # each repeat, with the digest of its split

    @classmethod
    def of(cls, record: Record) -> "BoardKey":
        """Without the repeats, which only a whole row has."""
        return cls._of(record.inputs, record.scores.cutoffs)

    @classmethod
    def planned(cls, repeats: Sequence[Inputs], cutoffs: Sequence[int]) -> "BoardKey":
        """That of the board which a row of these runs will be on."""
        return replace(cls._of(repeats[0], cutoffs), splits=tuple((one.repeat, one.split_digest) for one in repeats))

    @classmethod
    def _of(cls, inputs: Inputs, cutoffs: Sequence[int]) -> "BoardKey":
        task = inputs.fingerprint, inputs.split, inputs.scored_on
        budget = tuple(inputs.protocol.budget.items()), inputs.tuning, inputs.swept_on_test
        later = inputs.test_site, inputs.split_version
        return cls(*task, *budget, tuple(cutoffs), inputs.core_version, *later)

    @property
    def conditions(self) -> dict[str, Any]:
        """By the names that readers see."""
        protocol = {name.replace("_", " "): value for name, value in self.budget}
        return {
            "data": self.data,
            "split": self.split,
            **({"test site": self.test_site} if self.test_site else {}),
            **({"split's rules": self.split_version} if self.split_version > 1 else {}),
            "scored on": self.scored_on,
            "protocol": protocol.pop("name"),
            **protocol,
            "tuning trials": self.tuning_trials,
            "sweep on test data": self.sweep_on_test_data,
            "cut-offs": self.cutoffs,
            "core version": self.core_version,
            "repeats": len(self.splits),
            "split contents": self.splits,
        }

    @property
    def short(self) -> str:
        return digest(self.conditions)[:8]

    def differences(self, other: "BoardKey") -> list[str]:
        mine, theirs = self.conditions, other.conditions
        names = [name for name in mine | theirs if mine.get(name) != theirs.get(name)]
        if {"data", "split", "test site", "scored on", "repeats"} & set(names):
            return [name for name in names if name not in ("split contents", "split's rules")]
        return names


@dataclass(frozen=True, eq=False)
class Board:
    """Rows that had the same data, splits, repeats and budget, by size and then best first."""

    identity: BoardKey
    rows: tuple[Row, ...]
    rank_by: str

    @property
    def first(self) -> Record:
        return self.rows[0].first

    @cached_property
    def key(self) -> str:
        """A short name for its identity."""
        return self.identity.short

    @property
    def made_elsewhere(self) -> bool:
        """Whether all its rows were, so that it has no budget to state."""
        return all(row.made_elsewhere for row in self.rows)

    @cached_property
    def backbones(self) -> dict[str, list[Row]]:
        """The rows of each backbone, by its name."""
        names = sorted({row.backbone for row in self.rows})
        return {name: [row for row in self.rows if row.backbone == name] for name in names}

    @cached_property
    def divisions(self) -> dict[int | None, list[Row]]:
        """The rows of each size in bytes, and under None the real-valued ones."""
        return {size: list(rows) for size, rows in groupby(self.rows, lambda row: row.division)}

    def peers(self, row: Row) -> list[Row]:
        """The rows that it is ranked among: those of its division that have the metric, on any backbone."""
        return [other for other in self.divisions[row.division] if self.rank_by in other.metrics]

    def reference(self, row: Row) -> Row | None:
        """For a code, the row that stores its backbone's features. Of several, the best, which flatters no code."""
        if row.division is None or self.rank_by not in row.metrics:
            return None
        stored = [one for one in self.backbones[row.backbone] if one.stores_features and one.metrics.get(self.rank_by)]
        return max(stored, key=lambda one: one.metrics[self.rank_by], default=None)

    def share_of_real(self, row: Row) -> float | None:
        """Its score over that of its reference."""
        reference = self.reference(row)
        return row.metrics[self.rank_by] / reference.metrics[self.rank_by] if reference else None

    @property
    def ranked(self) -> bool:
        """A sweep on test data is not: its best row would have been chosen by the test labels."""
        return not self.first.inputs.swept_on_test

    def rank(self, row: Row) -> int | None:
        if not self.ranked or self.rank_by not in row.metrics:
            return None
        return 1 + sum(other.metrics[self.rank_by] > row.metrics[self.rank_by] for other in self.peers(row))

    def level_with_best(self, row: Row) -> bool | None:
        """Whether it may be the best of its peers. None if there is no test."""
        return self._marks.get(row)

    @cached_property
    def _marks(self) -> dict[Row, bool]:
        marks: dict[Row, bool] = {}
        for rows in self.divisions.values() if self.ranked else ():
            peers = self.peers(rows[0])
            if peers and self.rank_by in peers[0].intervals:
                best, *others = tested = [row for row in peers if self.rank_by in row.intervals]
                leading = leading_rows(best.gaps(others, self.rank_by)) if others else 1
                marks |= {row: place < leading for place, row in enumerate(tested)}
        return marks


def boards_of(records: Iterable[Record], rank_by: str = "map", *, every_source: bool = False) -> list[Board]:
    """Of records that differ only in their method's source, the last are used, unless `every_source` gets a row."""
    groups: dict[BoardKey, dict[Any, dict[Any, Record]]] = defaultdict(dict)
    for record in records:
        if (inputs := record.inputs).trial:
            continue
        rows = groups[BoardKey.of(record)]
        made_with = inputs.device, inputs.precision, inputs.feature_precision, every_source and inputs.source
        name = record.label, inputs.bits, backbone_key(record), made_with
        rows.setdefault(name, {})[inputs.repeat] = record
    boards = []
    for key, rows in groups.items():
        runs = [_of_one_source(row) for row in rows.values()]
        # A row with more repeats also joins the boards with fewer, on just those repeats.
        for wanted in sorted({tuple(sorted(row)) for row in runs}, key=lambda keys: (-len(keys), keys)):
            members = [Row(tuple(row[split] for split in wanted)) for row in runs if row.keys() >= set(wanted)]
            in_order = _in_order(_told_apart(_with_backbones(members)), "" if key.sweep_on_test_data else rank_by)
            boards.append(Board(replace(key, splits=wanted), in_order, rank_by))
    return boards


def _of_one_source(records: dict[int, Record]) -> dict[tuple[int, str], Record]:
    source = records[min(records)].inputs.source
    return {(n, r.inputs.split_digest): r for n, r in records.items() if r.inputs.source == source}


def _with_backbones(rows: Sequence[Row]) -> list[Row]:
    names = backbone_names(row.first for row in rows)
    return [replace(row, backbone=names[backbone_key(row.first)], among_backbones=len(names) > 1) for row in rows]


def _told_apart(rows: Sequence[Row]) -> list[Row]:
    names = Counter((row.name, row.bits) for row in rows)
    inputs = [row.first.inputs for row in rows]
    tags = [f" [{i.device}, {i.precision}, {i.feature_precision} features, {i.source[:6]}]" for i in inputs]
    return [
        replace(row, tag=tag) if names[row.name, row.bits] > 1 else row for row, tag in zip(rows, tags, strict=True)
    ]


def _in_order(rows: Sequence[Row], rank_by: str) -> tuple[Row, ...]:
    def place(row: Row) -> tuple[Any, ...]:
        return row.division is None, row.division, -row.metrics.get(rank_by, -1), row.name, row.bits or 0

    return tuple(sorted(rows, key=place))
