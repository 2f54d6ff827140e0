"""Getting rows of inputs to a network: batches and evaluation."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cbirbench.api.images import Rows
from cbirbench.nn.portable import laid_out, memory_format
from cbirbench.training.devices import exact_float32

_RESIDENT_BYTES = 1 << 30
_VALUES_IN_A_BLOCK = 1 << 24  # copied to the device at once
_VALUES_IN_A_CPU_BATCH = 1 << 20  # small batches of images stay in the CPU's cache
_VALUES_IN_A_GPU_BATCH = 1 << 24


class Loader:
    """Rows held on the device if they fit there, and otherwise read from disk for each batch."""

    def __init__(self, rows: Rows | np.ndarray, device: torch.device) -> None:
        self.rows, self.device = rows, device
        room = torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else _RESIDENT_BYTES
        self.resident: Tensor | None = None
        if np.prod(rows.shape, dtype=np.int64) * rows.dtype.itemsize <= room:
            self.resident = _copied_in_blocks(rows, device)

    def __getitem__(self, indices: Tensor) -> Tensor:
        if self.resident is not None:
            return self.resident.index_select(0, indices)
        return as_tensor(self.rows[indices.cpu().numpy()]).to(self.device)

    def on_host(self) -> Rows | np.ndarray:
        """The rows, from memory if they are held there."""
        if self.resident is None or self.device.type != "cpu":
            return self.rows
        held = self.resident.numpy()
        held.flags.writeable = False  # so `as_tensor` copies it, and a network cannot change it
        return held


def _copied_in_blocks(rows: Rows | np.ndarray, device: torch.device) -> Tensor:
    """The host never holds more than a block, since a GPU may have more memory than it."""
    first = as_tensor(rows[:1])
    if device.type == "cpu":  # NumPy asks for huge pages, which are filled twice as fast
        whole = torch.from_numpy(np.empty(rows.shape, first.numpy().dtype))
    else:
        whole = torch.empty(rows.shape, dtype=first.dtype, device=device)
    for block in _blocks(rows, _VALUES_IN_A_BLOCK):
        whole[block] = as_tensor(rows[block])
    return whole


def _blocks(rows: Rows | np.ndarray, values: int) -> Iterator[slice]:
    step = max(1, values // int(np.prod(rows.shape[1:])))
    return (slice(start, start + step) for start in range(0, len(rows), step))


def as_tensor(array: np.ndarray) -> Tensor:
    dtype = np.float32 if array.dtype.kind == "f" else array.dtype
    return torch.from_numpy(np.require(array, dtype, ["C", "W"]))


def as_input(batch: Tensor) -> Tensor:
    """`uint8` images become (B, channels, height, width) floats from 0 to 1. Features pass through."""
    return laid_out(batch.permute(0, 3, 1, 2)).float().div_(255) if batch.dtype == torch.uint8 else batch


def epoch_batches(labels: np.ndarray, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    """(steps, batch size) rows that cover every image, with the last batch filled up from the first.

    Images come in pairs of one class, so a batch holds positive pairs however many classes there are.
    """
    count = len(labels)
    if labels.ndim == 2:  # an image is paired by one of its labels, drawn at random
        labels = (labels * rng.integers(1, 256, labels.shape, np.uint8)).argmax(axis=1)
    order = rng.permutation(count)
    order = order[np.argsort(labels[order], kind="stable")]
    classes = labels[order]
    place_in_class = np.arange(count) - np.searchsorted(classes, classes)
    pair = np.cumsum(place_in_class % 2 == 0) - 1
    order = order[np.argsort(rng.permutation(pair[-1] + 1)[pair], kind="stable")]
    return _in_batches(order, batch_size)


def shuffled_batches(count: int, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    """As `epoch_batches`, but drawn without the labels."""
    return _in_batches(rng.permutation(count), batch_size)


def _in_batches(order: np.ndarray, batch_size: int) -> np.ndarray:
    size = min(batch_size, len(order))
    return np.resize(order, (-(-len(order) // size), size))


def move_to(network: nn.Module, device: torch.device) -> nn.Module:
    return network.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]


def evaluated(network: nn.Module, inputs: Rows | np.ndarray, device: torch.device) -> Iterator[Any]:
    """The network's output for each batch in turn, in evaluation mode and float32."""
    move_to(network, device).eval()
    for block in _blocks(inputs, _VALUES_IN_A_CPU_BATCH if device.type == "cpu" else _VALUES_IN_A_GPU_BATCH):
        with torch.no_grad(), exact_float32():
            output = network(as_input(as_tensor(inputs[block]).to(device)))
        yield output


def predict(
    network: nn.Module, inputs: Rows | np.ndarray, device: torch.device, pick: Callable[[Any], Tensor] | None
) -> np.ndarray:
    outputs = evaluated(network, inputs, device)
    return np.concatenate([(pick(output) if pick else output).detach().cpu().numpy() for output in outputs])
