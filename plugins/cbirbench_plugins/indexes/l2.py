"""The `l2` index."""

import numpy as np

from cbirbench import RealCodes, hookimpl
from cbirbench_plugins.indexes._products import ProductIndex


def _squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)[:, None]


class L2(ProductIndex):
    """Exact squared Euclidean distance on real vectors."""

    def prepare(self, database: RealCodes) -> None:
        # Far from the origin the product would cancel to noise. A centre made of real values keeps ties exact.
        sample = database.values[:: -(-len(database) // 64)]
        self.centre = np.sort(sample, axis=0)[len(sample) // 2]
        super().prepare(database)

    def database_factor(self, vectors: np.ndarray) -> np.ndarray:
        centred = vectors - self.centre
        return np.hstack([centred, _squared_norms(centred), np.ones_like(centred[:, :1])])

    def between(self, queries: np.ndarray, factor: np.ndarray) -> np.ndarray:
        centred = queries - self.centre
        norms = _squared_norms(centred)
        distances = np.hstack([-2 * centred, np.ones_like(norms), norms]) @ factor.T
        if distances.dtype == np.float32:
            return np.maximum(distances, 0, out=distances)
        distances[distances < 1e-12 * norms] = 0  # rounding error, which float32 would keep this near to 0
        return distances.astype(np.float32)


@hookimpl
def register() -> list:
    return [L2]
