"""The `l1` index."""

import numpy as np
from numba import njit

from cbirbench import ExactIndex, RealCodes, aligned_copy, hookimpl, in_parallel

_CACHED_VALUES = 1 << 16


@njit(nogil=True, cache=True, fastmath={"reassoc"})
def _city_block(database: np.ndarray, queries: np.ndarray, out: np.ndarray) -> None:
    """Four queries against two rows at a time. Every sum takes the same path, so equal rows tie exactly."""
    step = 2 * max(1, _CACHED_VALUES // database.shape[1] // 2)
    for start in range(0, len(database), step):
        for q in range(0, len(queries), 4):
            a, b, c, d = queries[q], queries[q + 1], queries[q + 2], queries[q + 3]
            for row in range(start, min(start + step, len(database)), 2):
                x, y = database[row], database[row + 1]
                ax = bx = cx = dx = ay = by = cy = dy = np.float32(0)
                for i in range(len(x)):
                    ax, ay = ax + abs(a[i] - x[i]), ay + abs(a[i] - y[i])
                    bx, by = bx + abs(b[i] - x[i]), by + abs(b[i] - y[i])
                    cx, cy = cx + abs(c[i] - x[i]), cy + abs(c[i] - y[i])
                    dx, dy = dx + abs(d[i] - x[i]), dy + abs(d[i] - y[i])
                out[q, row], out[q + 1, row], out[q + 2, row], out[q + 3, row] = ax, bx, cx, dx
                out[q, row + 1], out[q + 1, row + 1], out[q + 2, row + 1], out[q + 3, row + 1] = ay, by, cy, dy


class L1(ExactIndex):
    """Exact city-block distance on real vectors."""

    def prepare(self, database: RealCodes) -> None:
        self.rows = aligned_copy(database.values, 2)

    def distances(self, queries: RealCodes) -> np.ndarray:
        padded = aligned_copy(queries.values, 4)
        out = np.empty((len(padded), len(self.rows)), np.float32)

        def work(fours: slice) -> None:
            share = slice(4 * fours.start, 4 * fours.stop)
            _city_block(self.rows, padded[share], out[share])

        in_parallel(work, len(padded) // 4, self.rows.size // 4)
        return out[: len(queries), : len(self.database)]


@hookimpl
def register() -> list:
    return [L1]
