"""Hashing-Baseline: Moummad et al., "Rethinking Hashing in the Age of Pretrained Models", arXiv:2509.14427, 2025.

The authors rank by the L1 distance from sigmoid(z) of the query to a row's bits. With the bits as signs s, that is
K / 2 - <tanh(z / 2) / 2, s>, so it ranks as the asymmetric index does when the query is tanh(z / 2).
"""

import numpy as np

from cbirbench import Context, Method, Rows, Task, hookimpl
from cbirbench.nn import ShallowEncoder
from cbirbench_plugins.methods._axes import most_axes, principal_axes, randomly_rotated


class HashingBaseline(ShallowEncoder):
    """The top principal axes of the pretrained features, rotated at random."""

    name = "hashing-baseline"
    reads_blocks = True
    needs_labels = False

    @classmethod
    def declines(cls, task: Task) -> str | None:
        if task.bits > most_axes(task):
            return f"{task.train_size} images of {task.feature_dim} features have only {most_axes(task)} principal axes"
        return None

    def learn(self, features: Rows, labels: np.ndarray, context: Context) -> dict[str, np.ndarray]:
        bits = context.task.bits
        planes = randomly_rotated(principal_axes(features, bits), bits, context.seed)
        return {"mean": features.mean_row(), "planes": planes}

    def project(self, features: np.ndarray) -> np.ndarray:
        return np.tanh(super().project(features) / 2)


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "hashing-baseline",
            HashingBaseline,
            index="asymmetric",
            summary="PCA, a random rotation and signs, ranked against real queries, with no labels",
            citation="Moummad et al., Hashing-Baseline, arXiv:2509.14427, 2025",
            checked="the authors' code",
            departures=("exact PCA, for a randomised one",),
        )
    ]
