"""Signs, the distance from them, and codes fixed in advance for classes."""

import torch
from torch import Tensor


def sign(x: Tensor) -> Tensor:
    """-1 or +1, with 0 counted as +1, and no gradient."""
    return (x >= 0).to(x.dtype) * 2 - 1


def quantisation(x: Tensor, power: int) -> Tensor:
    """The mean of |x - sign(x)| ^ power over images and bits."""
    return (x - sign(x)).abs().pow(power).mean()


def random_class_codes(classes: int, bits: int) -> Tensor:
    """(classes, bits) fair random signs. Equal rows are drawn again, as far as the bits allow."""
    codes: list[tuple[int, ...]] = []
    seen: set[tuple[int, ...]] = set()
    while len(codes) < classes:
        code = tuple(torch.randint(2, (bits,)).tolist())
        if code not in seen or len(seen) == 2**bits:
            seen.add(code)
            codes.append(code)
    return torch.tensor(codes) * 2.0 - 1


def label_codes(targets: Tensor, class_codes: Tensor, tie_break: Tensor) -> Tensor:
    """(B, bits): each image's class code. With several labels, their majority, or else `tie_break`."""
    return sign(targets @ class_codes + tie_break / 2)
