"""ITQ: Gong and Lazebnik, "Iterative Quantization: A Procrustean Approach to Learning Binary Codes", CVPR 2011."""

import numpy as np
from threadpoolctl import threadpool_limits

from cbirbench import Context, Method, Rows, Task, hookimpl, param
from cbirbench.nn import ShallowEncoder
from cbirbench_plugins.methods._axes import most_axes, principal_axes

_BLOCK = 4096
_MOST_IN_FLOAT64 = 1 << 25  # projected values, which is 256 MB; more are kept in float32


def better_rotation(projected: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """One round: take the signs, then the rotation that brings the data nearest to them."""
    correlation, rotation = np.zeros(rotation.shape), rotation.astype(projected.dtype)
    for start in range(0, len(projected), _BLOCK):
        block = projected[start : start + _BLOCK]  # (n, K)
        signs = 2 * (block @ rotation >= 0).astype(block.dtype) - 1
        correlation += block.T @ signs
    left, _, right = np.linalg.svd(correlation)
    return left @ right


def _projected(features: Rows, mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    shape = len(features), axes.shape[1]
    projected = np.empty(shape, np.float64 if shape[0] * shape[1] <= _MOST_IN_FLOAT64 else np.float32)
    for start in range(0, len(features), _BLOCK):
        projected[start : start + _BLOCK] = (features[start : start + _BLOCK] - mean) @ axes
    return projected


class ITQ(ShallowEncoder):
    """The top principal axes of the pretrained features, rotated towards the corners of the cube."""

    reads_blocks = True
    needs_labels = False
    iterations = param(50, "rounds of rotation", low=0)

    @classmethod
    def declines(cls, task: Task) -> str | None:
        most = most_axes(task)
        if task.bits > most:
            return f"{task.train_size} images of {task.feature_dim} features have only {most} principal axes"
        return None

    def learn(self, features: Rows, labels: np.ndarray, context: Context) -> dict[str, np.ndarray]:
        bits, mean = context.task.bits, features.mean_row()
        axes = principal_axes(features, bits)
        projected = _projected(features, mean, axes)
        rotation = np.linalg.qr(np.random.default_rng(context.seed).standard_normal((bits, bits))).Q
        with threadpool_limits(1, "blas"):  # on these small products, threads mostly wait for each other
            for _ in range(self.iterations):
                rotation = better_rotation(projected, rotation)
        return {"mean": mean, "planes": axes @ rotation}


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "itq",
            ITQ,
            summary="PCA and a learned rotation, with no labels",
            citation="Gong and Lazebnik, Iterative Quantization, CVPR 2011",
            checked="a copy of the authors' code",
        )
    ]
