"""Bi-half: Li and van Gemert, "Deep Unsupervised Image Hashing by Maximizing Bit Entropy", AAAI 2021.

The authors add gamma (U - B) / (number of bits in the batch) to the gradient. Here a term has that gradient.
"""

from torch import Tensor

from cbirbench import Batch, Method, Outputs, hookimpl, param
from cbirbench.nn import DeepEncoder, SimilarityLoss
from cbirbench_plugins.methods._halves import paired_cosines


def half_and_half(u: Tensor) -> Tensor:
    """For each bit, +1 for the half of the batch with the larger outputs, and -1 for the rest."""
    ranks = u.argsort(dim=0, descending=True, stable=True).argsort(dim=0)
    return (ranks < len(u) // 2).to(u.dtype) * 2 - 1


class BiHalf(SimilarityLoss):
    """Codes whose every bit halves the batch keep the cosines of the pretrained features."""

    needs_labels = False
    gamma = param(6.0, "the weight of the pull towards the balanced bits", low=0, tune=(0.01, 10.0))

    def forward(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        u = outputs.h  # (B, K)
        b = half_and_half(u)
        codes = b + (u - u.detach())  # the bits going forward, and the identity going back
        similarity = (paired_cosines(codes) - paired_cosines(self.pretrained(batch))).square().mean()
        return {"similarity": similarity, "balance": self.gamma / 2 * (u - b).square().mean()}


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "bihalf",
            DeepEncoder,
            BiHalf,
            summary="Balanced bits that keep the pretrained features' cosines, with no labels",
            citation="Li and van Gemert, Deep Unsupervised Image Hashing by Maximizing Bit Entropy, AAAI 2021",
            checked="the authors' code",
            departures=(
                "a hidden layer and batch norm on z, for one linear layer",
                "under finetune the backbone trains, though the features whose cosines are kept do not",
            ),
        )
    ]
