"""Applying a stage's augmentations to a batch."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from cbirbench.api.augmentation import Augmentation
from cbirbench.api.config import NO_AUGMENTATION
from cbirbench.api.errors import RunError
from cbirbench.training.loading import as_input

_FLOAT32_STEPS = 2**24


class Augmenter(nn.Module):
    """Several augmentations, one after another."""

    def __init__(self, name: str = NO_AUGMENTATION, augmentations: Iterable[Augmentation] = ()) -> None:
        super().__init__()
        self.name = name
        chain = list(augmentations)
        self.counts = [augmentation.draws for augmentation in chain]
        self.chain = nn.ModuleList(chain).requires_grad_(False)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """(*shape, draws) random numbers. Adding an augmentation at the end leaves those of the others as they were."""
        draws = np.concatenate([rng.random((*shape, count)) for count in (0, *self.counts)], axis=-1)
        return (np.floor(draws * _FLOAT32_STEPS) / _FLOAT32_STEPS).astype(np.float32)  # rounding could give 1

    def forward(self, inputs: Tensor, masks: Tensor | None, draws: Tensor) -> tuple[Tensor, Tensor | None]:
        """From rows as they are stored, and (B, draws) numbers, to a network's inputs and their masks."""
        inputs, masks = as_input(inputs), None if masks is None else as_input(masks)
        start = 0
        for augmentation, count in zip(self.chain, self.counts, strict=True):
            inputs, masks = _with_masks(augmentation, inputs, masks, draws[:, start : start + count])
            start += count
        return inputs, masks


def _with_masks(
    augmentation: nn.Module, images: Tensor, masks: Tensor | None, draws: Tensor
) -> tuple[Tensor, Tensor | None]:
    if masks is None or not augmentation.geometric:
        return _laid_out_like(images, _applied(augmentation, images, draws)), masks
    if masks.shape[2:] == images.shape[2:]:  # together, so that any randomness of its own is shared too
        both = _applied(augmentation, torch.cat([images, masks], 1), draws)
        moved, moved_masks = both[:, : images.shape[1]], both[:, images.shape[1] :]
    elif augmentation.draws:
        moved, moved_masks = _applied(augmentation, images, draws), _applied(augmentation, masks, draws)
    else:
        raise RunError(f"the {augmentation.name} augmentation can move masks only if they have their images' size")
    return _laid_out_like(images, moved), _laid_out_like(masks, moved_masks)


def _applied(augmentation: nn.Module, images: Tensor, draws: Tensor) -> Tensor:
    changed = augmentation(images, draws)
    if not isinstance(changed, Tensor) or changed.shape != images.shape or changed.dtype != images.dtype:
        raise RunError(f"the {augmentation.name} augmentation must return a tensor of its input's shape and type")
    return changed


def _laid_out_like(before: Tensor, after: Tensor) -> Tensor:
    """The layout in memory decides which kernels a network runs."""
    return after if after.stride() == before.stride() else torch.empty_like(before).copy_(after)
