"""The `decoded` index."""

import numpy as np

from cbirbench import ProductCodes, RealCodes, Rows, hookimpl
from cbirbench_plugins.indexes._real_queries import RealQueryIndex
from cbirbench_plugins.indexes.cosine import Cosine


class _DecodedRows(Rows):
    def __init__(self, codes: ProductCodes) -> None:
        self.codes, self.shape, self.dtype = codes, (len(codes), codes.width), codes.codebooks.dtype

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.codes[rows].decode()


class Decoded(RealQueryIndex):
    """Cosine distance to the vectors that product codes stand for. With a byte a value, that beats table look-ups."""

    takes = ("real", "product")
    fewest_queries = Cosine.fewest_queries

    def prepare(self, database: ProductCodes) -> None:
        self.cosine = Cosine()
        self.cosine.build(RealCodes.of(_DecodedRows(database)))

    def rough_distances(self, queries: RealCodes) -> np.ndarray:
        return self.cosine.rough_distances(queries)

    def distances(self, queries: RealCodes) -> np.ndarray:
        return self.cosine.distances(queries)


@hookimpl
def register() -> list:
    return [Decoded]
