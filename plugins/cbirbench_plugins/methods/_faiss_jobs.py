"""All that faiss is asked to do, from arrays to arrays. Nothing here may import torch: `_faiss.py` says why."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits


def with_threads(threads: int, job: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    faiss = import_module("faiss")  # first, since only the thread pools that are loaded can be limited
    with threadpool_limits(threads):
        return job(faiss, *arguments)


def _product_quantiser(faiss: Any, width: int, books: int, bits: int, seed: int) -> Any:
    quantiser = faiss.ProductQuantizer(width, books, bits)
    quantiser.cp.seed = seed
    quantiser.cp.min_points_per_centroid = 1  # or it prints a warning for each codebook
    return quantiser


def codebooks(faiss: Any, vectors: np.ndarray, books: int, bits: int, seed: int) -> np.ndarray:
    """(books, 2 ** bits, D / books), by k-means on each block of the coordinates."""
    quantiser = _product_quantiser(faiss, vectors.shape[1], books, bits, seed)
    quantiser.train(vectors)
    return faiss.vector_to_array(quantiser.centroids).reshape(books, 1 << bits, -1)


def best_rotation(faiss: Any, vectors: np.ndarray, books: int, bits: int, seed: int) -> np.ndarray:
    """The (D, D) matrix such that `vectors @ matrix` suits a product quantiser."""
    width = vectors.shape[1]
    rotation, quantiser = faiss.OPQMatrix(width, books), _product_quantiser(faiss, width, books, bits, seed)
    rotation.pq = quantiser
    rotation.train(vectors)
    return faiss.vector_to_array(rotation.A).reshape(width, width).T


def rabitq_codes(faiss: Any, vectors: np.ndarray) -> np.ndarray:
    """(n, D / 8 + 8) bytes: the signs, and then the squared length and the multiplier as `float32`."""
    return faiss.RaBitQuantizer(vectors.shape[1]).compute_codes(vectors)
