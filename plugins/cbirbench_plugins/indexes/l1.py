"""The `l1` index."""

import numpy as np
from numba import njit

from cbirbench import ExactIndex, RealCodes, hookimpl, in_parallel

_PANEL = 64


@njit(nogil=True, cache=True)
def _city_block(panels: np.ndarray, queries: np.ndarray, out: np.ndarray) -> None:
    """Vectorised across rows, so every sum runs in one order and equal rows tie exactly."""
    totals = np.empty(_PANEL, np.float32)
    for panel in range(len(panels)):
        start = panel * _PANEL
        for query in range(len(queries)):
            totals[:] = 0
            for dimension in range(queries.shape[1]):
                value = queries[query, dimension]
                for row in range(_PANEL):
                    totals[row] += abs(panels[panel, dimension, row] - value)
            for row in range(min(_PANEL, out.shape[1] - start)):
                out[query, start + row] = totals[row]


class L1(ExactIndex):
    """Exact city-block distance on real vectors."""

    def prepare(self, database: RealCodes) -> None:
        padded = np.pad(database.values, ((0, -len(database) % _PANEL), (0, 0)))
        self.panels = np.ascontiguousarray(padded.reshape(-1, _PANEL, database.width).transpose(0, 2, 1))

    def distances(self, queries: RealCodes) -> np.ndarray:
        out = np.empty((len(queries), len(self.database)), np.float32)
        in_parallel(
            lambda share: _city_block(self.panels, queries.values[share], out[share]), len(out), self.panels.size // 8
        )
        return out


@hookimpl
def register() -> list:
    return [L1]
