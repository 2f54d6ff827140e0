"""The Loss interface."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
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
    """With several views, B counts them all: every image's first view, then every image's second, and so on."""

    labels: Tensor  # (B,) class numbers, or (B, classes) booleans if the task is multi-label
    indices: Tensor  # (B,) rows of the training set
    progress: Tensor  # scalar: 0 at the first step, nearly 1 at the last
    classes: int
    masks: Tensor | None = None  # (B, 1, height, width) from 0 to 1, if the stage trains on masks
    views: int = 1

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

    @cached_property
    def same_image(self) -> Tensor:
        """(B, B) booleans: whether two rows are views of one image. It reads no label. The diagonal is true."""
        return self.indices[:, None] == self.indices


@dataclass(frozen=True)
class Epoch:
    """What a loss is told when it draws its own batches."""

    images: int  # in the training set
    steps: int
    batch_size: int
    rng: np.random.Generator  # seeded for this epoch

    @property
    def labels(self) -> np.ndarray:
        """Of the whole training set, as in `Batch.labels`. Only a loss that reads labels in `forward` gets them."""
        raise NotImplementedError


class Loss(Component, nn.Module):
    """A plain PyTorch module that gives a scalar, or named terms. Its own parameters are trained with the network."""

    kind = "loss"
    multi_label: ClassVar[bool] = False
    """Whether the loss is defined for images with several labels."""
    needs_labels: ClassVar[bool] = True
    """False if the loss reads no label, so that it can run where none is given. It is not inherited."""
    views: int = 1
    """How many times each image is in a batch, each time augmented afresh. It may be a `param`."""
    rate_scale: float = 1.0
    """The rate of the loss's own parameters, as a multiple of the head's. It may be a `param`."""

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

    def draw_batches(self, epoch: Epoch) -> Iterable[Any]:
        """Define it to replace the protocol's sampler: `epoch.steps` batches of `epoch.batch_size` training rows."""
        raise NotImplementedError

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor | Mapping[str, Tensor]:
        """One number, or named terms. Their sum is minimised, and each is recorded."""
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
