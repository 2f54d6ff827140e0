"""MDSH: Wang et al., "Deep Hashing with Minimal-Distance-Separated Hash Centers", CVPR 2023."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from cbirbench import Batch, Method, Outputs, Task, hookimpl, param
from cbirbench.nn import ClassCodeLoss, DeepEncoder, cosines, linear, masked_mean, quantisation
from cbirbench_plugins.methods._separated_centres import separated_centres


def log_complement(log_p: Tensor) -> Tensor:
    """log(1 - p) for rows of probabilities. The largest may round to 1, so it takes the sum of the others."""
    largest = torch.arange(log_p.shape[1], device=log_p.device) == log_p.argmax(1, keepdim=True)
    others = log_p.masked_fill(largest, -1e9)
    return torch.where(largest, others.logsumexp(1, keepdim=True), torch.log1p(-others.exp()))


class MDSH(ClassCodeLoss):
    """Each output picks out its class's centre, and is drawn to the latest outputs of that class's images."""

    multi_label = False
    beta = param(1.0, "the weight of the pairs' term", low=0, tune=(0.01, 3.0))
    alpha = param(1e-4, "the weight of the quantisation term (the authors' lambda)", low=0, tune=(1e-5, 1.0))
    pairs_from = param(0.3, "the share of the training after which the pairs' term counts", low=0, high=1)

    bank: Tensor  # (N, K), of length 1
    bank_labels: Tensor  # (N,), with -1 for an image that has not been seen yet

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.register_buffer("bank", torch.zeros(task.train_size, task.outputs))
        self.register_buffer("bank_labels", torch.full((task.train_size,), -1))

    @classmethod
    def declines(cls, task: Task) -> str | None:
        if task.classes > 2**task.outputs:
            return f"{task.outputs} bits cannot give each of {task.classes} classes a centre of its own"
        return super().declines(task)

    def make_codes(self, classes: int, bits: int) -> Tensor:
        return torch.from_numpy(separated_centres(classes, bits))[torch.randperm(classes)] * 2.0 - 1

    def forward(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        h, y = outputs.h, batch.targets  # (B, K), (B, C)
        log_p = (self.task.outputs**0.5 * cosines(h, self.class_codes)).log_softmax(1)
        centres = -(y * log_p + (1 - y) * log_complement(log_p)).mean()

        unit = normalize(h, dim=1, eps=1e-8)
        self.bank.index_copy_(0, batch.indices, unit.detach())
        self.bank_labels.index_copy_(0, batch.indices, batch.labels)
        same_class = batch.labels[:, None] == self.bank_labels  # (B, N)
        pairs = masked_mean(softplus((1 - linear(unit, self.bank)) / 2), same_class)
        return {
            "centres": centres,
            "pairs": self.beta * (batch.progress >= self.pairs_from) * pairs,
            "quantisation": self.alpha * quantisation(h, 2),
        }


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "mdsh",
            DeepEncoder,
            MDSH,
            settings={"hash_layer": "tanh"},
            summary="Class centres with a guaranteed least distance",
            citation="Wang et al., Deep Hashing with Minimal-Distance-Separated Hash Centers, CVPR 2023",
            checked="the authors' code",
            departures=(
                "centres are built bit by bit, not by ADMM, and their guaranteed distance can be one bit less",
                "the bank holds the network's own outputs, not those of a momentum copy",
                "pairs count after 30% of the training, for 9 epochs",
                "gradients are not clipped",
            ),
        )
    ]
