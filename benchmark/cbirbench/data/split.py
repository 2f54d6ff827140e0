"""One split of a dataset."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cbirbench.io.digests import array_digest, digest
from cbirbench.scoring.relevance import Membership

GROUP_OUT = "leave-one-group-out"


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
    version: int = 1  # of the rules that made it. Version 1 of `unseen-classes` let groups both train and be searched

    @cached_property
    def leaves_group_out(self) -> bool:
        """If so, nothing trains, the queries are the database, and each query's unit is left out of its ranking."""
        return not self.train.size and np.array_equal(self.queries, self.database)

    @property
    def fitted_on(self) -> np.ndarray:
        """The rows that an encoder is fitted on. If they are not training rows, it gets none of their labels."""
        return self.database if self.leaves_group_out else self.train

    @cached_property
    def digest(self) -> str:
        arrays = [self.train, self.database, self.queries]
        if self.leaves_group_out:  # the units decide the scores, however they are numbered
            _, first, unit = np.unique(self.units, return_index=True, return_inverse=True)
            arrays.append(first[unit])
        return digest([array_digest(rows.astype("<i8")) for rows in arrays])

    @property
    def sides(self) -> np.ndarray:
        """The split in its stored form. For each row: 1 if it trains, plus 2 in the database, plus 4 as a query."""
        sides = np.zeros(1 + max(self.train.max(initial=0), self.database.max(), self.queries.max()), np.uint8)
        for bit, rows in ((1, self.train), (2, self.database), (4, self.queries)):
            sides[rows] += bit
        return sides

    @classmethod
    def of(cls, sides: np.ndarray) -> "Split":
        return cls(np.flatnonzero(sides & 1), np.flatnonzero(sides & 2), np.flatnonzero(sides & 4))

    def left_out(self, order: np.ndarray | slice = slice(None)) -> Membership | None:
        """The groups that are left out of their own queries' rankings, for a database that is indexed in `order`."""
        if not self.leaves_group_out:
            return None
        numbers = np.unique(self.units, return_inverse=True)[1].astype(np.int32)
        return Membership(numbers, numbers[order])

    def seen_in_queries(self, numbers: np.ndarray) -> np.ndarray:
        """A mask of the queries whose id in `numbers`, of a group or a copy, is also in training or the database."""
        if self.leaves_group_out:
            return np.zeros(len(self.queries), bool)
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
