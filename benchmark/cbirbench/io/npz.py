"""Reading NumPy archives, and writing arrays that are larger than memory."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np


def read_npz(source: Path | bytes, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
    """The named arrays, or all of them. The archive's own checksums are checked, and nothing is unpickled."""
    with np.load(io.BytesIO(source) if isinstance(source, bytes) else source, allow_pickle=False) as stored:
        return {name: stored[name] for name in (stored if names is None else names)}


def write_blocks(file: IO[bytes], shape: tuple[int, ...], blocks: Iterable[np.ndarray]) -> None:
    """Write one `.npy` file of float32 values, from its rows in order."""
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    for block in blocks:
        file.write(np.ascontiguousarray(block, "<f4").data.cast("B"))
