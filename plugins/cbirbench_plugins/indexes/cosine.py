"""The `cosine` index."""

import numpy as np

from cbirbench import hookimpl
from cbirbench_plugins.indexes._products import ProductIndex


class Cosine(ProductIndex):
    """Exact cosine distance, 1 - cos, on real vectors. A zero vector is at distance 1 from everything."""

    def database_factor(self, vectors: np.ndarray) -> np.ndarray:
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))[:, None]
        return vectors / np.where(norms > 0, norms, 1).astype(vectors.dtype)

    def between(self, queries: np.ndarray, factor: np.ndarray) -> np.ndarray:
        distances = self.database_factor(queries) @ factor.T
        np.subtract(1, distances, out=distances)
        if distances.dtype == np.float64:
            distances[distances < 1e-12] = 0  # rounding error, which float32 would keep this near to 0
        return distances.astype(np.float32, copy=False)


@hookimpl
def register() -> list:
    return [Cosine]
