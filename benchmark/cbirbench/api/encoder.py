"""The Encoder interface, and the context that the harness gives it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.api.component import Component
from cbirbench.api.config import Protocol
from cbirbench.api.images import Images, Rows, TrainingImages, View
from cbirbench.api.task import Task

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

    from cbirbench.api.loss import Loss, Trunk

Role = Literal["query", "database"]
type MakeOptimiser = Callable[[list[dict[str, Any]]], Optimizer]
"""Takes torch's parameter groups, each with `params`, `lr`, `weight_decay` and a `name`: head, backbone or loss."""


class Context(ABC):
    """One run's task, budget and seed, with the training loop. Python, NumPy and torch are already seeded."""

    task: Task
    protocol: Protocol
    seed: int

    @abstractmethod
    def trunk(self, view: View) -> Trunk:
        """The pretrained backbone: trainable under `finetune`, and cached features under `frozen`."""

    @abstractmethod
    def train(
        self,
        network: nn.Module,
        loss: Loss,
        inputs: Rows | np.ndarray,
        labels: np.ndarray,
        *,
        masks: Rows | np.ndarray | None = None,
        learning_rate: float | None = None,
        backbone_rate_scale: float = 1.0,
        weight_decay: float = 0.0,
        warmup: float = 0.0,
        optimiser: str | MakeOptimiser = "adam",
        epochs: int | None = None,
        batch_size: int | None = None,
        augment: str | None = None,
    ) -> None:
        """Train one stage. The network returns `Outputs`, or a tensor that stands for all three of them.

        `uint8` inputs are images: the network gets them augmented, as (B, channels, height, width) from 0 to 1.
        `backbone_rate_scale` multiplies the backbone's usual rate. The longer of `warmup` and the protocol's is used.
        `optimiser` is adam, adamw, sgd or a function that makes one.
        `epochs`, `batch_size` and `augment` are for helper stages; the one that makes the codes keeps the protocol's.
        """

    @abstractmethod
    def predict(
        self, network: nn.Module, inputs: Rows | np.ndarray, pick: Callable[[Any], Tensor] | None = None
    ) -> np.ndarray:
        """Run a network in evaluation mode and float32, keeping `pick(output)` of each batch."""


@dataclass(frozen=True)
class Inspection:
    """What an encoder can output besides codes."""

    class_scores: np.ndarray | None = None  # (n, classes): the highest is the predicted class
    masks: np.ndarray | None = None  # (n, size, size) booleans
    enhanced: Rows | np.ndarray | None = None  # (n, size, size, channels) uint8


class Encoder(Component, ABC):
    """Learns from the training images, then turns any images into codes."""

    kind = "encoder"
    uses_bits: ClassVar[bool] = True
    """False if the codes have no length to choose: the method then runs once, whatever `--bits` says."""
    needs_labels: ClassVar[bool] = True
    """False if `fit` reads no label. If the method has a loss, the loss decides. It is not inherited."""
    stages: ClassVar[int] = 0
    """How many times `fit` calls `context.train`, for the progress bar."""
    gives: ClassVar[tuple[str, str] | None] = None
    """The kinds of the queries' codes and of the database's, if they cannot be read from the source of `encode`."""

    @classmethod
    def loss_task(cls, task: Task) -> Task:
        """The task that the encoder builds its loss with. The loss's defaults, `declines` and `remarks` see it too."""
        return task

    @abstractmethod
    def fit(self, train: TrainingImages, context: Context) -> None: ...

    @abstractmethod
    def encode(self, images: Images, role: Role) -> Codes:
        """One code an image, which must not depend on the other images."""

    @abstractmethod
    def state(self) -> Mapping[str, np.ndarray]:
        """All that `fit` learned."""

    @abstractmethod
    def load(self, state: Mapping[str, np.ndarray], context: Context) -> None:
        """Restore a saved state, in place of `fit`."""

    def describe(self, images: Images) -> np.ndarray:
        """Real vectors, by which `bench search` orders the images whose codes tie."""
        return np.asarray(images.features())

    def inspect(self, images: Images) -> Inspection:
        return Inspection()
