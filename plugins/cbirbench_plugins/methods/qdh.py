"""QDH: Zhu et al., "Quadruplet-based deep hashing for image retrieval", Neurocomputing, 2019.

Its exact loss was not at hand. This stand-in is the quadruplet loss of Chen et al. (CVPR 2017) on hash outputs.
"""

from torch import Tensor

from cbirbench import Batch, Method, Outputs, hookimpl, param
from cbirbench.nn import DeepEncoder, QuadrupletLoss, between, from_anchor, masked_mean, quantisation, squared_distances


class QDH(QuadrupletLoss):
    """Two quadruplet hinges with fixed margins."""

    graph_safe = True
    margin = param(1.0, "between the positive pair and the anchor's negative pair", low=0, tune=(0.25, 3.0))
    second_margin = param(0.5, "between the positive pair and the two negatives", low=0, tune=(0.1, 2.0))
    alpha = param(0.1, "the weight of the quantisation term", low=0, tune=(1e-3, 1.0))

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        distance, t = squared_distances(outputs.h) / self.task.outputs, self.tuples(batch)  # (B, B)
        near = from_anchor(distance, t.positive)  # (B, draws)
        first = (near - from_anchor(distance, t.negative) + self.margin).relu()
        second = (near - between(distance, t.negative, t.second_negative) + self.second_margin).relu()
        return masked_mean(first + second * t.quadruplet, t.triplet) + self.alpha * quantisation(outputs.h, 2)


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "qdh",
            DeepEncoder,
            QDH,
            settings={"hash_layer": "tanh"},
            summary="A quadruplet loss with fixed margins",
            citation="Zhu et al., Quadruplet-based deep hashing for image retrieval, Neurocomputing, 2019",
            checked="nothing: a stand-in",
            departures=(
                "batch norm on z",
                "the loss is that of Chen et al. (CVPR 2017), with a quantisation term",
            ),
            remark="QDH-style: a stand-in for the paper's loss",
        )
    ]
