"""The k lowest of each row of real distances."""

import numpy as np
from numba import njit

_CHUNK = 32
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
def _ceiling(row: np.ndarray, k: int, minima: np.ndarray) -> float:
    """A value with at least k of the row at or under it, and few more: about the k-th lowest of many minima."""
    groups = len(minima)
    minima[:] = np.inf
    for start in range(0, len(row), groups):
        chunk = row[start : start + groups]
        for i in range(len(chunk)):
            minima[i] = chunk[i] if chunk[i] < minima[i] else minima[i]
    low = high = minima[0]
    for value in minima[:k]:
        low, high = min(low, value), max(high, value)
    for _ in range(10):
        middle, under = np.float32(low / 2 + high / 2), np.int32(0)
        for i in range(groups):
            under += np.int32(minima[i] <= middle)
        low, high = (low, middle) if under >= k else (middle, high)
    return high


@njit(nogil=True, cache=True)
def lowest(distances: np.ndarray, out_distances: np.ndarray, out_rows: np.ndarray) -> None:
    """Fill the outputs nearest first, with ties in row order. A key is the distance, then the row."""
    k, as_bits = out_rows.shape[1], distances.view(np.int32)
    minima = np.empty(min(distances.shape[1], 128 * (k // 32 + 1)), np.float32)
    for query in range(len(distances)):
        heap, limit = out_rows[query], _ceiling(distances[query], k, minima)
        heap[:] = np.iinfo(np.int64).max
        for start in range(0, distances.shape[1], _CHUNK):
            chunk, found = distances[query, start : start + _CHUNK], False
            for i in range(len(chunk)):
                found |= not chunk[i] > limit  # true of NaN too, so that the heap always fills
            for i in range(len(chunk) if found else 0):
                if not chunk[i] > limit:
                    key = _ordered(int(np.int64(as_bits[query, start + i]))) << 32 | start + i
                    if key < heap[0]:
                        _sink(heap, k, key)
        for size in range(k - 1, -1, -1):
            top = heap[0] & _ROW
            _sink(heap, size, heap[size])
            heap[size], out_distances[query, size] = top, distances[query, top]
