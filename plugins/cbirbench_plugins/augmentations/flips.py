"""No augmentation, flips, and right-angle turns.

Runs' keys hold no hash of this file, so a change to what it computes needs a new CORE_VERSION.
"""

import torch
from torch import Tensor

from cbirbench import Augmentation, hookimpl


class Unchanged(Augmentation):
    """Leaves the images as they are."""

    name = "none"
    graph_safe = True
    in_core_version = True

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        return images


class Flip(Augmentation):
    """Mirrors half of the images, left to right."""

    draws = 3  # it reads only the first, and so mirrors the same images as flip-turn
    geometric = True
    graph_safe = True
    in_core_version = True

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        return _for_half(draws[:, 0], images.flip(3), images)


class FlipTurn(Flip):
    """One of the eight flips and right-angle turns, for images that have no upright."""

    name = "flip-turn"
    graph_safe = True
    in_core_version = True

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        images = super().forward(images, draws)
        images = _for_half(draws[:, 1], images.flip(2), images)
        return _for_half(draws[:, 2], images.transpose(2, 3), images)


def _for_half(draw: Tensor, changed: Tensor, images: Tensor) -> Tensor:
    return torch.where(draw[:, None, None, None] >= 0.5, images, changed)


@hookimpl
def register() -> list[type[Augmentation]]:
    return [Unchanged, Flip, FlipTurn]
