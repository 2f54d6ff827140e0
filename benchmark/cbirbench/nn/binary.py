"""Signs, and the distance from them."""

from torch import Tensor


def sign(x: Tensor) -> Tensor:
    """-1 or +1, with 0 counted as +1, and no gradient."""
    return (x >= 0).to(x.dtype) * 2 - 1


def quantisation(x: Tensor, power: int) -> Tensor:
    """The mean of |x - sign(x)| ^ power over images and bits."""
    return (x - sign(x)).abs().pow(power).mean()
