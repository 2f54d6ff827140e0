"""The pairs that Bi-half and SDC compare."""

from torch import Tensor
from torch.nn.functional import normalize


def paired_cosines(x: Tensor) -> Tensor:
    """(B // 2,) cosines between the rows of the batch's first half and those of its second. An odd row is left out."""
    half, x = len(x) // 2, normalize(x, dim=1, eps=1e-8)
    return (x[:half] * x[half : 2 * half]).sum(1)
