"""A network's faster form for the CPU, which is used only if it gives what the network itself gives."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from cbirbench.training.fusing import fold_scales, fuse_in_bf16, fuse_in_float32
from cbirbench.training.recording import Unsuitable, recorded, runnable

# The largest error, as a share of the output's length. Rewriting is exact but for float32's rounding.
_REWRITING_ERROR, _ROUNDING_ERROR = 1e-3, 0.25


def has_bf16_kernels() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def rewritten(network: nn.Module, batch_size: int, size: int, precision: str) -> Callable[[Tensor], Tensor]:
    """A function of batches of exactly this shape, which several threads may call at once. Raises `Unsuitable`.

    It is recorded on some generated images and checked on others, so the outcome never depends on a dataset.
    """
    example, trial = _generated_images(2 * batch_size, size).split(batch_size)
    try:
        with torch.inference_mode():
            graph = recorded(network, example)
            expected = network(trial[:1].clone())
            fold_scales(graph)
            if precision == "float32":
                fuse_in_float32(graph)
            faster = runnable(graph)
            if not _error(faster(trial)[:1], expected) <= _REWRITING_ERROR:
                raise Unsuitable("a recording of its steps gives other features")
            if precision == "bf16":
                fuse_in_bf16(graph)
                faster = runnable(graph)
                if not _error(faster(trial)[:1], expected) <= _ROUNDING_ERROR:
                    raise Unsuitable("bf16 changes its features too much")
    except Unsuitable:
        raise
    except Exception as error:  # a fault of the network itself shows again when it runs as it is
        raise Unsuitable(f"rewriting it failed with {type(error).__name__}") from error
    return faster.forward


def _generated_images(count: int, size: int) -> Tensor:
    """(count, 3, size, size) values from 0 to 1, with coarse and fine detail."""
    generator = torch.Generator().manual_seed(0)
    grids = [torch.rand(count, 3, side, side, generator=generator) for side in (2, 8, 32)]
    images = torch.stack([functional.interpolate(grid, size, mode="bilinear") for grid in grids]).mean(dim=0)
    return images.contiguous(memory_format=torch.channels_last)


def _error(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm().clamp(min=1e-30))
