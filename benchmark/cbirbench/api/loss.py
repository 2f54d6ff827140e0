"""The Loss interface."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor, nn

from cbirbench.api.component import Component
from cbirbench.api.images import Images, Rows
from cbirbench.api.task import Task


@dataclass(frozen=True)
class Outputs:
    """A network's outputs for B images, in float32."""

    features: Tensor  # (B, task.feature_dim): what the last layer reads
    z: Tensor  # (B, bits): the last layer's output, whose signs are the code
    h: Tensor  # (B, bits): z after the hash layer


@dataclass(frozen=True)
class Batch:
    labels: Tensor  # (B,) class numbers, or (B, classes) booleans if the task is multi-label
    indices: Tensor  # (B,) rows of the training set
    progress: Tensor  # scalar: 0 at the first step, nearly 1 at the last
    classes: int
    masks: Tensor | None = None  # (B, 1, height, width) from 0 to 1, if the stage trains on masks

    @cached_property
    def targets(self) -> Tensor:
        """(B, classes): 1.0 for each label of an image."""
        if self.labels.ndim == 2:
            return self.labels.float()
        return (self.labels[:, None] == torch.arange(self.classes, device=self.labels.device)).float()

    @cached_property
    def similar(self) -> Tensor:
        """(B, B) booleans: whether two images share a label. The diagonal is true."""
        if self.labels.ndim == 2:
            return self.targets @ self.targets.T > 0
        return self.labels[:, None] == self.labels


class Loss(Component, nn.Module):
    """A plain PyTorch module that gives a scalar. Its own parameters are trained with the network."""

    kind = "loss"
    multi_label: ClassVar[bool] = False
    """Whether the loss is defined for images with several labels."""
    needs_labels: ClassVar[bool] = True
    """False if the loss reads no label, so that it can run where none is given. It is not inherited."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    @classmethod
    def declines(cls, task: Task) -> str | None:
        if task.multi_label and not cls.multi_label:
            return f"the {cls.name} loss needs exactly one label an image, and some images have several"
        return None

    def start_epoch(self, embed: Callable[[], Outputs]) -> None:
        """Refit any state before an epoch. `embed()` runs the network over the whole training set."""

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define forward(outputs, batch)")


class Scheduled(nn.Module):
    """A layer that changes as training goes on. The loop keeps `progress` equal to `Batch.progress`."""

    progress: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("progress", torch.zeros(()))


class Trunk(nn.Module):
    """The protocol's backbone as the first layer of a network, from `Context.trunk`.

    Under `finetune` it reads pixels and trains; under `frozen` it passes cached features through.
    """

    def inputs(self, images: Images) -> Rows:
        """The inputs for a network that starts with this trunk: pixels or cached features."""
        raise NotImplementedError
