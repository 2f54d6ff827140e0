"""ATH: Fang, Fu and Liu, "Deep triplet hashing network for case-based medical image retrieval", Medical Image
Analysis, 2021.

Its attention gates the protocol's backbone, not a small network trained from scratch. The authors' code ranks real
outputs; here their signs are ranked, as for every hashing method, and a tanh makes the hinge count bits.
"""

from torch import Tensor, nn

from cbirbench import Batch, Method, Outputs, Task, hookimpl, param
from cbirbench.nn import DeepEncoder, TupleLoss, between, from_anchor, masked_mean, squared_distances


class ATH(TupleLoss):
    """A triplet hinge, plus the cross-entropy of a second head for each of the three images."""

    graph_safe = True
    divisor = param(
        4.0, "of squared distances: 4 counts bits after a tanh, and the authors use bits on raw z", low=1e-3
    )

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.classifier = nn.Linear(task.feature_dim, task.classes)

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        bits, t = self.task.outputs, self.tuples(batch)
        distance = squared_distances(outputs.h) / self.divisor  # (B, B)
        hinge = (bits / 2 + from_anchor(distance, t.positive) - from_anchor(distance, t.negative)).relu()
        entropy = nn.functional.cross_entropy(self.classifier(outputs.features), batch.labels, reduction="none")
        entropies = entropy[:, None] + between(entropy, t.positive) + between(entropy, t.negative)
        return masked_mean(hinge + entropies, t.triplet)


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "ath",
            DeepEncoder,
            ATH,
            settings={"attention": "spatial", "hash_layer": "tanh"},
            summary="Spatial attention, with a triplet and cross-entropy loss",
            citation="Fang, Fu and Liu, Medical Image Analysis, 2021",
            checked="the authors' code",
            departures=(
                "batch norm and a tanh on z, with the margin counted in bits",
                "the protocol's backbone, for a small network from scratch",
                "signs are ranked, not real outputs",
            ),
        )
    ]
