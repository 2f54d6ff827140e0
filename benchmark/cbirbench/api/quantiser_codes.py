"""Database codes that are ranked against real queries, and that no sum of full-width codewords holds compactly."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from cbirbench.api.codes import Codes

_SCALE = np.dtype("<f2")


@dataclass(frozen=True, eq=False)
class ProductCodes(Codes):
    """One `uint8` a codebook. A row stands for its codewords side by side; `codebooks` is (M, 256, D / M)."""

    codebooks: np.ndarray
    kind: ClassVar[str] = "product"

    @property
    def width(self) -> int:
        return self.codebooks.shape[0] * self.codebooks.shape[2]

    def decode(self) -> np.ndarray:
        """The (n, D) vectors that the rows stand for."""
        return self.codebooks[np.arange(len(self.codebooks)), self.values].reshape(len(self), self.width)


@dataclass(frozen=True, eq=False)
class ScaledSignCodes(Codes):
    """A row stands for a vector of -1 and +1, times a scale of its own. `of` makes them.

    It holds `uint8`: the signs, eight to a byte with the first lowest, and then the scale as a `float16`.
    """

    kind: ClassVar[str] = "scaled-sign"
    scale_bits: ClassVar[int] = 8 * _SCALE.itemsize

    @classmethod
    def of(cls, signs: np.ndarray, scales: np.ndarray) -> Self:
        """From (n, D / 8) bytes of signs, and n scales."""
        return cls(np.hstack([signs, scales.astype(_SCALE)[:, None].view(np.uint8)]))

    @property
    def signs(self) -> np.ndarray:
        return self.values[:, : -_SCALE.itemsize]

    @property
    def scales(self) -> np.ndarray:
        return np.ascontiguousarray(self.values[:, -_SCALE.itemsize :]).view(_SCALE)[:, 0].astype(np.float32)

    @property
    def width(self) -> int:
        return 8 * self.signs.shape[1]
