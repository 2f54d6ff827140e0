"""The nearest rows of some queries, in tie groups, with every row that ties with the last."""

from typing import NamedTuple

import numpy as np


class Neighbours(NamedTuple):
    """Entries in order of query and then of distance. Entry i stands for `weights[i]` images like row `rows[i]`."""

    queries: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    first_entries: np.ndarray  # of each tie group, and then the end
    sizes: np.ndarray  # the images in each tie group
    first_ties: np.ndarray  # of each query, and then the end

    @classmethod
    def of(
        cls, count: int, queries: np.ndarray, distances: np.ndarray, rows: np.ndarray, weights: np.ndarray
    ) -> "Neighbours":
        """From sorted entries, whose queries are numbered from 0 to below `count`."""
        opens_tie = np.ones(len(rows) + 1, bool)
        opens_tie[1:-1] = (queries[1:] != queries[:-1]) | (distances[1:] != distances[:-1])
        first_entries = np.flatnonzero(opens_tie)
        sizes = np.add.reduceat(weights, first_entries[:-1], dtype=np.int64)
        first_ties = np.searchsorted(queries[first_entries[:-1]], np.arange(count + 1))
        return cls(queries, rows, weights, first_entries, sizes, first_ties)
