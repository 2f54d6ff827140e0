"""The nearest rows of some queries, in tie groups, with every row that ties with the last."""

from dataclasses import dataclass

import numpy as np
from numba import njit


@njit(nogil=True, cache=True)
def _sums(
    values: np.ndarray,
    first_entries: np.ndarray,
    sizes: np.ndarray,
    first_ties: np.ndarray,
    cutoffs: np.ndarray,
    worth: np.ndarray,
    out: np.ndarray,
) -> None:
    for query in range(len(out)):
        before, cutoff, total = 0, 0, 0.0
        for tie in range(first_ties[query], first_ties[query + 1]):
            mean = 0.0
            for entry in range(first_entries[tie], first_entries[tie + 1]):
                mean += values[entry]
            mean /= max(sizes[tie], 1)
            while cutoff < len(cutoffs) and cutoffs[cutoff] <= before + sizes[tie]:
                out[query, cutoff] = total + mean * (worth[max(cutoffs[cutoff], 0)] - worth[before])
                cutoff += 1
            if cutoff == len(cutoffs):
                break
            total += mean * (worth[before + sizes[tie]] - worth[before])
            before += sizes[tie]
        for rest in range(cutoff, len(cutoffs)):
            out[query, rest] = total


@dataclass(frozen=True)
class Neighbours:
    """Entries in order of query and then of distance. Entry i stands for `weights[i]` images like row `rows[i]`."""

    queries: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    first_entries: np.ndarray  # of each tie group, and then the end
    sizes: np.ndarray  # the images in each tie group
    first_ties: np.ndarray  # of each query, and then the end

    @classmethod
    def of(
        cls, count: int, queries: np.ndarray, distances: np.ndarray, rows: np.ndarray, weights: np.ndarray | None = None
    ) -> "Neighbours":
        """From sorted entries, whose queries are numbered from 0 to below `count`."""
        weights = np.ones(len(rows), np.int32) if weights is None else weights
        opens_tie = np.ones(len(rows) + 1, bool)
        opens_tie[1:-1] = (queries[1:] != queries[:-1]) | (distances[1:] != distances[:-1])
        first_entries = np.flatnonzero(opens_tie)
        sizes = np.add.reduceat(weights, first_entries[:-1], dtype=np.int64)
        first_ties = np.searchsorted(queries[first_entries[:-1]], np.arange(count + 1))
        return cls(queries, rows, weights, first_entries, sizes, first_ties)

    @property
    def count(self) -> int:
        """The number of queries."""
        return len(self.first_ties) - 1

    def sums(self, values: np.ndarray, cutoffs: np.ndarray, worth: np.ndarray) -> np.ndarray:
        """For each query and ascending cut-off, the sum over its places of the entry's value times the place's worth.

        `worth[n]` is that of the first n places together. Over all orders, each place of a tie holds its mean value.
        """
        out, weighted = np.empty((self.count, len(cutoffs))), np.multiply(values, self.weights, dtype=np.float64)
        _sums(weighted, self.first_entries, self.sizes, self.first_ties, cutoffs, worth, out)
        return out
