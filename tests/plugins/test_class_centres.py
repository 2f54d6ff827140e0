"""How far apart MDSH keeps its centres, and HyP2 its proxies."""

import itertools
import math

import pytest
import torch

from cbirbench import Batch, Outputs, Task
from cbirbench_plugins.methods._separated_centres import guaranteed_distance, separated_centres
from cbirbench_plugins.methods.hyp2 import threshold
from cbirbench_plugins.methods.mdsh import MDSH


def distances(centres):
    return [sum(a != b for a, b in zip(x, y, strict=True)) for x, y in itertools.combinations(centres.tolist(), 2)]


def nearer_than(distance, bits):
    return sum(math.comb(bits, radius) for radius in range(distance))


@pytest.mark.parametrize("bits", [1, 2, 3, 5, 6, 8, 12, 17, 48])
def test_every_two_centres_are_at_least_the_gilbert_varshamov_distance_apart(bits):
    for classes in (n for n in (2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 65) if n <= 2**bits):
        bound = max(d for d in range(bits + 1) if (classes - 1) * nearer_than(d, bits) < 2**bits)
        centres = separated_centres(classes, bits)
        assert centres.shape == (classes, bits)
        assert min(distances(centres)) >= guaranteed_distance(classes, bits) == bound >= 1


@pytest.mark.parametrize(("classes", "bits"), [(100, 16), (100, 32), (100, 64), (196, 16), (196, 32), (555, 16)])
def test_the_losss_centres_reach_the_authors_distance_at_the_authors_sizes(classes, bits):
    theirs = min(d for d in range(bits) if classes * nearer_than(d, bits) >= 2**bits)
    centres = MDSH(Task(bits, classes, 1, 1)).class_codes
    assert centres.abs().eq(1).all() and min(distances(centres)) >= theirs


@pytest.mark.parametrize("classes", [7, 8, 100])
def test_every_bit_halves_the_classes_and_the_distance_is_a_hadamard_matrixs(classes):
    centres = separated_centres(classes, 64)
    assert set(centres.sum(0)) <= {classes // 2, (classes + 1) // 2} and min(distances(centres)) == 32


def test_mdsh_declines_more_classes_than_there_are_codes():
    assert MDSH.declines(Task(3, 8, 20, 4)) is None and "9 classes" in MDSH.declines(Task(3, 9, 20, 4))


def test_mdsh_still_learns_where_the_wrong_class_has_a_probability_that_rounds_to_1():
    loss = MDSH.configured(beta=0.0)(Task(1024, 2, 1, 1))
    h = loss.class_codes[:1].clone().requires_grad_()
    value = loss(Outputs(h, h, h), Batch(torch.tensor([1]), torch.tensor([0]), torch.tensor(0.5), 2))["centres"]
    assert value.item() == pytest.approx(2 * math.sqrt(1024))  # the two logits are 32 and -32
    assert torch.autograd.grad(value, h)[0].isfinite().all()


@pytest.mark.parametrize(
    ("bits", "classes", "distance"),
    [(16, 2, 16), (16, 20, 8), (32, 20, 16), (48, 21, 24), (48, 38, 24), (64, 4, 42), (64, 8, 36), (64, 9, 33)],
)
def test_hyp2s_threshold_is_that_of_its_authors_table(bits, classes, distance):
    assert threshold(Task(bits, classes, 1, 1)) == pytest.approx(1 - 2 * distance / bits)
