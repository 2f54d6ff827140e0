"""HyP2: Xu et al., "HyP2 Loss: Beyond Hypersphere Metric Space for Multi-label Image Retrieval", ACM MM 2022."""

import torch
from torch import Tensor, nn

from cbirbench import Batch, Loss, Method, Outputs, Task, hookimpl, param
from cbirbench.nn import DeepEncoder, cosines, masked_mean


def threshold(task: Task) -> float:
    """The cosine of the two nearest of a linear code's words, one for each class, by the Griesmer bound."""
    bits, dimension = task.outputs, max(1, (task.classes - 1).bit_length())

    def shortest_code(distance: int) -> int:
        return sum(-(-distance // 2**i) for i in range(dimension))

    return 1 - 2 * max((d for d in range(1, bits + 1) if shortest_code(d) <= bits), default=1) / bits


class HyP2(Loss):
    """Proxies attract the images that have their label and repel the rest. Unrelated multi-label images repel too."""

    multi_label = True
    zeta = param(threshold, "the cosine below which nothing is pushed further away", low=-1, high=1)
    beta = param(0.5, "the weight of the pairs' term", low=0, tune=(0.1, 2.0))
    rate_scale = param(2.0, "the proxies' rate, as a multiple of the head's", low=0, tune=(1.0, 100.0))

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.proxies = nn.Parameter(nn.init.kaiming_normal_(torch.empty(task.classes, task.outputs), mode="fan_out"))

    def forward(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        has_label = batch.targets > 0  # (B, C)
        to_proxies = cosines(outputs.h, self.proxies)  # (B, C)
        pull = masked_mean(1 - to_proxies, has_label)
        push = masked_mean((to_proxies - self.zeta).relu(), ~has_label)

        several = has_label.sum(1) > 1
        unrelated = several[:, None] & several & ~batch.similar  # (B, B)
        pairs = masked_mean((cosines(outputs.h) - self.zeta).relu(), unrelated)
        return {"proxies": pull + push, "pairs": self.beta * pairs}


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "hyp2",
            DeepEncoder,
            HyP2,
            summary="Class proxies, and pairs of images with several labels",
            citation="Xu et al., HyP2 Loss, ACM Multimedia 2022",
            checked="the authors' code",
            departures=(
                "batch norm on z",
                "the threshold comes from the Griesmer bound, not from a table of the best known codes",
            ),
        )
    ]
