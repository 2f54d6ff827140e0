"""DTQ: Liu et al., "Deep Triplet Quantization", ACM Multimedia 2018.

Not a Hamming method: a code is one byte a codebook, and queries stay real. Group Hard's groups are the batches.
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from cbirbench import (
    Batch,
    Codes,
    Context,
    Images,
    Method,
    Outputs,
    QuantisedCodes,
    RealCodes,
    Role,
    Task,
    TrainingImages,
    hookimpl,
    param,
)
from cbirbench.nn import DeepEncoder, TupleLoss, from_anchor, masked_mean, squared_distances
from cbirbench_plugins.methods._quantiser import CODEWORDS, Quantiser

DIMENSIONS = 64


class DTQ(TupleLoss):
    """A hinge on the triplets that break the margin, plus the distance from the quantised outputs."""

    graph_safe = True
    margin = param(30.0, "in squared distance", low=0, tune=(5.0, 120.0))
    alpha = param(1e-4, "the weight of the quantisation term (the paper's lambda)", low=0, tune=(1e-5, 1e-1))

    quantised: Tensor  # what each training image stood for at the start of the epoch

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.quantiser: Quantiser = Quantiser(task.bits // 8, task.outputs)
        self.register_buffer("quantised", torch.zeros(task.train_size, task.outputs))

    @classmethod
    def declines(cls, task: Task) -> str | None:
        return super().declines(task) or _cannot_quantise(task)

    def start_epoch(self, embed: Callable[[], Outputs]) -> None:
        self.quantised.copy_(self.quantiser.fit(embed().h))

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        distance, t = squared_distances(outputs.h), self.tuples(batch)  # (B, B)
        breach = self.margin + from_anchor(distance, t.positive) - from_anchor(distance, t.negative)
        error = (outputs.h - self.quantised[batch.indices]).square().sum(1).mean()
        return masked_mean(breach, t.triplet & (breach > 0)) + self.alpha * error


def _cannot_quantise(task: Task) -> str | None:
    if task.bits % 8 or not 8 <= task.bits <= 8 * DIMENSIONS:
        return f"its codes are whole bytes, so bits must be a multiple of 8, up to {8 * DIMENSIONS}"
    if task.train_size < CODEWORDS:
        return f"it needs at least {CODEWORDS} training images, one for each codeword"
    return None


class Quantising(DeepEncoder):
    """A deep encoder with 64 real outputs, which an additive quantiser turns into bits / 8 bytes."""

    gives = ("real", "quantised")

    @classmethod
    def declines(cls, task: Task) -> str | None:
        return _cannot_quantise(task)

    def output_size(self, task: Task) -> int:
        return DIMENSIONS

    def build(self, context: Context) -> None:
        super().build(context)
        self.quantiser = Quantiser(context.task.bits // 8, DIMENSIONS)

    def fit(self, train: TrainingImages, context: Context) -> None:
        super().fit(train, context)
        self.quantiser = getattr(self.trained_loss, "quantiser", self.quantiser).cpu()
        self.quantiser.fit(torch.from_numpy(self.outputs(train, "h")))

    def encode(self, images: Images, role: Role) -> Codes:
        vectors = self.outputs(images, "h")
        if role == "query":
            return RealCodes(vectors)
        choices = self.quantiser.encode(torch.from_numpy(vectors)).numpy().astype(np.uint8)
        return QuantisedCodes(choices, self.quantiser.codebooks.numpy())

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"codebooks": self.quantiser.codebooks.numpy()}

    def load(self, state: Mapping[str, np.ndarray], context: Context) -> None:
        super().load(state, context)
        self.quantiser.codebooks.copy_(torch.tensor(state["codebooks"]))


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "dtq",
            Quantising,
            DTQ,
            index="quantised",
            settings={"hash_layer": "tanh"},
            summary="Triplets and an additive quantiser",
            citation="Liu et al., Deep Triplet Quantization, ACM Multimedia 2018",
            checked="the authors' code",
            departures=(
                "batch norm on z",
                "hard triplets are found within each batch",
                "codebooks are visited in order, and refitted by coordinate descent",
                "no orthogonality term, as in the authors' code",
            ),
            remark="its queries are real vectors, ranked against quantised codes",
        )
    ]
