"""The CPU's quicker Adam against torch's own."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

from cbirbench.nn.products import WideLinear
from cbirbench.training.adam import CpuAdam
from cbirbench.training.devices import torch_threads


def trained(quick, bf16, decay, penalised=False):
    """The weights and gradients after eight steps. The last layer first has a gradient at the fourth."""
    torch.manual_seed(0)
    network = nn.ModuleList([WideLinear(37, 19), nn.Linear(19, 19)])
    groups = [{"params": layer.parameters(), "lr": rate} for layer, rate in zip(network, (1e-2, 3e-3), strict=True)]
    optimiser = torch.optim.Adam(groups, weight_decay=decay, fused=True)
    adam = CpuAdam(optimiser) if quick else optimiser
    with torch_threads(1), adam.keeping_halves(network) if quick and bf16 else nullcontext():
        assert not quick or len(adam.halves) == bf16
        for number in range(8):
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16, cache_enabled=False):
                hidden = network[0](torch.randn(5, 37)).float()
            loss = (network[1](hidden) if number >= 3 else hidden).square().sum()
            adam.zero_grad()
            (loss + network[0].weight.abs().sum() if penalised else loss).backward()
            adam.step()
            optimiser.param_groups[0]["lr"] *= 0.9
        if quick:
            adam.show_gradients()
    assert "forward" not in vars(network[0])
    return [(parameter.detach(), parameter.grad) for parameter in network.parameters()]


@pytest.mark.parametrize("decay", [0, 0.5])
def test_float32_steps_are_exactly_torchs(decay):
    torch.testing.assert_close(trained(True, False, decay), trained(False, False, decay), rtol=0, atol=0)


@pytest.mark.parametrize(("decay", "penalised"), [(0, False), (0.5, False), (0, True)])
def test_a_kept_bf16_weight_trains_as_autocast_does(decay, penalised):
    torch.testing.assert_close(trained(True, True, decay, penalised), trained(False, True, decay, penalised))
