"""Reading options that may be typed or passed from Python."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from cbirbench.api import limits
from cbirbench.api.errors import InputError

DEFAULT_CUTOFFS = (1, 5, 10, 50, 100)
RANGES = {
    "bits": (1, limits.MAX_BITS),
    "cutoffs": (1, 2**31 - 1),
    "repeats": (1, limits.MAX_REPEATS),
    "image_size": (limits.MIN_IMAGE_SIZE, limits.MAX_IMAGE_SIZE),
    "depths": (1, 64),
    "epochs": (1, 100_000),
    "batch_size": (2, 65_536),
    "top": (1, limits.MAX_IMAGES),
    "tune": (1, 10_000),
    "jobs": (1, 1024),
    "threads": (1, 1024),
}


def listed(value: Any) -> list[Any]:
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    pieces = [piece for item in values for piece in (item.split(",") if isinstance(item, str) else [item])]
    return [piece.strip() if isinstance(piece, str) else piece for piece in pieces if str(piece).strip()]


def whole_number(name: str, value: Any) -> int:
    low, high = RANGES[name]
    is_whole = value.strip().isdecimal() if isinstance(value, str) else isinstance(value, Integral)
    if not is_whole or isinstance(value, bool) or not low <= int(value) <= high:
        raise InputError(f"{flag(name)} takes whole numbers from {low} to {high:,}, not '{value}'.")
    return int(value)


def whole_numbers(name: str, values: Any) -> list[int]:
    return sorted({whole_number(name, value) for value in listed(values) or [""]})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
