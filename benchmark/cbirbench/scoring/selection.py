"""The k lowest of each row of real distances."""

import numpy as np
from numba import njit

_CHUNK = 64
_ROW = (1 << 32) - 1


@njit(nogil=True, cache=True)
def _ordered(bits: int) -> int:
    """A float32's bits as an integer that sorts as the float does, with both zeros alike."""
    sign = bits >> 31
    return ((bits & 0x7FFFFFFF) ^ sign) - sign


@njit(nogil=True, cache=True)
def _sink(heap: np.ndarray, size: int, key: int) -> None:
    """Put a key in place of the top of a heap whose top is its greatest."""
    parent = 0
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        child += heap[min(child + 1, size - 1)] > heap[child]
        if heap[child] <= key:
            break
        heap[parent] = heap[child]
        parent = child
    heap[parent] = key


@njit(nogil=True, cache=True)
def lowest(distances: np.ndarray, out_distances: np.ndarray, out_rows: np.ndarray) -> None:
    """Fill the outputs nearest first, with ties in row order. A key is the distance, then the row."""
    k, as_bits = out_rows.shape[1], distances.view(np.int32)
    for query in range(len(distances)):
        heap, limit = out_rows[query], np.float32(np.inf)
        heap[:] = np.iinfo(np.int64).max
        for start in range(0, distances.shape[1], _CHUNK):
            chunk, found = distances[query, start : start + _CHUNK], start < k
            for i in range(len(chunk)):
                found |= chunk[i] < limit
            if found:
                for row in range(start, start + len(chunk)):
                    key = _ordered(np.int64(as_bits[query, row])) << 32 | row
                    if key < heap[0]:
                        _sink(heap, k, key)
                if start + _CHUNK >= k:
                    limit = distances[query, heap[0] & _ROW]
        for size in range(k - 1, -1, -1):
            top = heap[0] & _ROW
            _sink(heap, size, heap[size])
            heap[size], out_distances[query, size] = top, distances[query, top]
