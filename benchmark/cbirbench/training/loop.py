"""The one training loop: an optimiser with cosine decay, for every method, protocol and device."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from cbirbench.api.errors import RunError
from cbirbench.api.loss import Loss
from cbirbench.nn.tuples import TupleLoss, draw_tuples
from cbirbench.training import cpu
from cbirbench.training.checkpoints import Checkpoint, History
from cbirbench.training.graphs import GraphStep, Update
from cbirbench.training.sampling import draw_batches
from cbirbench.training.seeding import seed_everything
from cbirbench.training.snapshot import Snapshot
from cbirbench.training.step import Stage, Step
from cbirbench.training.stopwatch import Stopwatch
from cbirbench.training.withheld import LabelsNeeded

CHECKPOINT_SECONDS = 2.0  # epochs shorter than this share a checkpoint
READING_SECONDS = 1.0  # between readings of the loss within an epoch, since each waits for the device

Report = Callable[[float, float | None], None]
"""Takes the share of the stage that is done, and the loss if it has just been read."""


@dataclass(frozen=True)
class _Finished:
    """An epoch's means."""

    loss: float
    terms: dict[str, float]
    own_batches: bool


def train(stage: Stage, stopwatch: Stopwatch, file: Path | None, report: Report) -> History:
    """Train, resuming from `file` if it exists.

    Batches drawn by class would tell the labels to a loss that claims to need none. So training begins with the
    labels withheld. If the loss asks for them, as most do at the first step, it is undone and begins again with them.

    Each epoch is seeded afresh, so a resumed training ends exactly as an unbroken one does.
    """
    step = Step(stage, stopwatch.device)
    checkpoint = Checkpoint(file, step.modules) if file else None
    with stopwatch.paused():
        if isinstance(stage.loss, TupleLoss) and step.device.type == "cpu":
            draw_tuples(torch.arange(2), 2)  # compiles its kernel
        untrained = Snapshot(step.modules)
        history = checkpoint.restore(step.optimiser) if checkpoint else History()
    if not history.uses_labels:
        start = stopwatch.now()
        with suppress(LabelsNeeded):
            return _train_from(history, step, stopwatch, checkpoint, report)
        untrained.restore()
        step.start_afresh()
        stopwatch.charge(start - stopwatch.now())  # the method is not charged for the false start
        history = History(uses_labels=True)
    del untrained  # it holds a copy of every weight
    return _train_from(history, step, stopwatch, checkpoint, report)


def _train_from(
    history: History, step: Step, stopwatch: Stopwatch, checkpoint: Checkpoint | None, report: Report
) -> History:
    stage, step.uses_labels = step.stage, history.uses_labels
    step.term_names = list(history.terms) if history.losses else None
    start, saved = stopwatch.now(), monotonic()
    stopwatch.charge(history.seconds)
    with ExitStack() as stack:
        if step.device.type == "cpu":
            stack.enter_context(cpu.reusing_memory())
        if step.device.type == "cpu" and stage.inputs.dtype == np.uint8:
            stack.enter_context(cpu.fast_depthwise(stage.network))
        if step.cpu_adam and stage.bf16:
            with stopwatch.paused():  # it may compile a kernel
                stack.enter_context(step.cpu_adam.keeping_halves(stage.network))
        update = GraphStep(step) if step.as_graph else step
        for epoch in range(len(history.losses), stage.epochs):
            if isinstance(update, GraphStep) and type(stage.loss).start_epoch is not Loss.start_epoch:
                update.forget()
            finished = _epoch(step, update, epoch, report)
            history.losses.append(finished.loss)
            for name, mean in finished.terms.items():
                history.terms.setdefault(name, []).append(mean)
            history.own_batches |= finished.own_batches
            report((epoch + 1) / stage.epochs, finished.loss)
            history.gradient_norms.append(step.gradient_norm())
            history.seconds = stopwatch.now() - start
            if checkpoint and monotonic() - saved >= CHECKPOINT_SECONDS:
                with stopwatch.paused():
                    checkpoint.save(history, step.optimiser)
                saved = monotonic()
    step.modules.zero_grad()
    seed_everything(*stage.seed)
    return history


def _epoch(step: Step, update: Update, epoch: int, report: Report) -> _Finished:
    stage = step.stage
    rng = seed_everything(*stage.seed, epoch)
    stage.loss.start_epoch(step.embed)
    labels = stage.labels if step.uses_labels else None
    batches, own_batches = draw_batches(stage.loss, labels, len(stage.labels), stage.batch_size, rng)
    batches = np.tile(batches, stage.views)  # each row is augmented on its own, so an image's copies are its views
    done = (epoch + np.arange(len(batches), dtype=np.float32) / len(batches)) / stage.epochs
    plan = [torch.from_numpy(a).to(step.device) for a in (batches, stage.augment.draw(rng, batches.shape), done)]
    step.modules.train()
    values: list[Tensor] = []
    read, read_at = 0, monotonic()
    for share, (indices, draws, progress) in zip(done.tolist(), zip(*plan, strict=True), strict=True):
        recent = None
        if values and monotonic() - read_at >= READING_SECONDS:
            recent = float(_on_host(values[read:])[0].mean())
            read, read_at = len(values), monotonic()
        report(share, recent)
        step.set_rates(share)
        values.append(update(indices, draws, progress))
    losses, *terms = _on_host(values)
    if not np.isfinite(losses).all():
        first = int(np.isfinite(losses).argmin())
        raise RunError(
            f"the loss became {'NaN' if np.isnan(losses[first]) else 'infinite'} at step "
            f"{epoch * len(batches) + first + 1} (epoch {epoch + 1})"
        )
    means = {name: float(term.mean()) for name, term in zip(step.term_names or (), terms, strict=True)}
    return _Finished(float(losses.mean()), means, own_batches)


def _on_host(values: list[Tensor]) -> np.ndarray:
    """(1 + terms, steps): the loss, then each of its named terms."""
    return torch.stack(values).cpu().numpy().reshape(len(values), -1).T
