"""HAQDH: "An Adaptive Attention-Driven Quadruplet Deep Hashing Method for Retrieving Histopathological Images".

As printed, the loss is 0 when every image has the same code: all cosines are 1, so all margins vanish.
`haqdh-literal` is that method. `haqdh` adds batch norm on z and divides every distance by the number of bits.
"""

import math

from torch import Tensor

from cbirbench import Batch, Method, Outputs, hookimpl, param
from cbirbench.nn import (
    DeepEncoder,
    QuadrupletLoss,
    between,
    cosines,
    from_anchor,
    masked_mean,
    sign,
    squared_distances,
)

CITATION = "An Adaptive Attention-Driven Quadruplet Deep Hashing Method for Retrieving Histopathological Images"


class HAQDH(QuadrupletLoss):
    """Quadruplet hinges whose margins grow as a negative pair turns apart."""

    graph_safe = True
    beta = param(0.45, "the scale of the margin", low=0, tune=(0.1, 1.0))
    gamma = param(0.1, "the weight of the quantisation term", low=0, tune=(0.01, 1.0))
    per_bit = param(True, "divide every distance by the number of bits")

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        h, t = outputs.h, self.tuples(batch)  # (B, K); each member of t is (B, draws)
        scale = 1 / h.shape[1] if self.per_bit else 1
        distance = squared_distances(h) * scale
        margin = self.beta * (math.e - cosines(h.detach()).exp())  # eq. 5; no gradient, as in eqs. 9 to 11
        slack = margin - distance
        penalty = self.gamma * scale * (h - sign(h)).square().sum(1)  # eqs. 6 and 7
        near = from_anchor(distance, t.positive)

        def hinge(slack_of_pair: Tensor) -> Tensor:
            return (near + slack_of_pair).relu()  # eq. 4

        first = hinge(from_anchor(slack, t.negative))
        first = first + penalty[:, None] + between(penalty, t.positive) + between(penalty, t.negative)
        second = hinge(from_anchor(slack, t.second_negative)) + hinge(between(slack, t.negative, t.second_negative))
        second = second + between(penalty, t.second_negative)
        return masked_mean(first + second * t.quadruplet, t.triplet)


@hookimpl
def register() -> list[Method]:
    network = {"attention": "haqdh", "hash_layer": "softsign"}
    return [
        Method(
            "haqdh",
            DeepEncoder,
            HAQDH,
            settings={**network, "dropout": 0.3},
            summary="Channel attention, a softsign hash layer and an adaptive quadruplet loss",
            citation=CITATION,
            checked="the paper's equations",
            departures=(
                "batch norm on z",
                "distances divided by the number of bits",
                "beta 0.45 and gamma 0.1, for the paper's 0.6 and 0.5",
                "dropout 0.3, where the paper gives no rate",
                "64 quadruplets an anchor, for one",
            ),
            remark="unlike its paper, it has batch norm on z and divides distances by the number of bits",
        ),
        Method(
            "haqdh-literal",
            DeepEncoder,
            HAQDH,
            settings={**network, "batch_norm": False, "per_bit": False, "beta": 0.6, "gamma": 0.5, "draws": 1},
            summary="HAQDH exactly as printed",
            citation=CITATION,
            checked="the paper's equations",
        ),
    ]
