"""The quicker forms of some operations against their plain forms, values and gradients alike."""

import pytest
import torch
from torch.nn import functional

from cbirbench.nn import ChannelConvolution, between, draw_tuples, from_anchor, linear, pair_likelihood


def assert_alike(found, expected, inputs):
    weights = torch.randn_like(expected)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, inputs, weights) for value in (found, expected)))


@pytest.mark.parametrize("weight_learns", [False, True])
@pytest.mark.parametrize("columns", [slice(0, 14), slice(3, 10), slice(0, 14, 2)])
def test_linear(columns, weight_learns):
    torch.manual_seed(0)
    x, weight = torch.randn(5, 14)[:, columns].requires_grad_(), torch.randn(9, 14)[:, columns]
    inputs, bias = [x, weight.requires_grad_()] if weight_learns else [x], torch.randn(18)[::2]
    assert_alike(linear(x, weight, bias), x @ weight.T + bias, inputs)


@pytest.mark.parametrize("shape", [(4, 6), (6,)])
def test_pair_likelihood(shape):
    torch.manual_seed(0)
    x, similarity = (3 * torch.randn(4, 6)).requires_grad_(), torch.rand(shape, requires_grad=True)
    assert_alike(pair_likelihood(x, similarity), functional.softplus(x) - similarity * x, [x, similarity])


@pytest.mark.parametrize("channels", [1, 16, 600])
def test_channel_convolution(channels):
    torch.manual_seed(0)
    layer, x = ChannelConvolution(channels).double(), torch.randn(3, channels).double().requires_grad_()
    assert_alike(layer(x), torch.nn.Conv1d.forward(layer, x[:, None])[:, 0], [x, layer.weight])


def test_from_anchor():
    t, values = draw_tuples(torch.tensor([0, 1, 0, 2, 1]), 7), torch.randn(5, 5, requires_grad=True)
    assert_alike(from_anchor(values, t.negative), between(values, t.anchor, t.negative), [values])


@pytest.mark.parametrize("classes", [1, 2, 3, 40])
def test_a_gpus_way_of_drawing_tuples_gives_the_cpus(classes, monkeypatch):
    labels = torch.randint(classes, (30,), generator=torch.Generator().manual_seed(0))
    torch.manual_seed(0)
    expected = vars(draw_tuples(labels, 50))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.delattr("cbirbench.nn.tuples._draw_one_by_one")
    torch.manual_seed(0)
    torch.testing.assert_close(vars(draw_tuples(labels, 50)), expected)
