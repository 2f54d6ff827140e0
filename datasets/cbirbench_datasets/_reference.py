"""What ships with a built-in dataset: its reference checksums, and any splits, as one bit an image in order of id."""

import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np

from cbirbench import InputError, Item


def shipped(name: str) -> dict[str, Any]:
    return json.loads((files("cbirbench_datasets") / "splits" / f"{name}.json").read_bytes())


def shipped_queries(name: str, items: Sequence[Item]) -> list[np.ndarray]:
    stored = shipped(name)
    ids = "\n".join(item.id for item in items).encode(errors="replace")
    if hashlib.sha256(ids).hexdigest() != stored["ids"]:
        raise InputError(
            f"These images do not have the names of the {name} dataset, so its splits do not apply. "
            "Use an unchanged copy, or pass the folder as --dataset FOLDER."
        )
    packed = [np.frombuffer(bytes.fromhex(text), np.uint8) for text in stored["queries"]]
    return [np.unpackbits(bits, count=len(items)).view(bool) for bits in packed]
