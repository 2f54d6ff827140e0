"""Gaussian blur."""

import math

from torch import Tensor

from cbirbench import Augmentation, hookimpl, param
from cbirbench_plugins.augmentations._draws import sometimes

_SHARPEST = 0.1


class Blur(Augmentation):
    """Blurs some images, each by its own amount."""

    draws = 2
    sigma = param(2.0, "the largest standard deviation, in pixels", low=_SHARPEST, high=100)
    chance = param(0.5, "the share of images that are changed", low=0, high=1)

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        from kornia.filters import gaussian_blur2d

        sigma = _SHARPEST + (self.sigma - _SHARPEST) * draws[:, :1]
        radius = min(math.ceil(3 * self.sigma), min(images.shape[2:]) - 1)  # the edge is mirrored only once
        blurred = gaussian_blur2d(images, 2 * radius + 1, sigma.expand(-1, 2)).clamp(0, 1)
        return sometimes(self.chance, draws[:, 1], blurred, images)


@hookimpl
def register() -> list[type[Augmentation]]:
    return [Blur]
