"""The state of a stage at the end of an epoch, so that an interrupted training goes on from there."""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.optim import Optimizer

from cbirbench.api.errors import RunError
from cbirbench.io.console import log
from cbirbench.io.files import replacing


@dataclass
class History:
    """How far a stage has come."""

    losses: list[float] = field(default_factory=list)  # the mean of each finished epoch
    gradient_norms: list[float] = field(default_factory=list)  # at the last step of each
    seconds: float = 0.0
    uses_labels: bool = False  # whether the loss has read the labels
    terms: dict[str, list[float]] = field(default_factory=dict)  # as `losses`, for each term that the loss names
    own_batches: bool = False  # whether the loss has drawn them


@dataclass(frozen=True)
class Checkpoint:
    file: Path
    modules: nn.Module

    def save(self, history: History, optimiser: Optimizer) -> None:
        tensors = {f"module/{name}": tensor for name, tensor in self.modules.state_dict().items()}
        saved, plain_state = optimiser.state_dict(), {}
        for number, state in saved["state"].items():
            tensors |= {f"optimiser/{number}/{name}": v for name, v in state.items() if isinstance(v, Tensor)}
            plain_state[number] = {name: v for name, v in state.items() if not isinstance(v, Tensor)}
        rest = {"optimiser": saved | {"state": plain_state}, "terms": history.terms, "own_batches": history.own_batches}
        tensors["rest"] = _packed(rest)
        tensors["history"] = torch.tensor([history.seconds, *history.losses], dtype=torch.float64)
        tensors["gradient_norms"] = torch.tensor(history.gradient_norms, dtype=torch.float64)
        tensors["uses_labels"] = torch.tensor(history.uses_labels)
        copies = {name: t.cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
        with replacing(self.file) as draft:
            draft.write_bytes(save(copies | {"checksum": _checksum(copies)}))

    def restore(self, optimiser: Optimizer) -> History:
        """Load the modules and the optimiser. Without an intact file they stay as they are, with an empty history."""
        if not self.file.exists():
            return History()
        tensors = _intact_tensors(self.file)
        if tensors is None:
            log(f"The checkpoint {self.file} is damaged, so this training starts again")
            self.file.unlink()
            return History()
        self.modules.load_state_dict({name: tensors[f"module/{name}"] for name in self.modules.state_dict()})
        rest = _unpacked(tensors["rest"]) if "rest" in tensors else {}  # earlier releases wrote none
        _restore_optimiser(optimiser, rest.get("optimiser") or optimiser.state_dict(), tensors)
        seconds, *losses = tensors["history"].tolist()
        norms, uses_labels = tensors["gradient_norms"].tolist(), bool(tensors["uses_labels"])
        return History(losses, norms, seconds, uses_labels, rest.get("terms", {}), rest.get("own_batches", False))


def _restore_optimiser(optimiser: Optimizer, saved: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    for key, tensor in tensors.items():
        if key.startswith("optimiser/"):
            _, number, name = key.split("/", 2)
            parameter = parameters[int(number)]
            if tensor.ndim and tensor.shape == parameter.shape:  # fused Adam needs it laid out as the parameter is
                tensor = torch.empty_like(parameter, dtype=tensor.dtype).copy_(tensor)
            saved["state"].setdefault(int(number), {})[name] = tensor
    with torch.optim.preserve_state_dtype_on_load():
        optimiser.load_state_dict(saved)


def _packed(values: dict[str, Any]) -> Tensor:
    """Numbers, texts, tensors and containers of them, as bytes that are read back without running code."""
    try:
        torch.save(values, buffer := io.BytesIO())
        packed = torch.frombuffer(bytearray(buffer.getbuffer()), dtype=torch.uint8)
        _unpacked(packed)
    except (pickle.PickleError, TypeError, AttributeError):
        raise RunError(
            "the optimiser cannot be checkpointed. Its state_dict may hold only tensors, Python's own numbers, "
            "texts, and lists, tuples and dicts of those"
        ) from None
    return packed


def _unpacked(packed: Tensor) -> dict[str, Any]:
    return torch.load(io.BytesIO(packed.numpy().tobytes()), map_location="cpu", weights_only=True)


def _intact_tensors(file: Path) -> dict[str, Tensor] | None:
    try:
        tensors = load(file.read_bytes())
        stored = tensors.pop("checksum")
    except (SafetensorError, KeyError):
        return None
    return tensors if torch.equal(stored, _checksum(tensors)) else None


def _checksum(tensors: dict[str, Tensor]) -> Tensor:
    hashed = xxhash.xxh3_128()
    for name in sorted(tensors):
        hashed.update(name.encode())
        if tensors[name].numel():
            hashed.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return torch.tensor(list(hashed.digest()), dtype=torch.uint8)
