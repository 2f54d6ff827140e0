"""ITQ: Gong and Lazebnik, "Iterative Quantization: A Procrustean Approach to Learning Binary Codes", CVPR 2011."""

import numpy as np

from cbirbench import Context, Method, Task, hookimpl, param
from cbirbench.nn import ShallowEncoder


def better_rotation(projected: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """One round: take the signs, then the rotation that brings the data nearest to them."""
    signs = np.where(projected @ rotation >= 0, 1.0, -1.0)  # (N, K)
    left, _, right = np.linalg.svd(projected.T @ signs)
    return left @ right


class ITQ(ShallowEncoder):
    """The top principal axes of the pretrained features, rotated towards the corners of the cube."""

    iterations = param(50, "rounds of rotation", low=0)

    @classmethod
    def declines(cls, task: Task) -> str | None:
        most = min(task.feature_dim, task.train_size - 1)
        if task.bits > most:
            return f"{task.train_size} images of {task.feature_dim} features have only {most} principal axes"
        return None

    def learn(self, features: np.ndarray, labels: np.ndarray, context: Context) -> dict[str, np.ndarray]:
        bits, mean = context.task.bits, features.mean(axis=0, dtype=np.float64)
        centred = features - mean
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, :bits]
        projected = centred @ axes
        rotation = np.linalg.qr(np.random.default_rng(context.seed).standard_normal((bits, bits))).Q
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
