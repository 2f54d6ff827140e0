"""DTSH: Wang, Shi and Kitani, "Deep Supervised Hashing with Triplet Labels", ACCV 2016.

Triplets are drawn inside the batch and all three images get a gradient; the authors draw them from a bank.
"""

from torch import Tensor
from torch.nn.functional import softplus

from cbirbench import Batch, Method, Outputs, hookimpl, param
from cbirbench.nn import DeepEncoder, TupleLoss, from_anchor, masked_mean, quantisation


class DTSH(TupleLoss):
    """The likelihood that a positive is nearer than a negative, by a margin."""

    graph_safe = True
    margin = param(lambda task: task.outputs / 2, "in half inner products; bits / 2 by default", low=0)
    eta = param(100.0, "the weight of the quantisation term", low=0, tune=(10.0, 1000.0))

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        inner, t = outputs.h @ outputs.h.T / 2, self.tuples(batch)  # (B, B)
        lead = from_anchor(inner, t.positive) - from_anchor(inner, t.negative) - self.margin
        triplets = 2500 * (self.task.classes - 1)  # the authors' count for an anchor, which sets the balance
        weight = self.eta * self.task.outputs / triplets
        return masked_mean(softplus(-lead), t.triplet) + weight * quantisation(outputs.h, 2)


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "dtsh",
            DeepEncoder,
            DTSH,
            summary="Triplet likelihood",
            citation="Wang, Shi and Kitani, Deep Supervised Hashing with Triplet Labels, ACCV 2016",
            checked="the authors' code",
            departures=(
                "batch norm on z",
                "triplets come from the batch, not from a bank",
            ),
        )
    ]
