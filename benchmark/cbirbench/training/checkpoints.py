"""The state of a stage at the end of an epoch, so that an interrupted training goes on from there."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import nn

from cbirbench.data.files import replacing


@dataclass(frozen=True)
class History:
    """For each finished epoch, its mean loss and the norm of its last gradient."""

    losses: list[float] = field(default_factory=list)
    gradient_norms: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    file: Path
    modules: nn.Module
    optimiser: torch.optim.Optimizer

    def save(self, history: History, seconds: float) -> None:
        tensors = {f"module/{name}": tensor for name, tensor in self.modules.state_dict().items()}
        for number, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}/{name}": tensor for name, tensor in state.items()}
        tensors["history"] = torch.tensor([seconds, *history.losses], dtype=torch.float64)
        tensors["gradient_norms"] = torch.tensor(history.gradient_norms, dtype=torch.float64)
        copies = {name: t.cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
        with replacing(self.file) as draft:
            draft.write_bytes(save(copies))

    def restore(self) -> tuple[History, float]:
        """The finished epochs, and the time that they took."""
        if not self.file.exists():
            return History(), 0.0
        tensors = load(self.file.read_bytes())
        self.modules.load_state_dict({name: tensors[f"module/{name}"] for name in self.modules.state_dict()})
        parameters = self.optimiser.param_groups[0]["params"]
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, tensor in tensors.items():
            if key.startswith("optimiser/"):
                _, number, name = key.split("/")
                if tensor.ndim:  # fused Adam needs its state laid out in memory as the parameter is
                    tensor = torch.empty_like(parameters[int(number)]).copy_(tensor)
                state.setdefault(int(number), {})[name] = tensor
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
        seconds, *losses = tensors["history"].tolist()
        return History(losses, tensors.get("gradient_norms", torch.empty(0)).tolist()), seconds
