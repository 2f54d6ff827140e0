"""A bf16 copy of a layer's weight that Adam keeps up to date, so that no step casts the weight or its gradient."""

import math
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn


class HalfWeight:
    """The layer computes what it would under autocast. The gradient gathers in `values.grad`, not in the weight's."""

    def __init__(self, layer: nn.Linear) -> None:
        self.layer = layer
        self.values = torch.empty_like(layer.weight, dtype=torch.bfloat16, requires_grad=True)
        self.is_current = False
        self.arrays: list[np.ndarray] | None = None  # what the kernel updates
        nothing, no_bits = np.empty(0, np.float32), np.empty(0, np.uint16)
        _adam(nothing, nothing, nothing, no_bits, no_bits, np.ones(8, np.float32))  # compiles it

    @staticmethod
    def suits(layer: nn.Linear) -> bool:
        """The kernel has one thread, so torch's own passes are faster where there are more."""
        weight = layer.weight
        is_plain = isinstance(weight, nn.Parameter) and weight.dtype == torch.float32 and weight.is_contiguous()
        return is_plain and weight.requires_grad and torch.get_num_threads() == 1

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return type(self.layer).forward(self.layer, x)
        if not self.is_current:
            self.values.detach().copy_(self.layer.weight.detach())
            self.is_current = True
        return nn.functional.linear(x, self.values, self.layer.bias)

    def hand_back(self) -> None:
        """Move the gradient to the weight, which anything may then change."""
        weight, gradient = self.layer.weight, self.values.grad
        if gradient is not None:
            weight.grad = gradient.float() if weight.grad is None else weight.grad + gradient
        self.values.grad, self.is_current, self.arrays = None, False, None

    def step(self, group: dict[str, Any], state: dict[str, Tensor]) -> None:
        """One step of Adam, with the settings and the state of torch's."""
        if self.values.grad is None:
            return
        count, (beta1, beta2) = state["step"].add_(1).item(), group["betas"]
        rate, scale = group["lr"] / (1 - beta1**count), 1 / math.sqrt(1 - beta2**count)
        numbers = [rate, 1 - beta1, beta2, 1 - beta2, scale, group["eps"], group["weight_decay"]]
        if self.arrays is None:
            floats = self.layer.weight.detach(), state["exp_avg"], state["exp_avg_sq"]
            self.arrays = [*(tensor.numpy().ravel() for tensor in floats), _bits(self.values.detach())]
        weight, mean, square, half = self.arrays
        _adam(weight, mean, square, _bits(self.values.grad), half, np.array(numbers, np.float32))


def _bits(half: Tensor) -> np.ndarray:
    return half.view(torch.uint16).numpy().ravel()


@njit(nogil=True, cache=True, error_model="numpy")
def _adam(
    weight: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    gradient: np.ndarray,
    half: np.ndarray,
    numbers: np.ndarray,
) -> None:
    """`gradient` and `half` hold the bits of bf16 numbers, which are the upper 16 of a float32's."""
    rate, new_mean, old_square, new_square = numbers[0], numbers[1], numbers[2], numbers[3]
    scale, epsilon, decay = numbers[4], numbers[5], numbers[6]
    for i in range(len(weight)):
        g = np.uint32(gradient[i] << 16).view(np.float32) + decay * weight[i]
        m = mean[i] + new_mean * (g - mean[i])
        v = old_square * square[i] + new_square * g * g
        w = weight[i] - rate * m / (np.sqrt(v) * scale + epsilon)
        weight[i], mean[i], square[i] = w, m, v
        bits = np.float32(w).view(np.uint32)
        half[i] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # to the nearest, and to the even one of two
