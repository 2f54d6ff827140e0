"""The `quantised` index."""

import numpy as np
from numba import njit

from cbirbench import Codes, ExactIndex, InputError, QuantisedCodes, RealCodes, hookimpl, in_parallel


@njit(nogil=True, cache=True)
def look_up(tables: np.ndarray, choices: np.ndarray, out: np.ndarray) -> None:
    for query in range(len(tables)):
        total = out[query]
        for book in range(len(choices)):
            table, chosen = tables[query, book], choices[book]
            for row in range(len(chosen)):
                total[row] -= table[chosen[row]]


class Quantised(ExactIndex):
    """Asymmetric ranking: minus the inner product of a real query with each row's sum of codewords."""

    takes = ("real", "quantised")

    @classmethod
    def accepts(cls, queries: str, database: str) -> bool:
        return (queries, database) == ("real", "quantised")

    def prepare(self, database: Codes) -> None:
        if not isinstance(database, QuantisedCodes):
            raise InputError("The quantised index needs cbirbench.QuantisedCodes as its database.")
        self.choices = np.ascontiguousarray(database.values.T, np.uint8)
        self.codewords = database.codebooks.reshape(-1, database.width).astype(np.float64)

    def distances(self, queries: Codes) -> np.ndarray:
        if not isinstance(queries, RealCodes):
            raise InputError("The quantised index needs real vectors as its queries.")
        tables = (queries.values @ self.codewords.T).astype(np.float32).reshape(len(queries), len(self.choices), -1)
        out = np.zeros((len(queries), len(self.database)), np.float32)
        in_parallel(lambda share: look_up(tables[share], self.choices, out[share]), len(out), self.choices.size)
        return out


@hookimpl
def register() -> list:
    return [Quantised]
