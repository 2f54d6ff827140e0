"""The `scaled-sign` index."""

import numpy as np

from cbirbench import RealCodes, ScaledSignCodes, hookimpl
from cbirbench_plugins.indexes._real_queries import RealQueryIndex
from cbirbench_plugins.indexes._tables import Tables

_SIGNS_OF_A_BYTE = 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little") - 1


class ScaledSign(RealQueryIndex):
    """1 minus the inner product of a real query with each row's scaled signs: an estimate of the cosine distance."""

    name = "scaled-sign"
    takes = ("real", "scaled-sign")

    def prepare(self, database: ScaledSignCodes) -> None:
        self.tables = Tables(database.signs, np.tile(_SIGNS_OF_A_BYTE, (database.signs.shape[1], 1, 1)))
        self.scales = database.scales

    def distances(self, queries: RealCodes) -> np.ndarray:
        out = self.tables.negated_products(queries.values)
        out *= self.scales
        out += 1
        return out


@hookimpl
def register() -> list:
    return [ScaledSign]
