"""Scores that need more of the first places than whether they are relevant: votes, NDCG, and shares by site."""

from collections.abc import Sequence

import numpy as np

from cbirbench.scoring.classification import Predictions
from cbirbench.scoring.names import CLASS_NOT_SITE, NDCG, SITE_NOT_CLASS
from cbirbench.scoring.neighbours import Neighbours
from cbirbench.scoring.relevance import NONE, Relevance, label_words
from cbirbench.scoring.totals import have_both_kinds, totals
from cbirbench.scoring.votes import vote


def _gains(shared_labels: np.ndarray) -> np.ndarray:
    return np.exp2(shared_labels, dtype=np.float64) - 1


class TopScores:
    """It is given the nearest `depth` images of a few queries at a time, in any order and from any thread."""

    def __init__(self, relevance: Relevance, cutoffs: Sequence[int], voters: Sequence[int]) -> None:
        self.relevance, self.cutoffs, self.voters = relevance, np.unique(cutoffs), voters
        self.depth = max([*cutoffs, *voters])
        ranks = np.arange(1, min(self.depth, len(relevance.database)) + 1)
        # What the first 0, 1, 2, ... places are worth together.
        self._places, self._discounts = np.r_[0.0, ranks], np.r_[0, np.cumsum(1 / np.log2(ranks + 1))]
        self._query_labels, self._labels = label_words(relevance.queries), relevance.packed_labels
        self._gained, self._of_class, self._of_site = np.zeros((3, len(relevance.queries), len(self.cutoffs)))
        self._votes: dict[int, list[Predictions]] = {}

    def add(self, first: int, near: Neighbours) -> None:
        """`first` is the number of the first of these queries."""
        relevance, queries, rows = self.relevance, near.queries + first, slice(first, first + near.count)
        mine, theirs = self._query_labels.take(queries, axis=0), self._labels.take(near.rows, axis=0)
        labels = theirs[:, 0]
        shared = np.bitwise_count(mine & theirs).sum(axis=1) if relevance.multi_label else labels == mine[:, 0]
        self.add_gains(first, near, shared)
        if sites := relevance.sites:
            relevant, same = shared > 0, sites.same(queries, near.rows)
            other = ~same & (sites.database[near.rows] != NONE)
            self._of_class[rows] = near.sums(relevant & other, self.cutoffs, self._places)
            self._of_site[rows] = near.sums(~relevant & same, self.cutoffs, self._places)
        self._votes[first] = [vote(near, labels, relevance.classes, voters, first) for voters in self.voters]

    def add_gains(self, first: int, near: Neighbours, shared_labels: np.ndarray) -> None:
        """All that `add` does if there are no votes and no sites. It needs no rows."""
        gains = _gains(shared_labels) if self.relevance.multi_label else shared_labels
        self._gained[first : first + near.count] = near.sums(gains, self.cutoffs, self._discounts)

    def predictions(self) -> dict[int, Predictions]:
        pieces = [self._votes[first] for first in sorted(self._votes)]
        return {voters: Predictions.joined([piece[i] for piece in pieces]) for i, voters in enumerate(self.voters)}

    def by_query(self, relevant: np.ndarray) -> dict[str, np.ndarray]:
        """NDCG and the shares by site, from the number of images that are `relevant` to each query."""
        relevance, tables = self.relevance, {}
        by_shared_labels = np.column_stack([np.zeros_like(relevant), relevant]).astype(np.int64)
        if relevance.multi_label or relevance.sites:
            counts = totals(relevance)
            by_shared_labels, known = counts.sum(axis=2), have_both_kinds(counts)[:, None]
            tables[CLASS_NOT_SITE] = np.where(known, self._of_class / self.cutoffs, np.nan)
            tables[SITE_NOT_CLASS] = np.where(known, self._of_site / self.cutoffs, np.nan)
        ideal = self._ideal(by_shared_labels)
        tables = {NDCG: self._gained / np.where(ideal > 0, ideal, np.nan)} | tables
        return {name.format(k): table[:, i] for name, table in tables.items() for i, k in enumerate(self.cutoffs)}

    def _ideal(self, by_shared_labels: np.ndarray) -> np.ndarray:
        """The discounted gain at each cut-off if the images that share most labels come first."""
        ends = by_shared_labels[:, ::-1].cumsum(axis=1)
        worth = np.diff(self._discounts[np.minimum(ends[:, None], self.cutoffs[:, None])], axis=2, prepend=0)
        return (worth * _gains(np.arange(ends.shape[1])[::-1])).sum(axis=2)
