"""A database in which equal rows are searched as one, and each query's own group is left out."""

from dataclasses import dataclass

import numpy as np

from cbirbench.scoring.distinct import distinct_rows
from cbirbench.scoring.relevance import NONE, Relevance


@dataclass(frozen=True)
class MergedRows:
    """Entry i stands for `weights[i]` images like database row `rows[i]`.

    A query is compared with two ranges of entries, `spans[query]`, whose weights add up to the database without its
    group. Either the entries are sorted by group, and the ranges pass over the query's. Or the first range is the
    whole database, and the second is the query's group with negative weights. That is less work if codes repeat
    across groups, as learned codes do.
    """

    rows: np.ndarray
    weights: np.ndarray
    spans: np.ndarray  # (queries, 2, 2): the start and the stop of each range

    @classmethod
    def of(cls, codes: np.ndarray, relevance: Relevance) -> "MergedRows":
        """`codes` is a (rows, words) table, which may have no columns."""
        firsts, kinds = distinct_rows(np.ascontiguousarray(codes), relevance.database_words())
        copies, count = np.bincount(kinds).astype(np.int32), len(firsts)
        spans = np.zeros((len(relevance.queries), 2, 2), np.int64)
        spans[:, 0, 1] = count
        if (groups := relevance.groups) is None:
            return cls(firsts, copies, spans)
        pairs, sizes = np.unique(groups.database.astype(np.int64) * count + kinds, return_counts=True)
        group_of_pair, kind_of_pair = np.divmod(pairs, count)
        rows, weights = firsts[kind_of_pair], sizes.astype(np.int32)
        starts, stops = (np.searchsorted(group_of_pair, groups.queries, side) for side in ("left", "right"))
        stops = np.where(groups.queries == NONE, starts, stops)
        own = np.mean(stops - starts)
        if len(pairs) - own <= count + own:
            spans[:, 0, 1], spans[:, 1, 0], spans[:, 1, 1] = starts, stops, len(pairs)
            return cls(rows, weights, spans)
        spans[:, 1, 0], spans[:, 1, 1] = count + starts, count + stops
        return cls(np.concatenate([firsts, rows]), np.concatenate([copies, -weights]), spans)
