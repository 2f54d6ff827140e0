"""Gates on positions, which need the backbone's whole (B, height, width, channels) map."""

import torch
from torch import Tensor, nn

from cbirbench import View, hookimpl
from cbirbench.nn import Attention


def _across_channels(values: Tensor) -> Tensor:
    """(B, 2, height, width): the maximum and the mean."""
    return torch.stack([values.amax(3), values.mean(3)], dim=1)


def _gated_mean(values: Tensor, logits: Tensor) -> Tensor:
    """The mean over positions of values * sigmoid(logits), without making that product."""
    gate = logits.sigmoid().flatten(2)  # (B, 1, positions)
    return (gate / gate.shape[2] @ values.flatten(1, 2)).squeeze(1)


class CBAM(Attention):
    """A gate on channels, then one on positions (Woo et al., ECCV 2018)."""

    graph_safe = True
    view = View("map")

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        narrow = max(1, channels // 16)
        self.perceptron = nn.Sequential(nn.Linear(channels, narrow), nn.ReLU(), nn.Linear(narrow, channels))
        self.convolution = nn.Conv2d(2, 1, 7, padding=3, bias=False)
        self.norm = nn.BatchNorm2d(1, momentum=0.01)
        nn.init.zeros_(self.norm.weight)

    def forward(self, values: Tensor) -> Tensor:
        logits = self.perceptron(values.mean((1, 2))) + self.perceptron(values.amax((1, 2)))
        gated = values * logits.sigmoid()[:, None, None]
        return _gated_mean(gated, self.norm(self.convolution(_across_channels(gated))))


class Spatial(Attention):
    """ATH's gate on positions (Fang, Fu and Liu, 2021)."""

    graph_safe = True
    view = View("map")

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.convolution = nn.Conv2d(2, 1, 3, padding=1, bias=False)
        nn.init.xavier_normal_(self.convolution.weight)

    def forward(self, values: Tensor) -> Tensor:
        return _gated_mean(values, self.convolution(_across_channels(values)))


@hookimpl
def register() -> list:
    return [CBAM, Spatial]
