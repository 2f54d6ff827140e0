"""Scoring an approximate index, which has no full ranking: only what it returns counts."""

from collections.abc import Sequence

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.api.errors import RunError
from cbirbench.api.index import Index
from cbirbench.scoring import ties
from cbirbench.scoring.exact import ExactIndex
from cbirbench.scoring.metrics import Evaluation
from cbirbench.scoring.neighbours import Neighbours
from cbirbench.scoring.rankings import QueryScores
from cbirbench.scoring.relevance import Relevance
from cbirbench.scoring.top_scores import TopScores


def checked_search(index: Index, queries: Codes, k: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The index's answer for a k that is at most the database's size. A row of -1 is an empty place."""
    distances, rows = map(np.asarray, index.search(queries, k))
    if distances.shape != (len(queries), k) or rows.shape != distances.shape or rows.dtype.kind not in "iu":
        raise RunError(f"search must return distances and whole row numbers of shape {(len(queries), k)}")
    ordered = np.sort(rows, axis=1)
    if rows.min() < -1 or rows.max() >= size or ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any():
        raise RunError("search returned a row twice for one query, or one that is not in the database")
    distances = np.where(rows < 0, np.inf, distances)
    if not (distances[:, 1:] >= distances[:, :-1]).all():
        raise RunError("search must return the nearest first, with no NaN")
    return distances, rows


def evaluate_approximate(
    index: Index, exact: ExactIndex, queries: Codes, relevance: Relevance, cutoffs: Sequence[int]
) -> Evaluation:
    """Top-k metrics, and the share of each top k that is as near as the exact index's k-th.

    The index is asked for enough rows to fill the top k after the query's own group has been dropped.
    """
    size, depth = len(exact.database), max(cutoffs)
    scores = QueryScores.empty(len(queries), cutoffs, [], np.empty(0))
    top = TopScores(relevance, cutoffs, ())
    agreement = np.zeros((len(cutoffs), len(queries)))
    for block in exact.blocks(len(queries)):
        spare = int(relevance.groups.sizes[block].max()) if relevance.groups else 0
        answers = checked_search(index, queries[block], min(depth + spare, size), size)
        each = zip(*answers, exact.distances(queries[block]), strict=True)
        for query, (distances, rows, true) in enumerate(each, block.start):
            ranked, relevant = relevance.ranked_for(query), relevance.of_query(query)
            others = true[ranked]
            if not (wanted := int(relevant[ranked].sum())):
                scores.overall[query, ties.RELEVANT] = 0
                continue
            k = min(depth, len(others))
            if relevance.groups:
                kept = (rows < 0) | ~relevance.groups.same(query, rows)
                distances, rows = distances[kept][:k], rows[kept][:k]
            found = rows >= 0
            top.add(query, Neighbours.of(1, np.zeros(found.sum(), np.int64), distances[found], rows[found]))
            hits = relevant[rows] & found
            groups = ties.groups_of_sorted(distances, distances[hits])
            # Whatever it did not return lies past every cut-off.
            unseen = wanted - int(hits.sum())
            rest = [[[depth - k, unseen]], [[0, unseen]]]
            scores.fill(slice(query, query + 1), *np.concatenate([groups, rest], axis=2))
            scores.overall[query, ties.CHANCE] = ties.chance(len(others), wanted)
            lowest = np.sort(np.partition(others, k - 1)[:k])
            for place, r in enumerate(min(r, k) for r in cutoffs):
                agreement[place, query] = ((true[rows[:r]] <= lowest[r - 1]) & found[:r]).mean()
    result = Evaluation.of(scores, relevance.database_size)
    result.add_cutoffs(scores, cutoffs)
    result.add_top_scores(top.by_query(scores.overall[:, ties.RELEVANT]), cutoffs)
    for r, values in zip(cutoffs, agreement, strict=True):
        result.add(f"index-recall@{r}", values)
    return result
