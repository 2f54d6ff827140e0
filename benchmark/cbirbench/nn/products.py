"""Large float32 products by oneDNN, which on AMD processors is twice as fast as the MKL that torch takes for them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`. It is faster than torch's own on a CPU, if the weight and the bias need no gradient."""
    fixed = [weight] if bias is None else [weight, bias]
    if not _suits_onednn(x, *fixed) or (torch.is_grad_enabled() and any(t.requires_grad for t in fixed)):
        return functional.linear(x, weight, bias)
    return _Linear.apply(x, weight, bias)


def _suits_onednn(*tensors: Tensor) -> bool:
    return (
        all(tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() for tensor in tensors)
        and tensors[0].ndim == tensors[1].ndim == 2
        and torch.backends.mkldnn.is_available()
        and not torch.is_autocast_enabled("cpu")
        and not torch.overrides.has_torch_function(tensors)  # a recording must see a linear layer as what it is
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(weight)
        if not weight.T.is_contiguous():  # oneDNN is very slow on rows with gaps between them
            weight = weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(
            x, weight, None if bias is None else bias.contiguous(), "none", [], ""
        )

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return linear(gradient, context.saved_tensors[0].T), None, None


class WideLinear(nn.Linear):
    """A linear layer that encodes faster. It trains as any other does."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if self.training else linear(input, self.weight, self.bias)
