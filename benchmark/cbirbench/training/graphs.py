"""Replaying a training step as a CUDA graph, where that cannot change what it does."""

import os
import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cbirbench.data.console import tell

_EAGER_STEPS = 3

Step = Callable[..., Tensor]


def python_state(modules: nn.Module) -> list[Any]:
    """What a replay would freeze: the modules' plain attributes, which tensors they hold, and host randomness."""

    def mark(value: Any) -> Any:
        if isinstance(value, dict):
            return [(key, mark(entry)) for key, entry in value.items()]
        if isinstance(value, list | tuple):
            return [mark(entry) for entry in value]
        if isinstance(value, np.random.Generator):
            return repr(value.bit_generator.state)
        return value if isinstance(value, int | float | str) else id(value)

    numpy_state: Any = np.random.get_state()  # noqa: NPY002
    randomness = [random.getstate(), numpy_state[1].tobytes(), numpy_state[2], torch.get_rng_state().numpy().tobytes()]
    return [*randomness, *(mark(vars(module)) for module in modules.modules())]


class Replayed:
    """A step that runs eagerly at first, and is then captured unless it waited for the GPU or changed Python state.

    CBIRBENCH_CUDA_GRAPHS=0 keeps every step eager.
    """

    def __init__(self, step: Step, modules: nn.Module) -> None:
        self.step, self.modules = step, modules
        self.capturable = os.environ.get("CBIRBENCH_CUDA_GRAPHS") != "0"
        self.watched, self.stream = 0, torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = None

    def forget(self) -> None:
        """Capture again, since something that the step reads may have been replaced."""
        self.graph = None

    def __call__(self, *arguments: Tensor) -> Tensor:
        if self.capturable and self.watched < _EAGER_STEPS:
            return self._watch(arguments)
        if self.capturable and self.graph is None:
            self._capture(arguments)
        if self.graph is None:
            return self.step(*arguments)
        for slot, argument in zip(self.slots, arguments, strict=True):
            slot.copy_(argument)
        self.graph.replay()
        return self.value.clone()

    def _watch(self, arguments: tuple[Tensor, ...]) -> Tensor:
        before = python_state(self.modules)
        self.stream.wait_stream(torch.cuda.current_stream())  # the steps before a capture need a side stream
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self.stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                value = self.step(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(self.stream)
        waited = any("called a synchronizing" in str(warning.message) for warning in caught)
        if self.watched and (waited or python_state(self.modules) != before):  # a first step may set things up
            self.capturable = False
        self.watched += 1
        return value

    def _capture(self, arguments: tuple[Tensor, ...]) -> None:
        self.slots, graph = [argument.clone() for argument in arguments], torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.value = self.step(*self.slots)
            self.graph = graph
        except RuntimeError as error:
            self.capturable = False
            tell(f"Training eagerly, since the step cannot be captured: {str(error).splitlines()[0]}")
