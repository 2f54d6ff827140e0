"""Principal axes, and random rotations of them."""

import numpy as np

from cbirbench import Rows, Task


def most_axes(task: Task) -> int:
    """How many principal axes the training images have."""
    return min(task.feature_dim, task.train_size - 1)


def principal_axes(vectors: Rows, count: int) -> np.ndarray:
    """The leading axes as columns: `count` of them, or one for each dimension if that is fewer."""
    mean = vectors.mean_row()
    scatter = sum((centred := block - mean).T @ centred for block in vectors.blocks())
    return np.ascontiguousarray(np.linalg.eigh(scatter).eigenvectors[:, ::-1][:, :count])


def randomly_rotated(axes: np.ndarray, width: int, seed: int) -> np.ndarray:
    """The axes, padded with zeros to `width` columns and turned at random, so that all columns vary about equally."""
    rotation = np.linalg.qr(np.random.default_rng(seed).standard_normal((width, width))).Q
    return axes @ rotation[: axes.shape[1]]
