"""Ranking by Hamming distance, and then ordering the top again by real vectors."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np
from numba import njit

from cbirbench.api.codes import PairedCodes
from cbirbench.api.errors import InputError
from cbirbench.scoring.exact import ExactIndex, HammingIndex
from cbirbench.scoring.threads import in_parallel

_FARTHEST_COSINE = 2
_ROUNDING = 1e-12  # float64's error, which float32 would keep this near to 0


@njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def _cosine_distances(query: np.ndarray, vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Summed in float64 and then rounded to float32. A zero vector is at distance 1 from everything."""
    wide, out = query.astype(np.float64), np.empty(len(rows), np.float32)
    query_norm = (wide * wide).sum()
    for place in range(len(rows)):
        vector, product, norm = vectors[rows[place]], 0.0, 0.0
        for i in range(len(wide)):
            value = np.float64(vector[i])
            product += wide[i] * value
            norm += value * value
        distance = 1 - product / np.sqrt(query_norm * norm) if product else 1.0
        out[place] = 0 if distance < _ROUNDING else distance
    return out


class RescoringIndex(ExactIndex):
    """The `rescored` nearest rows by Hamming distance, and all that tie with the last, come first by cosine distance.

    Every other row follows at 2 plus its Hamming distance. No tie is cut, so the order of the rows decides nothing.
    """

    takes = ("paired",)
    rescored: int = 100

    def prepare(self, database: PairedCodes) -> None:
        self.hamming = HammingIndex()
        self.hamming.build(database.without_vectors())

    def checked(self, queries: Any) -> Any:
        codes: Any = super().checked(queries)
        mine, theirs = codes.vectors.shape[1], self.database.vectors.shape[1]
        if mine != theirs:
            raise InputError(f"The queries' vectors have length {mine} but the database's have length {theirs}.")
        return codes

    def distances(self, queries: PairedCodes) -> np.ndarray:
        return self.distances_among(queries, repeat(slice(None), len(queries)))

    def distances_among(self, queries: PairedCodes, ranked: Iterable[np.ndarray | slice]) -> np.ndarray:
        """Rows that are left out, such as those of the query's own patient, take none of the rescored places."""
        apart, each_ranks = self.hamming.distances(queries), list(ranked)
        out = np.add(apart, _FARTHEST_COSINE, dtype=np.float32)

        def work(share: slice) -> None:
            for query in range(share.start, share.stop):
                radius = np.bincount(apart[query, each_ranks[query]]).cumsum().searchsorted(self.rescored)
                rows, distances = self._rescore(queries.vectors[query], apart[query], int(radius))
                out[query, rows] = distances

        in_parallel(work, *out.shape)
        return out

    def _nearest(self, queries: PairedCodes, k: int) -> tuple[np.ndarray, np.ndarray]:
        values, rows = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        for block in self.blocks(len(queries)):
            self._fill_nearest(queries[block], values[block], rows[block])
        return values, rows

    def _fill_nearest(self, queries: PairedCodes, values: np.ndarray, rows: np.ndarray) -> None:
        k, last = rows.shape[1], min(self.rescored, len(self.database)) - 1
        top, top_rows = self.hamming.search(queries.without_vectors(), max(k, self.rescored))
        values[:], rows[:] = top[:, :k] + _FARTHEST_COSINE, top_rows[:, :k]
        apart = self.hamming.distances(queries)

        def work(share: slice) -> None:
            for query in range(share.start, share.stop):
                found, distances = self._rescore(queries.vectors[query], apart[query], int(top[query, last]))
                order = distances.argsort(kind="stable")[:k]
                values[query, : len(order)], rows[query, : len(order)] = distances[order], found[order]

        in_parallel(work, *apart.shape)

    def _rescore(self, vector: np.ndarray, apart: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows within a Hamming radius of one query, and their cosine distances."""
        rows = np.flatnonzero(apart <= radius)
        return rows, _cosine_distances(vector, self.database.vectors, rows)
