"""Kernel ridge regression on standardised features, in time and memory that grow in step with the images."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular

_BLOCK = 2048
_JITTER = 1e-6  # anchors may be copies of one another


def fit(features: np.ndarray, targets: np.ndarray, anchors: int, width: float, ridge: float) -> dict[str, np.ndarray]:
    """The solution among kernels on the first `anchors` rows (Nystroem's method). It is exact if those are all."""
    deviation = features.std(axis=0)
    varies = deviation > 1e-6 * deviation.max()
    scale = varies / np.where(varies, width * deviation * np.sqrt(2 * varies.sum()), 1)
    model = {"mean": features.mean(axis=0), "scale": scale.astype(np.float32)}
    model["anchors"] = (features[:anchors] - model["mean"]) * model["scale"]
    identity = np.eye(len(model["anchors"]))
    root = cholesky(np.concatenate([*_kernels(model, features[:anchors])]) + _JITTER * identity, lower=True)
    gram, moments = ridge * identity, np.zeros((len(root), targets.shape[1]))
    for start, kernel in zip(range(0, len(features), _BLOCK), _kernels(model, features), strict=True):
        whitened = solve_triangular(root, kernel.T, lower=True)
        gram += whitened @ whitened.T
        moments += whitened @ targets[start : start + _BLOCK]
    return model | {"weights": solve_triangular(root, cho_solve(cho_factor(gram), moments), lower=True, trans="T")}


def predict(model: Mapping[str, np.ndarray], features: np.ndarray) -> np.ndarray:
    return np.concatenate([kernel @ model["weights"] for kernel in _kernels(model, features)])


def _kernels(model: Mapping[str, np.ndarray], features: np.ndarray) -> Iterator[np.ndarray]:
    """1 + exp(-d / width^2), where the squared distance d between two training images is 1 on average."""
    anchors = model["anchors"].astype(np.float64)
    lengths = np.square(anchors).sum(axis=1)
    for start in range(0, len(features), _BLOCK):
        rows = ((features[start : start + _BLOCK] - model["mean"]) * model["scale"]).astype(np.float64)
        yield 1 + np.exp(2 * rows @ anchors.T - lengths - np.square(rows).sum(axis=1, keepdims=True))
