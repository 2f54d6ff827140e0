"""RaBitQ: Gao and Long, "RaBitQ: Quantizing High-Dimensional Vectors with a Theoretical Error Bound for Approximate
Nearest Neighbor Search", SIGMOD 2024.

The features are normalised, centred and cut to as many principal axes as there is room for signs. Of faiss's two
float32 factors, the length is then always 1 and is not stored, and the other is stored as a float16.
"""

import numpy as np

from cbirbench import Context, Method, Rows, ScaledSignCodes, Task, hookimpl
from cbirbench_plugins.methods import _faiss_jobs
from cbirbench_plugins.methods._axes import randomly_rotated
from cbirbench_plugins.methods._faiss import in_faiss, lacks_faiss
from cbirbench_plugins.methods._unit_vectors import UnitQuantiser, projection

_FACTOR_BITS = ScaledSignCodes.scale_bits


class RaBitQ(UnitQuantiser):
    """The signs of a randomly rotated vector, scaled so that their product with a query estimates the vector's."""

    needs_labels = False
    gives = ("real", "scaled-sign")

    @classmethod
    def declines(cls, task: Task) -> str | None:
        if task.bits % 8 or task.bits <= _FACTOR_BITS:
            return (
                f"its codes are whole bytes, and {_FACTOR_BITS} bits hold a factor, "
                f"so bits must be a multiple of 8 from {_FACTOR_BITS + 8}"
            )
        return super().declines(task) or lacks_faiss()

    def learn(self, features: Rows, labels: np.ndarray, context: Context) -> dict[str, np.ndarray]:
        signs = context.task.bits - _FACTOR_BITS
        arrays = projection(features, signs)
        return arrays | {"axes": randomly_rotated(arrays["axes"], signs, context.seed)}

    def quantise(self, vectors: np.ndarray) -> ScaledSignCodes:
        codes, width = in_faiss(_faiss_jobs.rabitq_codes, vectors), vectors.shape[1]
        multipliers = codes[:, -4:].copy().view(np.float32)[:, 0]  # 1 / <vector, its signs / sqrt(D)>
        return ScaledSignCodes.of(codes[:, : width // 8], multipliers / np.sqrt(width))


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "rabitq",
            RaBitQ,
            index="scaled-sign",
            summary="Signs after a random rotation, and a factor for each image, with no labels",
            citation="Gao and Long, RaBitQ, SIGMOD 2024",
            checked="faiss's IndexRaBitQ",
            departures=(
                "features are normalised, centred and cut to one principal axis a sign",
                "one factor of 16 bits, for two of 32",
                "queries are not quantised, and nothing is rescored",
            ),
        )
    ]
