"""OCAM: Ozturk, Celik and Cukur, "Content-based medical image retrieval with opponent class adaptive margin loss",
Information Sciences, 2023.

A reconstruction from general knowledge of the paper, which was not at hand.
"""

from torch import Tensor

from cbirbench import Batch, Method, Outputs, hookimpl
from cbirbench.nn import DeepEncoder, TupleLoss, between, cosines, from_anchor, masked_mean


class OCAM(TupleLoss):
    """A triplet hinge on cosine distances that also pushes the positive from the negative."""

    graph_safe = True

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        distance, t = (1 - cosines(outputs.z)) / 2, self.tuples(batch)  # (B, B)
        opponents = between(distance, t.positive, t.negative)  # (B, draws)
        margin = (1 - opponents) / 2
        apart = (from_anchor(distance, t.negative) + opponents) / 2
        return masked_mean((from_anchor(distance, t.positive) - apart + margin).relu(), t.triplet)


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "ocam",
            DeepEncoder,
            OCAM,
            summary="Triplets with an opponent-class adaptive margin",
            citation="Ozturk, Celik and Cukur, Information Sciences, 2023",
            checked="nothing: a reconstruction",
            departures=("batch norm on z",),
            remark="a reconstruction, not checked against its paper",
        )
    ]
