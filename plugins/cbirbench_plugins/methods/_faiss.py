"""Calling faiss, which is an extra, from a process that has torch.

Each of the two brings an OpenMP runtime. On macOS, two of those in one process crash it (pytorch/pytorch#149201).
So faiss shares the process only on Linux, and elsewhere each call gets a process of its own.
"""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from cbirbench import InputError
from cbirbench_plugins.methods._faiss_jobs import with_threads

_SHARES_THE_PROCESS = sys.platform == "linux"


def lacks_faiss() -> str | None:
    return None if find_spec("faiss") else "it needs faiss (the `faiss` extra). Run: pip install faiss-cpu"


def in_faiss(job: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    """Run one of `_faiss_jobs` on the run's number of threads."""
    if reason := lacks_faiss():
        raise InputError(f"This method cannot encode new images: {reason}")
    if _SHARES_THE_PROCESS:
        return with_threads(torch.get_num_threads(), job, *arguments)
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(1) as pool:
        return pool.submit(with_threads, torch.get_num_threads(), job, *arguments).result()
