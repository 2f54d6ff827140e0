"""Adam on a CPU, where it and its Python would take a third of each step of a head on cached features."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from cbirbench.nn.products import WideLinear
from cbirbench.training.half_weights import HalfWeight

_ONE = torch.ones(())


class CpuAdam:
    """Takes the steps of a fused `torch.optim.Adam`, which keeps the rates and the state."""

    def __init__(self, optimiser: torch.optim.Optimizer) -> None:
        self.optimiser = optimiser
        self.halves: dict[Tensor, HalfWeight] = {}

    @contextmanager
    def keeping_halves(self, network: nn.Module) -> Iterator[None]:
        """Meanwhile, each wide layer of a network that trains in bf16 reads a `HalfWeight`."""
        layers = [layer for layer in network.modules() if type(layer) is WideLinear and HalfWeight.suits(layer)]
        for layer in layers:
            self.halves[layer.weight] = HalfWeight(layer)
            vars(layer)["forward"] = self.halves[layer.weight].forward
        try:
            yield
        finally:
            self.halves.clear()
            for layer in layers:
                del vars(layer)["forward"]

    def zero_grad(self) -> None:
        for group in self.optimiser.param_groups:
            for parameter in group["params"]:
                parameter.grad = None
        for half in self.halves.values():
            half.values.grad = None

    def show_gradients(self) -> None:
        """Have every parameter's `grad` hold the whole of its gradient."""
        for half in self.halves.values():
            half.hand_back()

    def step(self) -> None:
        state = self.optimiser.state
        for weight, half in self.halves.items():
            if weight.grad is not None or not state.get(weight):
                half.hand_back()
        for group in self.optimiser.param_groups:
            if any(p.grad is not None and not state.get(p) for p in group["params"]):
                self.show_gradients()
                self.optimiser.step()  # which makes the missing state
                return
        for group in self.optimiser.param_groups:
            self._step_in_float32(group)
            for weight in group["params"]:
                if weight in self.halves:
                    self.halves[weight].step(group, state[weight])

    def _step_in_float32(self, group: dict[str, Any]) -> None:
        parameters = [p for p in group["params"] if p.grad is not None]
        if not parameters:
            return
        states = [self.optimiser.state[p] for p in parameters]
        steps = [state["step"] for state in states]
        torch._foreach_add_(steps, [_ONE] * len(steps))
        with torch.no_grad():
            torch._fused_adam_(
                parameters,
                [p.grad for p in parameters],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                steps,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )
