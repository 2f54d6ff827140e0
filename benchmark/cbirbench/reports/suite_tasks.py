"""One task of a suite: its board, the classes that count, and a row's score on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cbirbench.reports.boards import Board
from cbirbench.reports.pooling import splits_differ
from cbirbench.reports.rows import Row
from cbirbench.results.suites import StoredTask
from cbirbench.scoring.suite_statistics import TaskQueries, queries_by_class


@dataclass(frozen=True, eq=False)
class SuiteTask:
    stored: StoredTask
    board: Board | None  # None until a row has all its repeats
    fewest_queries: int

    @property
    def dataset(self) -> str:
        if self.board:
            return self.board.first.description.dataset
        return self.stored.dataset or f"own data {self.stored.fingerprint[:6]}"

    @property
    def test_site(self) -> str:
        return self.board.first.description.test_site if self.board else ""

    @property
    def name(self) -> str:
        name = f"{self.dataset}, {self.stored.split}"
        return f"{name}, tested on {self.test_site}" if self.test_site else name

    @property
    def may_leak(self) -> bool:
        """Whether its split is kept as published, or parts groups that are known."""
        description = self.board.first.description if self.board else None
        parts_groups = description is not None and description.grouped and description.unit == "image"
        return self.stored.split == "official" or parts_groups

    def score(self, row: Row) -> float | None:
        """None for a row without a full ranking, as from an approximate index."""
        if "map" not in row.scores.by_query or not self.queries.counted.any():
            return None
        return self.queries.score(row.scores.by_query["map"][None].astype(float)).item()

    @cached_property
    def _scored_row(self) -> Row | None:
        return next((row for row in self.board.rows if "map" in row.scores.by_query), None) if self.board else None

    @cached_property
    def queries(self) -> TaskQueries:
        """They are the same for all its rows, of which one must have a score."""
        row = self._scored_row
        assert row is not None
        tables = [record.scores.by_query for record in row.records]
        rows = np.concatenate([record.split.queries for record in row.records])
        labels, scored = np.concatenate([table.labels for table in tables]), ~np.isnan(row.scores.by_query["map"])
        return TaskQueries(
            self.stored.fingerprint,
            rows,
            np.concatenate([table.groups for table in tables]),
            np.repeat(np.arange(len(tables)), [len(table.groups) for table in tables]),
            labels,
            scored,
            queries_by_class(rows[scored], labels[scored], len(tables[0].classes)) >= self.fewest_queries,
            row.scores.fold_weights,
            splits_differ(row.records),
        )

    @cached_property
    def class_sizes(self) -> dict[str, int]:
        """Each class's different queries over all the repeats, of those to which anything is relevant."""
        if self._scored_row is None:
            return {}
        queries, classes = self.queries, self._scored_row.first.scores.by_query.classes
        counts = queries_by_class(queries.rows[queries.scored], queries.labels[queries.scored], len(classes))
        return dict(zip(classes, counts.tolist(), strict=True))

    @property
    def left_out(self) -> dict[str, int]:
        return {name: count for name, count in self.class_sizes.items() if count < self.fewest_queries}
