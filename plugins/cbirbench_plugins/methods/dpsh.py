"""DPSH: Li, Wang and Kang, "Feature Learning Based Deep Supervised Hashing with Pairwise Labels", IJCAI 2016."""

import torch
from torch import Tensor

from cbirbench import Batch, Loss, Method, Outputs, Task, hookimpl, param
from cbirbench.nn import DeepEncoder, linear, pair_likelihood, quantisation


class DPSH(Loss):
    """The likelihood of each pair between the batch and a bank of every training image's latest output."""

    graph_safe = True
    multi_label = True
    eta = param(10.0, "the weight of the quantisation term", low=0, tune=(1.0, 100.0))

    bank: Tensor
    bank_targets: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.register_buffer("bank", torch.zeros(task.train_size, task.outputs))
        self.register_buffer("bank_targets", torch.zeros(task.train_size, task.classes))

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        h = outputs.h  # (B, K)
        self.bank.index_copy_(0, batch.indices, h.detach())
        self.bank_targets.index_copy_(0, batch.indices, batch.targets)
        similar = (batch.targets @ self.bank_targets.T).clamp_(max=1)  # (B, N)
        likelihood = pair_likelihood(linear(h / 2, self.bank), similar).sum() / similar.numel()
        return likelihood + self.eta * self.task.outputs / self.task.train_size * quantisation(h, 2)


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "dpsh",
            DeepEncoder,
            DPSH,
            summary="Pairwise likelihood against a bank of all training images",
            citation="Li et al., Feature Learning Based Deep Supervised Hashing with Pairwise Labels, IJCAI 2016",
            checked="the authors' code",
            departures=("batch norm on z",),
        )
    ]
