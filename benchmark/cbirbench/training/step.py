"""One stage of training, and one update of it."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cbirbench.api.encoder import MakeOptimiser
from cbirbench.api.errors import RunError
from cbirbench.api.images import Rows
from cbirbench.api.loss import Batch, Loss, Outputs, Scheduled
from cbirbench.training import graphs
from cbirbench.training.adam import CpuAdam
from cbirbench.training.augmenting import Augmenter
from cbirbench.training.loading import Loader, evaluated, move_to
from cbirbench.training.optimisers import Rates, make_optimiser
from cbirbench.training.terms import total_and_terms
from cbirbench.training.withheld import withheld


@dataclass(frozen=True)
class Stage:
    network: nn.Module
    loss: Loss
    inputs: Rows | np.ndarray
    labels: np.ndarray
    masks: Rows | np.ndarray | None
    rates: Rates
    warmup: float
    optimiser: str | MakeOptimiser
    epochs: int
    batch_size: int  # in images, each of which gives a row for each view
    views: int
    augment: Augmenter
    bf16: bool
    seed: tuple[int, ...]

    def modules(self) -> nn.Module:
        return nn.ModuleDict({"network": self.network, "loss": self.loss, "augment": self.augment})

    def label_tensor(self) -> Tensor:
        return torch.tensor(self.labels, dtype=torch.long if self.labels.ndim == 1 else None)

    def loss_of(
        self, inputs: Tensor, masks: Tensor | None, labels: Tensor, indices: Tensor, draws: Tensor, progress: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The forward pass, from a batch of rows as they are stored, to the loss and any named terms."""
        inputs, masks = self.augment(inputs, masks, draws)
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            outputs = self.network(inputs)
        batch = Batch(labels, indices, progress, self.loss.task.classes, masks, self.views)
        return total_and_terms(self.loss(in_float32(outputs), batch), self.loss)


class Step:
    """One update. Nothing in it waits for the device."""

    def __init__(self, stage: Stage, device: torch.device) -> None:
        self.stage, self.device = stage, device
        self.modules = move_to(stage.modules(), device)
        self.scheduled = [module for module in self.modules.modules() if isinstance(module, Scheduled)]
        self.inputs = Loader(stage.inputs, device)
        self.masks = None if stage.masks is None else Loader(stage.masks, device)
        self.labels = stage.label_tensor().to(device)
        self.uses_labels = False
        resident = all(feed.resident is not None for feed in (self.inputs, self.masks) if feed is not None)
        self.as_graph = resident and stage.optimiser == "adam" and graphs.may_replay(self.modules, device)
        self.start_afresh()

    def start_afresh(self) -> None:
        """With a new optimiser, and no memory of what the loss has returned."""
        stage, device = self.stage, self.device
        self.term_names: list[str] | None = None
        self.optimiser = make_optimiser(stage.optimiser, stage.network, stage.loss, stage.rates, self.as_graph)
        groups = self.optimiser.param_groups
        self.first_rates = [float(group["lr"]) for group in groups]
        self.graph_rates = [torch.zeros((), device=device) for _ in groups]
        self.cpu_adam = CpuAdam(self.optimiser) if device.type == "cpu" and stage.optimiser == "adam" else None

    def set_rates(self, progress: float) -> None:
        """Cosine decay, after any warm-up. A graph can see a change of rate only through a tensor."""
        warmup = self.stage.warmup
        for group, first, tensor in zip(self.optimiser.param_groups, self.first_rates, self.graph_rates, strict=True):
            rate = first * (1 + math.cos(math.pi * progress)) / 2
            if progress < warmup:
                rate *= progress / warmup
            group["lr"] = tensor.fill_(rate) if self.as_graph else rate

    def __call__(self, indices: Tensor, draws: Tensor, progress: Tensor) -> Tensor:
        """Gives the loss as a scalar or, if it has named terms, a vector of the loss and then each of those."""
        for module in self.scheduled:
            module.progress.copy_(progress)
        masks, labels = None if self.masks is None else self.masks[indices], self.labels[indices]
        with nullcontext(labels) if self.uses_labels else withheld(labels) as shown:
            value, terms = self.stage.loss_of(self.inputs[indices], masks, shown, indices, draws, progress)
        if not value.requires_grad:
            raise RunError(f"the {self.stage.loss.name} loss must return one number that has a gradient")
        names = self._same_names(terms)
        optimiser = self.cpu_adam or self.optimiser
        (self.modules if callable(self.stage.optimiser) else optimiser).zero_grad()  # its own may leave weights out
        value.backward()
        optimiser.step()
        if not names:
            return value.detach()
        return torch.stack([term.detach().to(value) for term in (value, *(terms[name] for name in names))])

    def _same_names(self, terms: dict[str, Tensor]) -> list[str]:
        if self.term_names is None:
            self.term_names = list(terms)
        if terms.keys() != set(self.term_names):
            raise RunError(
                f"the {self.stage.loss.name} loss gave the terms {list(terms)} after {self.term_names}. Give the "
                "same ones at every step, and multiply one by 0 where it does not apply"
            )
        return self.term_names

    def gradient_norm(self) -> float:
        """Over all of the network's parameters, at the latest update."""
        if self.cpu_adam:
            self.cpu_adam.show_gradients()
        gradients = [p.grad for p in self.stage.network.parameters() if p.grad is not None]
        norm = nn.utils.get_total_norm(gradients).item()
        if not math.isfinite(norm):
            raise RunError("the gradient became NaN or infinite, although the loss did not")
        return norm

    def embed(self) -> Outputs:
        rows = self.inputs.on_host()
        batches = [in_float32(out) for out in evaluated(self.stage.network, rows, self.device)]
        return Outputs(*(torch.cat(field) for field in zip(*(vars(b).values() for b in batches), strict=True)))


def in_float32(outputs: Any) -> Outputs:
    if isinstance(outputs, Tensor):
        return Outputs(*[outputs.float()] * 3)
    return Outputs(outputs.features.float(), outputs.z.float(), outputs.h.float())
