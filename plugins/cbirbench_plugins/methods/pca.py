"""The leading principal components, as real vectors."""

import numpy as np

from cbirbench import Context, Images, Method, RealCodes, Role, Rows, Task, hookimpl, param
from cbirbench_plugins.methods._axes import most_axes
from cbirbench_plugins.methods._unit_vectors import UnitEncoder, projection


class PCA(UnitEncoder):
    """The normalised pretrained features, on their leading principal axes."""

    uses_bits = False
    needs_labels = False
    dimensions = param(64, "principal axes kept, at 4 bytes each", low=2)

    @classmethod
    def remarks(cls, task: Task) -> list[str]:
        if most_axes(task) < cls.dimensions:
            return [f"the training images have under {cls.dimensions} principal axes, so it keeps them all"]
        return []

    def learn(self, features: Rows, labels: np.ndarray, context: Context) -> dict[str, np.ndarray]:
        return projection(features, min(self.dimensions, most_axes(context.task)))

    def encode(self, images: Images, role: Role) -> RealCodes:
        return RealCodes.of(self.vectors(images))


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "pca",
            PCA,
            index="cosine",
            summary="The 64 leading principal components of the normalised features, by cosine",
            checked="scikit-learn's PCA",
        )
    ]
