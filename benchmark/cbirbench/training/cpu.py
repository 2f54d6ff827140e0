"""Optimisations that make training and encoding on pixels about twice as fast on a CPU."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Have glibc keep freed activations for the next step, rather than fault their pages in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    libc.mallopt(_M_TOP_PAD, 64 << 20)  # or other threads would give back each heap of this size once it is empty
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.mallopt(_M_TOP_PAD, 128 << 10)
        libc.malloc_trim(0)


class _StridedDepthwise(torch.autograd.Function):
    """oneDNN has no fast bf16 kernel for this convolution's input gradient, so that one runs in float32."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, layer: nn.Conv2d) -> Tensor:
        context.save_for_backward(x, weight)
        context.geometry = layer.stride, layer.padding, layer.dilation, False, [0, 0], layer.groups
        return torch.convolution(x, weight.to(x.dtype), None, *context.geometry)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = context.saved_tensors
        backward = torch.ops.aten.convolution_backward
        shape_only = torch.empty_like(x, dtype=torch.float32)
        to_input = backward(gradient.float(), shape_only, weight, None, *context.geometry, [True, False, False])
        to_weight = backward(gradient, x, weight.to(x.dtype), None, *context.geometry, [False, True, False])
        return to_input[0].to(x.dtype), to_weight[1].float(), None


def _depthwise_forward(layer: nn.Conv2d, x: Tensor) -> Tensor:
    if x.dtype != torch.bfloat16:
        return nn.Conv2d.forward(layer, x)
    output = _StridedDepthwise.apply(x, layer.weight, layer)
    return output if layer.bias is None else output + layer.bias.to(x.dtype)[:, None, None]


@contextmanager
def fast_depthwise(network: nn.Module) -> Iterator[None]:
    layers = [
        layer
        for layer in network.modules()
        if type(layer) is nn.Conv2d
        and layer.groups == layer.in_channels > 1
        and max(layer.stride) > 1
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
    ]
    for layer in layers:
        vars(layer)["forward"] = partial(_depthwise_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _is_recorded(x: Tensor) -> bool:
    """A recording must see a linear layer as what it is."""
    return torch.overrides.has_torch_function((x,))


def _linear_forward(layer: nn.Linear, x: Tensor) -> Tensor:
    if x.ndim < 3 or not x.is_cpu or x.dtype != torch.float32 or torch.is_grad_enabled() or _is_recorded(x):
        return nn.Linear.forward(layer, x)
    column = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    output = torch.mkldnn_convolution(column, layer.weight[:, :, None, None], layer.bias, (0, 0), (1, 1), (1, 1), 1)
    return output.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def use_fast_linear(network: nn.Module) -> None:
    """Encode tokens with oneDNN's 1 x 1 convolution, since MKL's float32 product is slow on AMD processors."""
    for layer in network.modules():
        if type(layer) is nn.Linear and torch.backends.mkldnn.is_available():
            vars(layer)["forward"] = partial(_linear_forward, layer)
