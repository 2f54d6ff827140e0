"""Random triplets and quadruplets from inside a batch, so that each image needs one forward pass."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numba import njit
from numba.extending import overload, register_jitable
from torch import Tensor

from cbirbench.api.component import param
from cbirbench.api.loss import Batch, Loss
from cbirbench.api.task import Task


@dataclass(frozen=True)
class Tuples:
    """(B, draws) rows of the batch. Every image is the anchor of one row of draws.

    If the batch has no suitable image for a draw, the draw holds an arbitrary row and is false in `triplet`
    or `quadruplet`.
    """

    anchor: Tensor
    positive: Tensor  # another image of the anchor's class
    negative: Tensor  # an image of another class
    second_negative: Tensor  # an image of a third class
    triplet: Tensor
    quadruplet: Tensor


def draw_tuples(labels: Tensor, draws: int) -> Tuples:
    """Each member is drawn uniformly from the images that qualify for its role."""
    size = len(labels)
    ordered, order = labels.sort(stable=True)
    # In sorted order a class is one run of places, so "any other class" is a draw that jumps over the run.
    run_start = torch.searchsorted(ordered, ordered)
    run_length = torch.searchsorted(ordered, ordered, right=True) - run_start
    place = order.argsort()
    u = torch.rand(3, size, draws, device=labels.device)
    if u.is_cpu and u.dtype == torch.float32:
        drawn = _draw_one_by_one(*(t.numpy() for t in (u, place, order, run_start, run_length)))
        return Tuples(*map(torch.from_numpy, drawn))
    *places, triplet, quadruplet = _places(u[0], u[1], u[2], place[:, None], run_start, run_length)
    rows = between(order, torch.stack(places))
    anchor = torch.arange(size, device=labels.device)[:, None].expand(size, draws)
    return Tuples(anchor, rows[0], rows[1], rows[2], triplet.expand(size, draws), quadruplet)


@register_jitable
def _places(u1: Any, u2: Any, u3: Any, place: Any, run_start: Tensor, run_length: Tensor) -> tuple[Any, ...]:
    """The members' places in sorted order, and whether they make a triplet and a quadruplet.

    It takes an anchor's place and three uniform numbers: one of each under numba, or else tensors of them.
    """
    size, start, length = len(run_start), run_start[place], run_length[place]
    positive = start + _below(length - 1, u1)
    positive += positive >= place
    negative = _below(size - length, u2)
    negative = _within(size, negative + (negative >= start) * length)
    other_start, other_length = run_start[negative], run_length[negative]
    remaining = size - length - other_length
    second = _below(remaining, u3)
    second += (second >= other_start - (other_start > start) * length) * other_length
    second += (second >= start) * length
    triplet = (length > 1) & (length < size)
    return _within(size, positive), negative, _within(size, second), triplet, triplet & (remaining > 0)


def _below(count: Tensor, uniform: Tensor) -> Tensor:
    return (uniform * count).long()


def _within(size: int, place: Tensor) -> Tensor:
    return place.clamp(0, size - 1)


# Their forms for single numbers, which numba takes in their place.
overload(_below)(lambda count, uniform: lambda count, uniform: int(uniform * np.float32(count)))
overload(_within)(lambda size, place: lambda size, place: min(max(place, 0), size - 1))


@njit(nogil=True, cache=True)
def _draw_one_by_one(u: Any, place: Any, order: Any, run_start: Any, run_length: Any) -> tuple[np.ndarray, ...]:
    """The fields of `Tuples`. On a CPU, one loop is faster than sixty operations on small tensors."""
    _, size, draws = u.shape
    rows, valid = np.empty((4, size, draws), np.int64), np.empty((2, size, draws), np.bool_)
    for i in range(size):
        for j in range(draws):
            drawn = _places(u[0, i, j], u[1, i, j], u[2, i, j], place[i], run_start, run_length)
            rows[0, i, j], rows[1, i, j] = i, order[drawn[0]]
            rows[2, i, j], rows[3, i, j] = order[drawn[1]], order[drawn[2]]
            valid[0, i, j], valid[1, i, j] = drawn[3], drawn[4]
    return rows[0], rows[1], rows[2], rows[3], valid[0], valid[1]


def between(values: Tensor, first: Tensor, second: Tensor | None = None) -> Tensor:
    """`values[first, second]`, or `values[first]`, with a gradient that adds up in the same order on every run."""
    places = first if second is None else first * values.shape[1] + second
    return values.flatten().gather(0, places.flatten()).view(places.shape)


def from_anchor(values: Tensor, member: Tensor) -> Tensor:
    """`between(values, anchor, member)` in fewer operations, since row i of the draws has image i as its anchor."""
    return values.gather(1, member)


class TupleLoss(Loss):
    """A loss on random tuples. All such losses draw alike, so none gains from seeing more of them."""

    draws = param(64, "tuples drawn for each anchor", low=1, high=4096)

    def tuples(self, batch: Batch) -> Tuples:
        return draw_tuples(batch.labels, self.draws)


class QuadrupletLoss(TupleLoss):
    @classmethod
    def remarks(cls, task: Task) -> Iterable[str]:
        if task.classes == 2:
            yield "with two classes there is no second negative, so only the first hinge is kept"
