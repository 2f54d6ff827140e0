"""Colour jitter, and dropping colour. kornia is imported late, since listing plugins should not wait for it."""

import math

from torch import Tensor

from cbirbench import Augmentation, hookimpl, param
from cbirbench_plugins.augmentations._draws import around, sometimes


class Colour(Augmentation):
    """Varies brightness, contrast, saturation and hue, in that order."""

    draws = 5
    strength = param(0.4, "the most by which brightness, contrast and saturation are scaled", low=0, high=1)
    hue = param(0.1, "the largest change of hue, as a share of the colour wheel", low=0, high=0.5)
    chance = param(0.8, "the share of images that are changed", low=0, high=1)

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        from kornia import enhance

        brightness, contrast, saturation = around(1, self.strength, draws[:, :3]).unbind(1)
        changed = enhance.adjust_brightness_accumulative(images, brightness)
        changed = enhance.adjust_contrast_with_mean_subtraction(changed, contrast)
        if images.shape[1] == 3:
            changed = enhance.adjust_saturation_with_gray_subtraction(changed, saturation)
            changed = enhance.adjust_hue(changed, around(0, 2 * math.pi * self.hue, draws[:, 3]))
        return sometimes(self.chance, draws[:, 4], changed, images)


class Grey(Augmentation):
    """Takes the colour out of some images."""

    draws = 1
    chance = param(0.2, "the share of images that are changed", low=0, high=1)

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        from kornia.color import rgb_to_grayscale

        if images.shape[1] == 1:
            return images
        return sometimes(self.chance, draws[:, 0], rgb_to_grayscale(images).clamp(max=1), images)


@hookimpl
def register() -> list[type[Augmentation]]:
    return [Colour, Grey]
