"""Arrays laid out for vector loads."""

import numpy as np

_CACHE_LINE = 64


def aligned_copy(table: np.ndarray, rows_in: int = 1) -> np.ndarray:
    """A 2-D array padded with zeros so that each row starts on a cache line, and the rows come in whole `rows_in`.

    NumPy aligns only to 16 bytes, and a wide load that straddles two lines takes twice as long.
    """
    per_line = _CACHE_LINE // table.itemsize
    rows, columns = len(table) + -len(table) % rows_in, table.shape[1] + -table.shape[1] % per_line
    memory = np.zeros(rows * columns + per_line, table.dtype)
    start = -memory.ctypes.data % _CACHE_LINE // table.itemsize
    copy = memory[start : start + rows * columns].reshape(rows, columns)
    copy[: len(table), : table.shape[1]] = table
    return copy
