"""Training a backbone through `torch.compile`. It needs a compiler and a minute, so it happens only on request."""

import os
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from cbirbench.training import cpu
from cbirbench.training.backbone import BackboneNetwork
from cbirbench.training.loading import as_input
from cbirbench.training.snapshot import Snapshot
from cbirbench.training.step import Step

SWITCH = "CBIRBENCH_COMPILE"


def compile_backbones(step: Step) -> None:
    """One pass through each backbone makes the compiler work now, off the clock. It is then undone."""
    if step.device.type != "cuda" or os.environ.get(SWITCH) != "1":
        return
    for backbone in step.modules.modules():
        if isinstance(backbone, BackboneNetwork):
            cpu.use_plain_linear(backbone)  # or each run's layers would be compiled anew
            vars(backbone)["forward"] = partial(_forward, backbone)
            untouched = Snapshot(backbone)
            pixels = as_input(step.inputs[torch.arange(step.stage.batch_size, device=step.device)])
            with torch.autocast(step.device.type, torch.bfloat16, enabled=step.stage.bf16, cache_enabled=False):
                maps = backbone.train()(pixels)
            if maps.requires_grad:
                maps.sum().backward()
            backbone.zero_grad()
            untouched.restore()


def _forward(backbone: BackboneNetwork, pixels: Tensor) -> Tensor:
    """Encoding is not compiled, since it runs once, and in batches of several sizes."""
    return (_compiled_forward() if backbone.training else BackboneNetwork.forward)(backbone, pixels)


@cache
def _compiled_forward() -> Callable[[BackboneNetwork, Tensor], Tensor]:
    """It serves every run of the process."""
    return torch.compile(BackboneNetwork.forward, dynamic=False)
