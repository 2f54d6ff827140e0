"""Choosing a device and its precision, and naming the hardware."""

import platform
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from cbirbench.api.config import checked
from cbirbench.api.errors import InputError


def choose(device: str, precision: str) -> tuple[str, str]:
    device = _device(checked("device", device))
    return device, _precision(precision, device)


def _device(wanted: str) -> str:
    if wanted == "cpu":
        return wanted
    if wanted == "auto":  # never MPS, on which nothing has run
        return "cuda" if torch.cuda.is_available() else "cpu"
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if not present[wanted]:
        raise InputError(f"--device {wanted}: PyTorch finds no such GPU here. Use --device cpu, or leave it out.")
    return wanted


def _precision(wanted: str, device: str) -> str:
    """The precision of training: bf16 only on a processor that computes in it, where its scores were measured."""
    if wanted != "auto":
        return wanted
    return "bf16" if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else "float32"


@contextmanager
def exact_float32() -> Iterator[None]:
    """Turn off TF32, which cuDNN uses by default, and any such shortcut that the calling program has allowed.

    torch keeps two sets of switches, and refuses to read the older set while it disagrees with the newer.
    """
    backends: Any = torch.backends
    newer = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul]
    with ExitStack() as restoring:
        for switch in newer:
            restoring.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
        with suppress(RuntimeError):
            restoring.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            restoring.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
        torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = False
        for switch in newer:
            switch.fp32_precision = "ieee"
        yield


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def synchronise(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


@cache
def processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def hardware(device: torch.device, threads: int) -> str:
    names = [processor(), "1 thread" if threads == 1 else f"{threads} threads"]
    if device.type != "cpu":
        names.insert(0, torch.cuda.get_device_name(device) if device.type == "cuda" else "Apple GPU")
    return ", ".join(names)
