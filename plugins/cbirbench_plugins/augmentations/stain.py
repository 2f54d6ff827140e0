"""Stain jitter for tissue, which scales and shifts the amounts of haematoxylin, eosin and DAB.

Tellez et al., "Quantifying the effects of data augmentation and stain color normalization in convolutional neural
networks for computational pathology", Medical Image Analysis, 2019. The constants are those of HED-light in their
group's code, DIAGNijmegen/pathology-he-auto-augment.
"""

import torch
from torch import Tensor

from cbirbench import Augmentation, hookimpl, param
from cbirbench_plugins.augmentations._draws import around

# A row for each stain: its optical density in red, green and blue (Ruifrok and Johnston, 2001).
_STAINS = [[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]]
_OFFSET = 2  # added before the logarithm. It sets the scale of a density, and so what a strength means
_DARKEST, _BRIGHTEST = 0.15, 0.85  # an image whose mean is outside these is nearly blank, and is left as it is


class Stain(Augmentation):
    """Varies the stains of H&E tissue, as laboratories do (HED jitter)."""

    draws = 6
    strength = param(0.05, "the most by which a stain is scaled, and shifted", low=0, high=1)
    stains: Tensor
    separation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("stains", torch.tensor(_STAINS))
        self.register_buffer("separation", torch.linalg.inv(self.stains))

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        if images.shape[1] == 1:
            return images
        scale = around(1, self.strength, draws[:, None, None, :3])  # (B, 1, 1, stains)
        shift = around(0, self.strength, draws[:, None, None, 3:])
        amounts = -(images.permute(0, 2, 3, 1) + _OFFSET).log() @ self.separation  # (B, side, side, stains)
        jittered = (-(scale * amounts + shift) @ self.stains).exp() - _OFFSET
        mean = images.mean((1, 2, 3), keepdim=True)
        is_blank = (mean < _DARKEST) | (mean > _BRIGHTEST)
        return torch.where(is_blank, images, jittered.clamp(0, 1).permute(0, 3, 1, 2))


@hookimpl
def register() -> list[type[Augmentation]]:
    return [Stain]
