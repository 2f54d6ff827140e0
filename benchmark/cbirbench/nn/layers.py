"""The interchangeable layers of a deep hashing network."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cbirbench.api.component import Component
from cbirbench.api.images import View
from cbirbench.api.loss import Scheduled
from cbirbench.api.task import Task


class Attention(Component, nn.Module):
    """Turns the backbone's map, pooled as `view` says, into (B, channels) features."""

    kind = "attention"
    view: ClassVar[View] = View("mean")

    def __init__(self, channels: int) -> None:
        super().__init__()

    @classmethod
    def declines(cls, task: Task) -> str | None:
        if cls.view.pooling != "mean" and not task.has_images:
            return f"the {cls.name} attention needs the backbone's map, and embeddings have none"
        if cls.view.pooling != "mean" and not task.has_map:
            return f"the {cls.name} attention needs a map, and this readout has none. Try --readout mean"
        return None


class HashLayer(Component, Scheduled):
    """Turns z into h, a smooth stand-in for its sign. It can follow a schedule through `self.progress`."""

    kind = "hash_layer"


class ChannelConvolution(nn.Conv1d):
    """A convolution along the channels of (B, channels), whose odd width is about log2(channels) / 2 + 1 / 2."""

    def __init__(self, channels: int) -> None:
        width = int((math.log2(channels) + 1) / 2) | 1
        super().__init__(1, 1, width, padding=width // 2, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return _AlongChannels.apply(input, self.weight.flatten())


class _AlongChannels(torch.autograd.Function):
    """Sums of shifted copies, forward and backward: several times faster than a one-channel convolution on a CPU."""

    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(x, weights)
        return _weighted_sum(_shifted(x, len(weights)), weights)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weights = context.saved_tensors
        copies = _shifted(gradient, len(weights))[::-1]
        return _weighted_sum(copies, weights), torch.stack([(copy * x).sum() for copy in copies])


def _shifted(x: Tensor, width: int) -> list[Tensor]:
    """For each place of a kernel, the (B, channels) values that it meets, with zeros beyond the ends."""
    padded = nn.functional.pad(x, (width // 2, width // 2))
    return [padded[:, shift : shift + x.shape[1]] for shift in range(width)]


def _weighted_sum(copies: Sequence[Tensor], weights: Tensor) -> Tensor:
    total = copies[0] * weights[0]
    for copy, weight in zip(copies[1:], weights[1:], strict=True):
        total.addcmul_(copy, weight)
    return total
