"""Replaying a step as a CUDA graph, since Python takes longer to launch its kernels than a GPU takes to run them."""

import os
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from cbirbench.api.errors import RunError
from cbirbench.training.backbone import BackboneNetwork

SWITCH = "CBIRBENCH_CUDA_GRAPHS"
_EAGER_STEPS = 3
_LIBRARIES = ("torch", "cbirbench")

Update = Callable[..., Tensor]


def may_replay(modules: nn.Module, device: torch.device) -> bool:
    """A replay skips Python code, so every module from a plugin, the loss included, must declare `graph_safe`."""
    if device.type != "cuda" or os.environ.get(SWITCH) != "1":
        return False
    backbones = [module for module in modules.modules() if isinstance(module, BackboneNetwork)]
    if not all(backbone.plugin.graph_safe for backbone in backbones):
        return False
    vouched_for = {layer for backbone in backbones for layer in backbone.modules()}
    kinds = {type(module) for module in modules.modules() if module not in vouched_for}
    return all(kind.__module__.split(".")[0] in _LIBRARIES or vars(kind).get("graph_safe") for kind in kinds)


class GraphStep:
    """A step that runs eagerly a few times, and is then captured and replayed, unless it waits for the GPU."""

    def __init__(self, step: Update) -> None:
        self.step, self.eager_steps, self.stream = step, 0, torch.cuda.Stream()
        self.waits = False
        self.graph: torch.cuda.CUDAGraph | None = None

    def forget(self) -> None:
        """Capture again, since something that the step reads may have been replaced."""
        self.graph = None

    def __call__(self, *arguments: Tensor) -> Tensor:
        if self.eager_steps < _EAGER_STEPS or self.waits:
            return self._eager(arguments)
        if self.graph is None:
            self.graph = self._capture(arguments)
        for slot, argument in zip(self.static_inputs, arguments, strict=True):
            slot.copy_(argument)
        self.graph.replay()
        return self.value.clone()

    def _eager(self, arguments: tuple[Tensor, ...]) -> Tensor:
        """The steps before a capture need a side stream."""
        self.eager_steps += 1
        step = self._watched if self.eager_steps == _EAGER_STEPS else self.step
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                return step(*arguments)
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)

    def _watched(self, *arguments: Tensor) -> Tensor:
        """Some backbones read a value on the host, or copy one from it. Such a step cannot be captured."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                value = self.step(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        self.waits = any("called a synchronizing" in str(warning.message) for warning in caught)
        return value

    def _capture(self, arguments: tuple[Tensor, ...]) -> torch.cuda.CUDAGraph:
        self.static_inputs, graph = [argument.clone() for argument in arguments], torch.cuda.CUDAGraph()
        current = torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.value = self.step(*self.static_inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            torch.cuda.set_stream(current)
            _release_generator()
            raise RunError(
                f"the step could not be captured as a CUDA graph ({str(error).splitlines()[0]}). "
                f"Run the command again without {SWITCH}=1"
            ) from error
        return graph


def _release_generator() -> None:
    """After a failed capture, the GPU's random generator refuses to work until another capture has ended."""
    graph, scratch = torch.cuda.CUDAGraph(), torch.zeros((), device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode="thread_local")
        scratch.zero_()
        graph.capture_end()
