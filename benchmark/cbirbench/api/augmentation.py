"""The Augmentation interface."""

from typing import ClassVar

from torch import Tensor, nn

from cbirbench.api.component import Component


class Augmentation(Component, nn.Module):
    """A PyTorch module that changes a batch of training images, on their device."""

    kind = "augmentation"
    draws: ClassVar[int] = 0
    """How many random numbers it is given for each image."""
    geometric: ClassVar[bool] = False
    """Whether it moves pixels. An image's mask then comes as one more channel, and so is moved alike."""

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        """From (B, channels, side, side) floats from 0 to 1 to the same. Grey images have one channel.

        `draws` is (B, self.draws), uniform from 0 to just under 1.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(images, draws)")
