"""The `Context` that an encoder is given."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from cbirbench.api.config import Protocol, checked
from cbirbench.api.encoder import Context, MakeOptimiser
from cbirbench.api.errors import RunError
from cbirbench.api.images import Rows, View
from cbirbench.api.loss import Loss, Trunk
from cbirbench.api.task import Task
from cbirbench.training import loading, loop
from cbirbench.training.augmenting import Augmenter
from cbirbench.training.backbone import CachedTrunk, TrainableTrunk, backbone_parameters
from cbirbench.training.checkpoints import History
from cbirbench.training.optimisers import Rates, loss_parameters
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
    report: loop.Report = lambda stages_done, loss: None
    stages: list[Stage] = field(default_factory=list)
    histories: list[History] = field(default_factory=list)  # of each stage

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
        backbone_rate_scale: float = 1.0,
        weight_decay: float = 0.0,
        warmup: float = 0.0,
        optimiser: str | MakeOptimiser = "adam",
        epochs: int | None = None,
        batch_size: int | None = None,
        augment: str | None = None,
    ) -> None:
        with self.stopwatch.paused():
            import_module("torch._dynamo")  # or the first optimiser of a process would be charged for it
        rate = float(self.protocol.learning_rate if learning_rate is None else learning_rate)
        names = checked("augment", augment or self.protocol.augment)
        backbone_rate = self._backbone_rate(network, rate, _in_range("backbone_rate_scale", backbone_rate_scale))
        stage = Stage(
            network,
            loss,
            inputs,
            labels,
            masks,
            Rates(rate, backbone_rate, _loss_rate(network, loss, rate), _in_range("weight_decay", weight_decay)),
            max(_in_range("warmup", warmup, high=1), self.protocol.warmup),
            optimiser,
            epochs=int(epochs or self.protocol.epochs),
            batch_size=min(int(batch_size or self.protocol.batch_size), len(labels)),
            views=views_of(loss),
            augment=self.augmenter(names) if inputs.dtype == np.uint8 else Augmenter(),
            bf16=self.precision == "bf16",
            seed=(self.seed, len(self.stages)),
        )
        self.run_stage(stage)
        self.stages.append(stage)

    def _backbone_rate(self, network: nn.Module, rate: float, scale: float) -> float | None:
        """The protocol's, raised or lowered in proportion to the rate of the rest of the network."""
        if not backbone_parameters(network):
            return None
        if self.protocol.backbone_rate is None:
            return None if scale == 1 else scale * rate
        return scale * self.protocol.backbone_rate * (rate / self.protocol.learning_rate)

    def run_stage(self, stage: Stage) -> None:
        number = len(self.stages)
        file = self.checkpoints and self.checkpoints / f"stage-{number}.safetensors"
        history = loop.train(stage, self.stopwatch, file, lambda share, loss: self.report(number + share, loss))
        self.histories.append(history)

    def predict(
        self, network: nn.Module, inputs: Rows | np.ndarray, pick: Callable[[Any], Tensor] | None = None
    ) -> np.ndarray:
        return loading.predict(network, inputs, self.stopwatch.device, pick)


def views_of(loss: Loss) -> int:
    if not isinstance(loss.views, Integral) or loss.views < 1:
        raise RunError(f"`views` of the {loss.name} loss must be a whole number from 1, not {loss.views!r}")
    return int(loss.views)


def _loss_rate(network: nn.Module, loss: Loss, rate: float) -> float | None:
    scale = _in_range(f"`rate_scale` of the {loss.name} loss", loss.rate_scale)
    return scale * rate if scale != 1 and loss_parameters(network, loss) else None


def _in_range(name: str, value: Any, high: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or not 0 <= float(value) <= high:
        limit = f" to {high}" if math.isfinite(high) else ""
        raise RunError(f"{name} must be a number from 0{limit}, not {value!r}")
    return float(value)
