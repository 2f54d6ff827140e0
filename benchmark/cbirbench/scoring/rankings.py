"""Walking an index's rankings, a block of queries at a time, to get every query's scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.api.errors import InputError
from cbirbench.scoring import ties
from cbirbench.scoring.exact import ExactIndex, HammingIndex
from cbirbench.scoring.hamming_rankings import HammingRankings
from cbirbench.scoring.neighbours import Neighbours
from cbirbench.scoring.relevance import Relevance
from cbirbench.scoring.threads import in_parallel
from cbirbench.scoring.top_scores import TopScores

RADIUS = 2
_QUERIES_AT_ONCE = 256
_ENTRIES_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class QueryScores:
    """One row a query, and NaN where a value is not defined. `ties.score_groups` explains the arrays."""

    cutoffs: np.ndarray
    named: np.ndarray  # false for those that are only points of a curve
    false_rates: np.ndarray
    overall: np.ndarray
    at_cutoffs: np.ndarray
    true_rates: np.ndarray
    ball: np.ndarray  # the size of the Hamming ball, and its hits

    @classmethod
    def empty(
        cls, queries: int, cutoffs: Sequence[int], curve: Sequence[int], false_rates: np.ndarray
    ) -> "QueryScores":
        ranks = np.array(sorted({*cutoffs, *curve}), np.int64)
        shapes = [(ties.OVERALL_COLUMNS,), (len(ranks), 4), (len(false_rates),), (2,)]
        tables = [np.full((queries, *shape), np.nan) for shape in shapes]
        return cls(ranks, np.array([rank in cutoffs for rank in ranks.tolist()], bool), false_rates, *tables)

    def fill(self, rows: slice, sizes: np.ndarray, hits: np.ndarray) -> None:
        outputs = self.overall[rows], self.at_cutoffs[rows], self.true_rates[rows]
        ties.score_groups(sizes, hits, self.cutoffs, self.named, self.false_rates, *outputs)

    def take(self, rows: np.ndarray) -> "QueryScores":
        """These rows, without the points of the curves."""
        tables = self.overall, self.at_cutoffs[:, self.named], self.true_rates[:, :0], self.ball
        taken = [table.take(rows, axis=0) for table in tables]
        return QueryScores(self.cutoffs[self.named], self.named[self.named], self.false_rates[:0], *taken)


def score_queries(index: ExactIndex, queries: Codes, relevance: Relevance, scores: QueryScores, top: TopScores) -> None:
    """Fill `scores` from the whole rankings, and `top` from their first places."""
    if isinstance(index, HammingIndex):
        _from_histograms(index, queries, relevance, scores, top)
        return
    for block in index.blocks(len(queries)):
        ranked = map(relevance.ranked_for, range(block.start, block.stop))
        _from_distances(checked_distances(index, queries[block], ranked), block.start, relevance, scores, top)


def checked_distances(
    index: ExactIndex, queries: Codes, ranked: Iterable[np.ndarray | slice] | None = None
) -> np.ndarray:
    found = index.distances(queries) if ranked is None else index.distances_among(queries, ranked)
    distances, expected = np.ascontiguousarray(found), (len(queries), len(index.database))
    if distances.shape != expected or np.isnan(distances.min()):
        raise InputError(f"The {index.name} index must give distances of shape {expected}, with no NaN.")
    return distances


def _from_histograms(
    index: HammingIndex, queries: Codes, relevance: Relevance, scores: QueryScores, top: TopScores
) -> None:
    rankings = HammingRankings(index.database, queries, relevance, top)
    step = min(max(_ENTRIES_AT_ONCE // rankings.entries_each, 1), _QUERIES_AT_ONCE)

    def work(share: slice) -> None:
        for start in range(share.start, share.stop, step):
            rows = slice(start, min(start + step, share.stop))
            sizes, hits = rankings.count(rows)
            scores.fill(rows, sizes, hits)
            scores.ball[rows, 0] = sizes[:, : RADIUS + 1].sum(axis=1)
            scores.ball[rows, 1] = hits[:, : RADIUS + 1].sum(axis=1)

    in_parallel(work, len(queries), rankings.words.size + 2000)


def _from_distances(
    distances: np.ndarray, first: int, relevance: Relevance, scores: QueryScores, top: TopScores
) -> None:
    def add_nearest(start: int, found: list[np.ndarray]) -> None:
        queries, columns = np.arange(len(found)).repeat(list(map(len, found))), np.concatenate(found)
        if relevance.groups:
            kept = ~relevance.groups.same(first + start + queries, columns)
            queries, columns = queries[kept], columns[kept]
        apart = distances[start + queries, columns]
        order = apart.argsort()
        order = order[queries.astype(np.uint16)[order].argsort(kind="stable")]  # several times faster than lexsort
        top.add(first + start, Neighbours.of(len(found), queries, apart[order], columns[order]))

    def work(share: slice) -> None:
        found, entries = [], 0
        for row in range(share.start, share.stop):
            query, apart = first + row, distances[row]
            ranked = relevance.ranked_for(query)
            groups, radius = ties.groups_of(apart[ranked], relevance.of_query(query)[ranked], top.depth)
            scores.fill(slice(query, query + 1), groups[0], groups[1])
            found.append((apart <= radius).nonzero()[0])
            entries += len(found[-1])
            if entries > _ENTRIES_AT_ONCE or len(found) == _QUERIES_AT_ONCE or row + 1 == share.stop:
                add_nearest(row + 1 - len(found), found)
                found, entries = [], 0

    in_parallel(work, *distances.shape)
