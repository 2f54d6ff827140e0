"""One split of a dataset."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cbirbench.io.digests import array_digest, digest


@dataclass(frozen=True, eq=False)
class Split:
    """The rows of a dataset that are in each part, in ascending order."""

    train: np.ndarray
    database: np.ndarray
    queries: np.ndarray
    notes: tuple[str, ...] = ()
    unit: str = "image"  # what it keeps apart: images, or a kind of group such as "patient"
    # The id of each query's unit, which is the same in every repeat.
    units: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @cached_property
    def digest(self) -> str:
        return digest([array_digest(rows.astype("<i8")) for rows in (self.train, self.database, self.queries)])

    @property
    def sides(self) -> np.ndarray:
        """The split in its stored form. For each row: 1 if it trains, plus 2 in the database, plus 4 as a query."""
        sides = np.zeros(1 + max(self.train.max(), self.database.max(), self.queries.max()), np.uint8)
        for bit, rows in ((1, self.train), (2, self.database), (4, self.queries)):
            sides[rows] += bit
        return sides

    @classmethod
    def of(cls, sides: np.ndarray) -> "Split":
        return cls(np.flatnonzero(sides & 1), np.flatnonzero(sides & 2), np.flatnonzero(sides & 4))

    def seen_in_queries(self, numbers: np.ndarray) -> np.ndarray:
        """A mask of the queries whose id in `numbers`, of a group or a copy, is also in training or the database."""
        return np.isin(numbers[self.queries], numbers[np.union1d(self.train, self.database)])

    def keeps_apart(self, groups: np.ndarray) -> bool:
        """Whether it was made group by group. A given split may leak a few, so the majority of queries decides."""
        return 2 * int(self.seen_in_queries(groups).sum()) <= len(self.queries)

    def has_three_sides(self, groups: np.ndarray) -> bool:
        """Whether no group is in two of training, the database and the queries."""
        return not self.seen_in_queries(groups).any() and not np.isin(groups[self.database], groups[self.train]).any()

    def finest_units(self, groups: np.ndarray) -> np.ndarray:
        """A number for each query: its group's if groups are kept apart, or else its own row."""
        return groups[self.queries] if self.keeps_apart(groups) else self.queries

    def among(self, rows: np.ndarray) -> "Split":
        """From a split of just these rows of a dataset, the same split in the dataset's own numbers."""
        return Split(rows[self.train], rows[self.database], rows[self.queries], self.notes)

    def noted(self, *notes: str) -> "Split":
        return replace(self, notes=(*self.notes, *notes))
