"""The batches of an epoch: the protocol's, or those that a loss draws for itself."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from cbirbench.api.errors import RunError
from cbirbench.api.loss import Epoch, Loss
from cbirbench.training.loading import epoch_batches, shuffled_batches
from cbirbench.training.withheld import LabelsNeeded


@dataclass(frozen=True)
class _Epoch(Epoch):
    shown: np.ndarray | None

    @property
    def labels(self) -> np.ndarray:
        if self.shown is None:
            raise LabelsNeeded
        return self.shown.copy()


def has_sampler(loss: Loss) -> bool:
    return type(loss).draw_batches is not Loss.draw_batches


def draw_batches(
    loss: Loss, labels: np.ndarray | None, images: int, batch_size: int, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """(steps, batch size) rows, and whether the loss drew them. `labels` is None while they are withheld.

    A sampler that asks for withheld labels is passed over, since its batches would tell them to the loss.
    """
    if has_sampler(loss):
        with suppress(LabelsNeeded):
            epoch = _Epoch(images, -(-images // batch_size), batch_size, rng, labels)
            return _own_batches(loss, epoch), True
    if labels is None:
        return shuffled_batches(images, batch_size, rng), False
    return epoch_batches(labels, batch_size, rng), False


def _own_batches(loss: Loss, epoch: Epoch) -> np.ndarray:
    drawn, whose = loss.draw_batches(epoch), f"draw_batches of the {loss.name} loss"
    shape, count = (epoch.steps, epoch.batch_size), epoch.steps * epoch.batch_size
    budget = f"{whose} must keep to the budget, which is {shape[0]} batches of {shape[1]} rows"
    try:
        rows = np.array(list(drawn))
    except (TypeError, ValueError) as error:
        raise RunError(f"{budget}: {error}") from None
    if rows.shape not in (shape, (count,)):
        raise RunError(f"{budget}, but it gave the shape {rows.shape}")
    if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= epoch.images:
        raise RunError(f"{whose} must give rows of the training set: whole numbers from 0 to {epoch.images - 1}")
    return rows.astype(np.int64).reshape(shape)
