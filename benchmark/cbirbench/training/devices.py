"""Choosing a device and its precision, and naming the hardware."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch

from cbirbench.api.errors import InputError, unknown

DEVICES = ("auto", "cpu", "cuda", "mps")
PRECISIONS = ("auto", "float32", "bf16")


def choose(device: str, precision: str) -> tuple[str, str]:
    device = _device(device)
    return device, _precision(precision, device)


def _device(wanted: str) -> str:
    if wanted not in DEVICES:
        raise unknown("device", wanted, DEVICES)
    if wanted == "cpu":
        return wanted
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if wanted == "auto":
        return next(device for device, found in present.items() if found)
    if not present[wanted]:
        raise InputError(f"--device {wanted}: PyTorch finds no such GPU here. Use --device cpu, or leave it out.")
    return wanted


def _precision(wanted: str, device: str) -> str:
    """The precision of training: bf16 only where the hardware computes in it."""
    if wanted not in PRECISIONS:
        raise unknown("precision", wanted, PRECISIONS)
    if wanted != "auto":
        return wanted
    if device == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    return "bf16" if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else "float32"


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
    gpu = [torch.cuda.get_device_name(device)] if device.type == "cuda" else ["Apple GPU"] * (device.type == "mps")
    return ", ".join([*gpu, processor(), f"{threads} thread{'s' * (threads > 1)}"])


def threads_of(hardware: str) -> int | None:
    found = re.search(r"(\d{1,6}) threads?$", hardware)
    return int(found[1]) if found else None
