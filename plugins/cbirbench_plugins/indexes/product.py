"""The `product` index."""

import numpy as np

from cbirbench import ProductCodes, RealCodes, hookimpl, param
from cbirbench_plugins.indexes._real_queries import RealQueryIndex
from cbirbench_plugins.indexes._tables import Tables


def _inverse_lengths(squared_lengths: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(np.where(squared_lengths > 0, squared_lengths, 1))


class Product(RealQueryIndex):
    """The distance from a real query to each row's codewords side by side, by one table look-up a byte."""

    takes = ("real", "product")
    metric = param("cosine", "1 - cos, or the squared Euclidean distance", choices=("cosine", "l2"))

    def prepare(self, database: ProductCodes) -> None:
        self.tables = Tables(database.values, database.codebooks)
        squared_lengths = self.tables.squared_lengths()
        self.row_terms = squared_lengths if self.metric == "l2" else _inverse_lengths(squared_lengths)

    def distances(self, queries: RealCodes) -> np.ndarray:
        squared_lengths = np.square(queries.values).sum(1, keepdims=True)
        if self.metric == "l2":
            out = self.tables.negated_products(2 * queries.values)
            out += self.row_terms
            out += squared_lengths
        else:
            out = self.tables.negated_products(queries.values * _inverse_lengths(squared_lengths))
            out *= self.row_terms
            out += 1
        return out


@hookimpl
def register() -> list:
    return [Product]
