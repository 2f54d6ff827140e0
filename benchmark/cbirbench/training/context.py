"""The `Context` that an encoder is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from cbirbench.api.config import Protocol, checked
from cbirbench.api.encoder import Context
from cbirbench.api.images import Rows, View
from cbirbench.api.loss import Loss, Trunk
from cbirbench.api.task import Task
from cbirbench.training import loading, loop
from cbirbench.training.augmenting import Augmenter
from cbirbench.training.backbone import CachedTrunk, TrainableTrunk, backbone_parameters
from cbirbench.training.step import Stage
from cbirbench.training.stopwatch import Stopwatch
from cbirbench.training.weights import Weights


@dataclass
class RunContext(Context):
    task: Task
    protocol: Protocol
    seed: int
    weights: Weights
    precision: str
    stopwatch: Stopwatch
    checkpoints: Path | None = None
    augmenter: Callable[[str], Augmenter] = lambda names: Augmenter()  # a context that only encodes needs none
    report: Callable[[float], None] = lambda stages_done: None
    losses: list[list[float]] = field(default_factory=list)  # for each stage, the mean of each epoch
    gradient_norms: list[float] = field(default_factory=list)  # of the latest stage
    stages: list[Stage] = field(default_factory=list)

    def trunk(self, view: View) -> Trunk:
        if self.protocol.frozen:
            return CachedTrunk(view)
        with self.stopwatch.paused():
            return TrainableTrunk(self.weights.load(), view)

    def train(
        self,
        network: nn.Module,
        loss: Loss,
        inputs: Rows | np.ndarray,
        labels: np.ndarray,
        *,
        masks: Rows | np.ndarray | None = None,
        learning_rate: float | None = None,
        weight_decay: float = 0.0,
        epochs: int | None = None,
        batch_size: int | None = None,
        augment: str | None = None,
    ) -> None:
        with self.stopwatch.paused():
            import_module("torch._dynamo")  # or the first optimiser of a process would be charged for it
        rate = float(self.protocol.learning_rate if learning_rate is None else learning_rate)
        names = checked("augment", augment or self.protocol.augment)
        stage = Stage(
            network,
            loss,
            inputs,
            labels,
            masks,
            rate,
            self._backbone_rate(network, rate),
            weight_decay,
            epochs=int(epochs or self.protocol.epochs),
            batch_size=min(int(batch_size or self.protocol.batch_size), len(labels)),
            augment=self.augmenter(names) if inputs.dtype == np.uint8 else Augmenter(),
            bf16=self.precision == "bf16",
            seed=(self.seed, len(self.stages)),
            protocol=self.protocol,
        )
        self.run_stage(stage)
        self.stages.append(stage)

    def _backbone_rate(self, network: nn.Module, rate: float) -> float | None:
        """The protocol's, raised or lowered in proportion to the rate of the rest of the network."""
        if self.protocol.backbone_rate is None or not backbone_parameters(network):
            return None
        return self.protocol.backbone_rate * (rate / self.protocol.learning_rate)

    def run_stage(self, stage: Stage) -> None:
        number = len(self.stages)
        file = self.checkpoints and self.checkpoints / f"stage-{number}.safetensors"
        history = loop.train(stage, self.stopwatch, file, lambda share: self.report(number + share))
        self.losses.append(history.losses)
        self.gradient_norms = history.gradient_norms

    def predict(
        self, network: nn.Module, inputs: Rows | np.ndarray, pick: Callable[[Any], Tensor] | None = None
    ) -> np.ndarray:
        return loading.predict(network, inputs, self.stopwatch.device, pick)
