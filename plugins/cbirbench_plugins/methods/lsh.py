"""LSH: Charikar, "Similarity Estimation Techniques from Rounding Algorithms", STOC 2002.

Features are centred first; non-negative ones would otherwise give unbalanced bits.
"""

import numpy as np

from cbirbench import Context, Method, Rows, hookimpl
from cbirbench.nn import ShallowEncoder


class LSH(ShallowEncoder):
    """Random hyperplanes through the mean of the pretrained features."""

    reads_blocks = True
    needs_labels = False

    def learn(self, features: Rows, labels: np.ndarray, context: Context) -> dict[str, np.ndarray]:
        planes = np.random.default_rng(context.seed).standard_normal((features.shape[1], context.task.bits))
        return {"mean": features.mean_row(), "planes": planes}


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "lsh",
            LSH,
            summary="Random hyperplanes, with no labels",
            citation="Charikar, Similarity Estimation Techniques from Rounding Algorithms, STOC 2002",
            checked="a third party's code (cisip-FIRe)",
            departures=("features are centred on the training mean",),
        )
    ]
