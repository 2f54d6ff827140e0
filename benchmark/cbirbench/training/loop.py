"""The one training loop: Adam with cosine decay, for every method, protocol and device."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cbirbench.api.errors import RunError
from cbirbench.api.images import Rows
from cbirbench.api.loss import Batch, Loss, Outputs, Scheduled
from cbirbench.training import cpu
from cbirbench.training.checkpoints import Checkpoint, History
from cbirbench.training.feeding import Feed, as_input, augmented, epoch_batches, evaluated
from cbirbench.training.graphs import Replayed, Step
from cbirbench.training.seeding import seed_everything
from cbirbench.training.stopwatch import Stopwatch

CHECKPOINT_SECONDS = 2.0  # epochs shorter than this share a checkpoint


@dataclass(frozen=True)
class Stage:
    network: nn.Module
    loss: Loss
    inputs: Rows | np.ndarray
    labels: np.ndarray
    masks: Rows | np.ndarray | None
    learning_rate: float
    weight_decay: float
    epochs: int
    batch_size: int
    augment: str
    bf16: bool
    seed: tuple[int, ...]


class _Step:
    """One update. Nothing in it waits for the device."""

    def __init__(self, stage: Stage, device: torch.device) -> None:
        self.stage, self.device = stage, device
        self.modules = nn.ModuleDict({"network": stage.network, "loss": stage.loss})
        self.modules.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.scheduled = [module for module in self.modules.modules() if isinstance(module, Scheduled)]
        self.inputs = Feed(stage.inputs, device)
        self.masks = None if stage.masks is None else Feed(stage.masks, device)
        self.labels = torch.tensor(stage.labels, dtype=torch.long if stage.labels.ndim == 1 else None).to(device)
        self.rate = torch.zeros((), device=device)
        self.optimiser = torch.optim.Adam(
            self.modules.parameters(),
            weight_decay=stage.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )

    def set_rate(self, rate: float) -> None:
        if self.device.type == "cuda":  # a graph reads it from the tensor
            self.optimiser.param_groups[0]["lr"] = self.rate.fill_(rate)
        else:
            self.optimiser.param_groups[0]["lr"] = rate

    def __call__(self, indices: Tensor, moves: Tensor, progress: Tensor) -> Tensor:
        stage = self.stage
        for module in self.scheduled:
            module.progress.copy_(progress)
        inputs = as_input(augmented(self.inputs[indices], moves, stage.augment))
        masks = None if self.masks is None else as_input(augmented(self.masks[indices], moves, stage.augment))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=stage.bf16, cache_enabled=False):
            outputs = stage.network(inputs)
        batch = Batch(self.labels[indices], indices, progress, stage.loss.task.classes, masks)
        value = stage.loss(_in_float32(outputs), batch)
        if not isinstance(value, Tensor) or value.numel() != 1 or not value.requires_grad:
            raise RunError(f"the {stage.loss.name} loss must return one number that has a gradient")
        self.optimiser.zero_grad()
        value.backward()
        self.optimiser.step()
        return value.detach().reshape(())

    def gradient_norm(self) -> float:
        """Over all of the network's parameters, at the latest update."""
        gradients = [p.grad for p in self.stage.network.parameters() if p.grad is not None]
        norm = nn.utils.get_total_norm(gradients).item()
        if not math.isfinite(norm):
            raise RunError("the gradient became NaN or infinite, although the loss did not")
        return norm

    def embed(self) -> Outputs:
        batches = [_in_float32(out) for out in evaluated(self.stage.network, self.stage.inputs, self.device)]
        return Outputs(*(torch.cat(field) for field in zip(*(vars(b).values() for b in batches), strict=True)))


def _in_float32(outputs: Any) -> Outputs:
    if isinstance(outputs, Tensor):
        return Outputs(*[outputs.float()] * 3)
    return Outputs(outputs.features.float(), outputs.z.float(), outputs.h.float())


def train(stage: Stage, stopwatch: Stopwatch, file: Path | None, report: Callable[[float], None]) -> History:
    """Train, resuming from `file` if it exists.

    Each epoch is seeded afresh, so a resumed training ends exactly as an unbroken one does.
    """
    device = stopwatch.device
    step = _Step(stage, device)
    checkpoint = file and Checkpoint(file, step.modules, step.optimiser)
    with stopwatch.paused():
        history, seconds = checkpoint.restore() if checkpoint else (History(), 0.0)
    start, saved = stopwatch.now(), monotonic()
    stopwatch.charge(seconds)
    with ExitStack() as stack:
        if device.type == "cpu" and stage.inputs.dtype == np.uint8:
            stack.enter_context(cpu.reusing_memory())
            stack.enter_context(cpu.fast_depthwise(stage.network))
        resident = all(feed.resident is not None for feed in (step.inputs, step.masks) if feed is not None)
        update = Replayed(step, step.modules) if device.type == "cuda" and resident else step
        for epoch in range(len(history.losses), stage.epochs):
            if isinstance(update, Replayed) and type(stage.loss).start_epoch is not Loss.start_epoch:
                update.forget()
            history.losses.append(_epoch(step, update, epoch, report))
            history.gradient_norms.append(step.gradient_norm())
            if checkpoint and monotonic() - saved >= CHECKPOINT_SECONDS:
                with stopwatch.paused():
                    checkpoint.save(history, stopwatch.now() - start)
                saved = monotonic()
    step.optimiser.zero_grad()
    seed_everything(*stage.seed)
    return history


def _epoch(step: _Step, update: Step, epoch: int, report: Callable[[float], None]) -> float:
    stage = step.stage
    rng = seed_everything(*stage.seed, epoch)
    batches = epoch_batches(stage.labels, stage.batch_size, rng)
    done = (epoch + np.arange(len(batches), dtype=np.float32) / len(batches)) / stage.epochs
    plan = [torch.from_numpy(a).to(step.device) for a in (batches, rng.random((*batches.shape, 3)) < 0.5, done)]
    stage.loss.start_epoch(step.embed)
    step.modules.train()
    values = []
    for share, (indices, moves, progress) in zip(done.tolist(), zip(*plan, strict=True), strict=True):
        report(share)
        step.set_rate(stage.learning_rate * (1 + math.cos(math.pi * share)) / 2)
        values.append(update(indices, moves, progress))
    losses = torch.stack(values).cpu().numpy()
    if not np.isfinite(losses).all():
        first = int(np.isfinite(losses).argmin())
        raise RunError(
            f"the loss became {'NaN' if np.isnan(losses[first]) else 'infinite'} at step "
            f"{epoch * len(batches) + first + 1} (epoch {epoch + 1})"
        )
    return float(losses.mean())
