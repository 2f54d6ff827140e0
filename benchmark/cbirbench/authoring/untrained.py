"""Finding tensors that look meant to train, and would not."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cbirbench.authoring.verdicts import Doubtful
from cbirbench.training.backbone import BackboneNetwork
from cbirbench.training.seeding import own_randomness, seed_everything
from cbirbench.training.snapshot import Snapshot

CHECK = "trains every tensor that looks meant to train"
_UNSEEN = (
    "asks for a gradient, but the optimiser cannot see it. Assign nn.Parameter(...) or the layer itself to an "
    "attribute, with nothing applied after it, or use nn.ParameterList or nn.ModuleList"
)
_RANDOM = (
    "starts at random, but is not a parameter, so it never trains. Wrap it in nn.Parameter, or keep it with "
    "register_buffer if no gradient should change it"
)
_UNREACHED = (
    "is a parameter, but got no gradient. Look for .detach(), .data, sign() or a layer that is never called, or "
    "set requires_grad=False"
)
_LATE = "became a parameter after the optimiser was made. Make it in __init__, and change it in place"


def warn_of(doubts: Sequence[str]) -> None:
    if doubts:
        raise Doubtful("\n".join(doubts))


def doubts_about(make: Callable[[], nn.Module], run: Callable[[Any], Tensor]) -> list[str]:
    """For a module that can be built again. `run` takes it to a scalar."""
    with own_randomness():
        seed_everything(1)
        other = dict(_unregistered(make()))
        seed_everything(0)
        module = make()
        random = [
            f"`{name}` {_RANDOM}."
            for name, tensor in _unregistered(module)
            if tensor.is_floating_point() and not tensor.requires_grad and not _equal(tensor, other.get(name, tensor))
        ]
        return random + doubts_about_built(module, run, zero_is_none=True)


def doubts_about_built(module: nn.Module, run: Callable[[Any], Tensor], zero_is_none: bool = False) -> list[str]:
    """The module is left as it was. A pretrained backbone is passed over, since a readout may skip its last layers."""
    unseen = [name for name, tensor in (*_unregistered(module), *module.named_buffers()) if tensor.requires_grad]
    before, known = Snapshot(module), set(module.parameters())
    try:
        value = run(module)
        trainable = {name: weight for name, weight in _own_parameters(module) if weight.requires_grad}
        late = [name for name, weight in trainable.items() if weight not in known]
        gradients: Sequence[Tensor | None] = [None] * len(trainable)
        if trainable and value.requires_grad:
            gradients = torch.autograd.grad(value, list(trainable.values()), allow_unused=True)
    finally:
        before.restore()
    unreached = [
        name
        for name, gradient in zip(trainable, gradients, strict=True)
        if gradient is None or (zero_is_none and not gradient.any())
    ]
    found = (unseen, _UNSEEN), (late, _LATE), (unreached, _UNREACHED)
    return [f"`{name}` {problem}." for names, problem in found for name in names]


def _equal(one: Tensor, other: Tensor) -> bool:
    """Memory from `torch.empty` may hold NaN."""
    return torch.equal(one.to_dense().nan_to_num(), other.to_dense().nan_to_num())


def _own_layers(module: nn.Module) -> list[tuple[str, nn.Module]]:
    pretrained = {layer for part in module.modules() if isinstance(part, BackboneNetwork) for layer in part.modules()}
    return [(name, layer) for name, layer in module.named_modules() if layer not in pretrained]


def _own_parameters(module: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    for prefix, layer in _own_layers(module):
        yield from layer.named_parameters(prefix, recurse=False)


def _unregistered(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """The tensors in plain attributes and containers, which are neither parameters nor buffers."""
    registered = {*module.parameters(), *module.buffers()}
    for prefix, layer in _own_layers(module):
        derived = layer._forward_pre_hooks  # as weight norm, which keeps the weight that it computes in an attribute
        for attribute, value in vars(layer).items():
            for name, tensor in _tensors_in(f"{prefix}.{attribute}".lstrip("."), value):
                if tensor not in registered and not (derived and tensor.grad_fn):
                    yield name, tensor


def _tensors_in(name: str, value: object, depth: int = 3) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, nn.Module):
        yield from ((path, weight) for path, weight in value.named_parameters(name) if weight.requires_grad)
    elif depth and isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensors_in(f"{name}[{key!r}]", item, depth - 1)
