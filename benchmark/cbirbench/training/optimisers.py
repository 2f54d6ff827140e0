"""Making a stage's optimiser, with a rate each for the head, the backbone and the loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from cbirbench.api.encoder import MakeOptimiser
from cbirbench.api.errors import RunError
from cbirbench.training.backbone import backbone_parameters

_BY_NAME: dict[str, Callable[..., Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "adamw": partial(torch.optim.AdamW, fused=True),
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


@dataclass(frozen=True)
class Rates:
    """The first rates. A part whose rate is None learns with the head, or has no weights."""

    head: float
    backbone: float | None
    loss: float | None
    weight_decay: float


def loss_parameters(network: nn.Module, loss: nn.Module) -> list[nn.Parameter]:
    """A loss may hold layers of the network, which keep the network's rate."""
    of_network = set(network.parameters())
    return [parameter for parameter in loss.parameters() if parameter not in of_network]


def make_optimiser(
    choice: str | MakeOptimiser, network: nn.Module, loss: nn.Module, rates: Rates, capturable: bool
) -> Optimizer:
    groups = _groups(network, loss, rates, always_apart=callable(choice))
    if callable(choice):
        optimiser = choice(groups)
        if not isinstance(optimiser, Optimizer):
            raise RunError(f"an optimiser must be a torch.optim.Optimizer, not {type(optimiser).__name__}")
        return optimiser
    if choice not in _BY_NAME:
        raise RunError(f"the optimiser must be a function or one of {', '.join(_BY_NAME)}, not '{choice}'")
    return _BY_NAME[choice](groups, capturable=True) if capturable else _BY_NAME[choice](groups)


def _groups(network: nn.Module, loss: nn.Module, rates: Rates, always_apart: bool) -> list[dict[str, Any]]:
    """Each group costs time at every step, so parts that learn at the head's rate join its group."""
    parts = [
        ("backbone", backbone_parameters(network), rates.backbone),
        ("loss", loss_parameters(network, loss), rates.loss),
    ]
    apart = [(name, weights, rate) for name, weights, rate in parts if always_apart or rate is not None]
    taken = {parameter for _, weights, _ in apart for parameter in weights}
    rest = [parameter for parameter in nn.ModuleList([network, loss]).parameters() if parameter not in taken]
    return [
        {
            "name": name,
            "params": weights,
            "lr": rates.head if rate is None else rate,
            "weight_decay": rates.weight_decay,
        }
        for name, weights, rate in [("head", rest, rates.head), *apart]
        if weights
    ]
