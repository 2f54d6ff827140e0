"""Inner products of real queries with rows that are codewords side by side, from one table for each byte."""

import numpy as np

from cbirbench import in_parallel
from cbirbench_plugins.indexes.quantised import look_up

_TABLES_AT_ONCE = 4096  # 8 MB


class Tables:
    """Every row's terms are added in the same order, so equal rows get equal sums."""

    def __init__(self, choices: np.ndarray, codebooks: np.ndarray) -> None:
        self.choices = np.ascontiguousarray(choices.T, np.uint8)  # (M, n)
        self.codewords = codebooks.astype(np.float64).transpose(0, 2, 1)  # (M, D / M, 256)

    def squared_lengths(self) -> np.ndarray:
        out = np.zeros((1, self.choices.shape[1]), np.float32)
        self._subtract(-np.square(self.codewords).sum(1)[None], out)
        return out[0]

    def negated_products(self, queries: np.ndarray) -> np.ndarray:
        out = np.zeros((len(queries), self.choices.shape[1]), np.float32)
        blocks = queries.reshape(len(queries), len(self.choices), -1).swapaxes(0, 1)  # (M, queries, D / M)
        step = max(1, _TABLES_AT_ONCE // len(self.choices))
        for start in range(0, len(queries), step):
            some = slice(start, start + step)
            self._subtract((blocks[:, some] @ self.codewords).swapaxes(0, 1), out[some])
        return out

    def _subtract(self, tables: np.ndarray, out: np.ndarray) -> None:
        tables = np.ascontiguousarray(tables, np.float32)  # (queries, M, 256)
        in_parallel(lambda share: look_up(tables[share], self.choices, out[share]), len(out), self.choices.size)
