"""A rewritten network gives what the network gives, or is left as it is."""

import numpy as np
import pytest
import timm
import torch
from torch import nn

from cbirbench import View
from cbirbench.training.devices import torch_threads
from cbirbench.training.extraction import Extractor
from cbirbench.training.rewriting import has_bf16_kernels

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")

CPU = torch.device("cpu")
PIXELS = np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8)


class Network(nn.Module):
    """Two convolutions, which stay in float32, and then whatever `rest` does with the other layers."""

    def __init__(self, rest):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 8, 3, 2))
        self.a, self.b, self.linear = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1, bias=False), nn.Linear(8, 8)
        self.norm, self.rest, self.calls = nn.BatchNorm2d(8), rest, 0
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        for values in (self.norm.weight, self.norm.bias, self.norm.running_mean, self.norm.running_var):
            nn.init.uniform_(values, 0.2, 2)

    def forward(self, pixels):
        return self.rest(self, self.stem(pixels * 20 - 10))


def used_twice(net, x):
    y = net.a(x)
    return net.norm(y).relu() + y


def in_place(net, x):
    x = net.a(x)
    y = net.norm(net.b(x))
    y += x
    return y.relu_()


def attends(net, x):
    tokens = x.flatten(2).mT
    return net.attention(tokens, tokens, tokens, need_weights=False)[0].mT.reshape(x.shape)


def attention_with(**options):
    return lambda net, x: nn.functional.scaled_dot_product_attention(net.a(x), net.b(x), x, **options)


def through_a_view(net, x):
    x[:, :4].zero_()
    return x


def counts_calls(net, x):
    net.calls += 1
    return x * min(net.calls, 2)


def fills_a_tensor(net, x):
    return torch.zeros(x.shape).copy_(x)


SUITABLE = {
    "a map that is used twice": used_twice,
    "operators in place": in_place,
    "a map added to itself": lambda net, x: (y := net.a(x)) + y,
    "a weighted sum": lambda net, x: torch.add(net.a(x), net.b(x), alpha=3),
    "a sum that broadcasts": lambda net, x: net.b(x.mean((2, 3), keepdim=True)) + net.a(x),
    "batch norm after the activation": lambda net, x: net.norm(nn.functional.hardtanh(net.a(x), -0.5, 0.25)),
    "a scale by channel": lambda net, x: (net.linear(x.permute(0, 2, 3, 1)) * net.norm.bias).permute(0, 3, 1, 2),
    "a scale by column": lambda net, x: net.a(x) * net.norm.bias[:7],
    "an operator with no bf16 kernel": lambda net, x: torch.fft.fft2(net.a(x)).abs(),
    "torch's own attention layer": attends,
    "attention with its own scale": attention_with(scale=0.05),
    "causal attention": attention_with(is_causal=True),
}
UNSUITABLE = {
    "depend on the image": lambda net, x: x if x.mean() > 100 else -x,
    "outside torch": lambda net, x: torch.from_numpy(np.tanh(x.numpy())),
    "through a view": through_a_view,
    "works in place": fills_a_tensor,
    "a recording of its steps gives other features": counts_calls,
    "bf16 changes its features too much": lambda net, x: (net.a(x) * 1000).sin(),
}


@pytest.fixture(params=["float32", "bf16"])
def precision(request):
    if request.param == "bf16" and not has_bf16_kernels():
        pytest.skip("this processor has no bf16 kernels")
    return request.param


def maps_and_reference(network, precision):
    extractor = Extractor(network, 32, CPU, precision)
    found = np.concatenate(list(extractor.batches(PIXELS, View("map"))))
    with torch.no_grad():
        expected = network(torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255).permute(0, 2, 3, 1).numpy()
    return extractor, np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("case", SUITABLE)
def test_a_rewritten_network_differs_only_by_rounding(case, precision):
    extractor, error = maps_and_reference(Network(SUITABLE[case]), precision)
    assert extractor.rewritten and (1e-5 < error < 0.01 if precision == "bf16" else error < 1e-5)


@pytest.mark.parametrize("reason", UNSUITABLE)
def test_a_network_that_cannot_be_rewritten_runs_in_float32_and_says_why(reason, precision, capsys):
    if precision == "float32" and "bf16" in reason:
        pytest.skip("only bf16 rounds so much")
    extractor, error = maps_and_reference(Network(UNSUITABLE[reason]), precision)
    assert extractor.rewritten is None and error < 1e-3
    assert reason in " ".join(capsys.readouterr().err.split())


def timm_network(name):
    torch.manual_seed(0)
    model = timm.create_model(name, features_only=True, **({"img_size": 32} if "vit" in name else {}))
    network = Network(None)
    network.model, network.forward = model, lambda pixels: model(pixels)[-1]
    return network


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit"])
def test_an_images_features_depend_on_neither_its_batch_nor_the_threads(name, precision):
    extractor, error = maps_and_reference(timm_network(name), precision)
    assert extractor.rewritten and error < (0.03 if precision == "bf16" else 1e-5)

    def features(pixels, threads):
        with torch_threads(threads):
            found = np.concatenate(list(extractor.batches(pixels, View())))
            assert torch.get_num_threads() == threads
        return found

    together = features(PIXELS, 1)
    assert np.array_equal(features(PIXELS[::-1], 2)[::-1], together)
    assert np.array_equal(features(PIXELS[7:8], 2), together[7:8])
