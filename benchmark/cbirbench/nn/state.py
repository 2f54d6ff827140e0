"""A module's weights as the plain arrays that an encoder's state holds."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn


def module_state(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().contiguous().numpy() for name, tensor in module.state_dict().items()}


def load_module_state(module: nn.Module, state: Mapping[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.tensor(state[name]) for name in module.state_dict()})
