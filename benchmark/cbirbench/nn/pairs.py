"""Maths on every pair of a batch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def squared_distances(x: Tensor) -> Tensor:
    """(B, B) squared Euclidean distances between rows."""
    inner = x @ x.T
    norms = inner.diagonal()
    return (norms[:, None] + norms).sub(inner, alpha=2).clamp(min=0)


def cosines(x: Tensor, y: Tensor | None = None) -> Tensor:
    """Cosines between the rows of `x` and those of `y`, or of `x` itself."""
    x = functional.normalize(x, dim=1, eps=1e-8)
    return x @ (x if y is None else functional.normalize(y, dim=1, eps=1e-8)).T


def off_diagonal(matrix: Tensor) -> Tensor:
    """A mask of a square matrix's pairs of two different images."""
    return ~torch.eye(len(matrix), dtype=torch.bool, device=matrix.device)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean where the mask is true. If the mask is all false, it is a 0 that still has a gradient."""
    weights = mask.to(torch.promote_types(values.dtype, torch.float32)).expand_as(values)
    return (values * weights).sum() / weights.sum().clamp_(min=1)


class _PairLikelihood(torch.autograd.Function):
    """One sigmoid gives both the value and the gradient. torch's own softplus is four times slower on a CPU."""

    @staticmethod
    def forward(context: Any, x: Tensor, similarity: Tensor) -> Tensor:
        chance = x.sigmoid()
        likelier = 1 - chance
        torch.maximum(likelier, chance, out=likelier)
        context.save_for_backward(chance.sub_(similarity), x if similarity.requires_grad else None)
        return x.relu().sub_(_log_in_place(likelier)).addcmul_(similarity, x, value=-1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        slope, x = context.saved_tensors
        return gradient * slope, None if x is None else -gradient * x


def _log_in_place(x: Tensor) -> Tensor:
    if not x.is_cpu or x.dtype != torch.float32:
        return x.log_()
    np.log(x.numpy(), out=x.numpy())  # three times as fast as torch's on AMD processors
    return x


def pair_likelihood(logits: Tensor, similarity: Tensor) -> Tensor:
    """log(1 + e^x) - s x for each pair: the negative log-likelihood of its similarity. It cannot overflow."""
    similarity = torch.as_tensor(similarity, dtype=logits.dtype, device=logits.device)
    return _PairLikelihood.apply(*torch.broadcast_tensors(logits, similarity))
