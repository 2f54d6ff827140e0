"""Random resized crops."""

import math

import torch
from torch import Tensor

from cbirbench import Augmentation, hookimpl, param
from cbirbench_plugins.augmentations._draws import around

_WIDEST = math.log(4 / 3)


class Crop(Augmentation):
    """Enlarges a random part of the image to the whole size."""

    draws = 4
    geometric = True
    area = param(0.5, "the least share of the image that is kept", low=0.01, high=1)

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        from torchvision.ops import roi_align

        count, _, height, width = images.shape
        area = self.area + (1 - self.area) * draws[:, 0]
        # Width over height, from 3/4 to 4/3, but no further from 1 than fits in the image.
        aspect = (around(0, 1, draws[:, 1]) * (-area.log()).clamp(max=_WIDEST)).exp()
        across, down = width * (area * aspect).sqrt(), height * (area / aspect).sqrt()
        left, top = (width - across) * draws[:, 2], (height - down) * draws[:, 3]
        image = torch.arange(count, dtype=images.dtype, device=images.device)
        boxes = torch.stack([image, left, top, left + across, top + down], 1)
        return roi_align(images, boxes, (height, width), sampling_ratio=1, aligned=True).clamp(0, 1)


@hookimpl
def register() -> list[type[Augmentation]]:
    return [Crop]
