"""Users' arrays, which may be PyTorch tensors. They are recognised without importing torch."""

from typing import Any

import numpy as np


def as_array(values: Any) -> np.ndarray:
    """Like `numpy.asarray`, but a tensor, or each of a list of them, may be on any device and require a gradient."""
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [as_array(row) for row in values]
    elif hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and str(values.dtype).startswith(("torch.bfloat", "torch.float8")):
            values = values.float()  # NumPy has no such types
    return np.asarray(values)
