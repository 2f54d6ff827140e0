"""Reading the random numbers that an augmentation is given."""

import torch
from torch import Tensor


def around(centre: float, spread: float, draws: Tensor) -> Tensor:
    """Uniform from centre - spread to centre + spread."""
    return centre + spread * (2 * draws - 1)


def sometimes(chance: float, draw: Tensor, changed: Tensor, images: Tensor) -> Tensor:
    """Each image is the changed one with this chance."""
    return torch.where(draw[:, None, None, None] >= chance, images, changed)
