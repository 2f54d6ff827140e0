"""No augmentation, flips, and right-angle turns.

Runs' keys hold no hash of this file, so a change to what it computes needs a new CORE_VERSION.
"""

from torch import Tensor

from cbirbench import Augmentation, hookimpl
from cbirbench_plugins.augmentations._draws import sometimes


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
        return sometimes(0.5, draws[:, 0], images.flip(3), images)


class FlipTurn(Flip):
    """One of the eight flips and right-angle turns, for images that have no upright."""

    name = "flip-turn"
    graph_safe = True
    in_core_version = True

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        images = super().forward(images, draws)
        images = sometimes(0.5, draws[:, 1], images.flip(2), images)
        return sometimes(0.5, draws[:, 2], images.transpose(2, 3), images)


@hookimpl
def register() -> list[type[Augmentation]]:
    return [Unchanged, Flip, FlipTurn]
