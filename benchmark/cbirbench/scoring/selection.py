"""The k lowest of each row of real distances."""

import numpy as np
from numba import njit

_CHUNK = 32


@njit(nogil=True, cache=True)
def _sink(values: np.ndarray, rows: np.ndarray, size: int, value: float, row: int) -> None:
    """Put an entry in place of the top of a heap whose top is the farthest, or of equals the latest."""
    parent = 0
    while (child := 2 * parent + 1) < size:
        if child + 1 < size and (values[child + 1], rows[child + 1]) > (values[child], rows[child]):
            child += 1
        if (values[child], rows[child]) <= (value, row):
            break
        values[parent], rows[parent] = values[child], rows[child]
        parent = child
    values[parent], rows[parent] = value, row


@njit(nogil=True, cache=True)
def lowest(distances: np.ndarray, out_distances: np.ndarray, out_rows: np.ndarray) -> None:
    """Fill the outputs nearest first, with ties in row order."""
    k = out_rows.shape[1]
    for query in range(len(distances)):
        values, rows = out_distances[query], out_rows[query]
        values[:], rows[:] = np.inf, distances.shape[1]
        for start in range(0, distances.shape[1], _CHUNK):
            chunk, limit, found = distances[query, start : start + _CHUNK], values[0], False
            for i in range(len(chunk)):
                found |= chunk[i] <= limit
            for i in range(len(chunk) if found else 0):
                if (chunk[i], start + i) < (values[0], rows[0]):
                    _sink(values, rows, k, chunk[i], start + i)
        for size in range(k - 1, 0, -1):
            value, row = values[size], rows[size]
            values[size], rows[size] = values[0], rows[0]
            _sink(values, rows, size, value, row)
