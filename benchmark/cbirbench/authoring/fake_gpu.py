"""A forward pass on tensors that claim to be on a GPU and hold no values, so that no GPU is needed."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensorMode

from cbirbench.api.errors import RunError
from cbirbench.api.failures import explain
from cbirbench.api.loss import Loss, Outputs
from cbirbench.authoring.verdicts import NotChecked
from cbirbench.training.context import RunContext
from cbirbench.training.loading import as_input, as_tensor
from cbirbench.training.seeding import own_randomness
from cbirbench.training.snapshot import Snapshot
from cbirbench.training.step import Stage, in_float32

CHECK = "keeps its tensors on the GPU"
_GPU = "cuda:0"
_MIXED_DEVICES = ("Device Propagation", "same device", "different devices")  # torch's words differ by version
_ADVICE = (
    "it mixes a tensor on the CPU with those on the GPU. Make new tensors with device=outputs.z.device, or the "
    "device of any input, and keep lasting ones with register_buffer"
)


def fake(like: Tensor) -> Tensor:
    """A tensor of the same shape and type. Call it inside `on_fake_gpu`."""
    return torch.empty(like.shape, dtype=like.dtype, device=_GPU)


@contextmanager
def on_fake_gpu(module: nn.Module) -> Iterator[None]:
    """Put the module on the fake GPU for the block, and turn any error into a failed or skipped check."""
    before = Snapshot(module)
    try:
        with _silently(), own_randomness(), torch.no_grad(), FakeTensorMode(allow_non_fake_inputs=True):
            for layer in module.modules():
                tables: Any = layer._parameters, layer._buffers
                for table in tables:
                    table.update({name: fake(tensor) for name, tensor in table.items() if tensor is not None})
            yield
    except (DataDependentOutputException, DynamicOutputShapeException) as error:
        raise NotChecked(f"it reads the values of a tensor, which fake ones do not have: {explain(error)}") from None
    except Exception as error:
        if any(words in str(error) for words in _MIXED_DEVICES):
            raise RunError(f"{_ADVICE}.\n{explain(error)}") from None
        raise NotChecked(f"it does something that fake tensors cannot: {explain(error)}") from None
    finally:
        before.restore()


@contextmanager
def _silently() -> Iterator[None]:
    """torch warns that there is no GPU, and logs each error before it raises it."""
    logger = logging.getLogger(FakeTensorMode.__module__)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.disabled = was_disabled


def start_fake_epoch(loss: Loss, embed: Callable[[], Outputs]) -> None:
    """`start_epoch` usually reads tensor values, which fake tensors lack. The step can be checked without it."""
    with suppress(DataDependentOutputException, DynamicOutputShapeException):
        loss.start_epoch(embed)


class FakeGpuContext(RunContext):
    """Takes one step of each stage on the fake GPU, in place of training it."""

    def run_stage(self, stage: Stage) -> None:
        rows, modules = np.tile(np.arange(stage.batch_size), stage.views), stage.modules()
        size, inputs, labels = len(rows), as_tensor(stage.inputs[rows]), stage.label_tensor()[rows]
        masks = None if stage.masks is None else as_tensor(stage.masks[rows])

        def embed() -> Outputs:
            return in_float32(stage.network(as_input(fake(inputs).new_empty(stage.inputs.shape))))

        with on_fake_gpu(modules):
            start_fake_epoch(stage.loss, embed)
            modules.train()
            stage.loss_of(
                fake(inputs),
                None if masks is None else fake(masks),
                fake(labels),
                indices=torch.empty(size, dtype=torch.long, device=_GPU),
                draws=torch.empty(size, sum(stage.augment.counts), device=_GPU),
                progress=torch.empty((), device=_GPU),
            )
