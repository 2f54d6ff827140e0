"""What an encoder makes of images: one row an image."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Codes:
    values: np.ndarray
    kind: ClassVar[str]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        """The codes of some rows: a slice, an array of row numbers or a mask."""
        return replace(self, values=np.atleast_2d(self.values[rows]))

    @property
    def bytes_per_image(self) -> int:
        return self.values.shape[1] * self.values.itemsize

    @property
    def width(self) -> int:
        """What queries and database must agree on: the number of bits or of dimensions."""
        return self.values.shape[1]


@dataclass(frozen=True, eq=False)
class BinaryCodes(Codes):
    """Bits, 64 to a `uint64`, first bit lowest; spare bits are 0. `pack` and `sign_codes` make them."""

    bits: int
    kind: ClassVar[str] = "binary"

    @property
    def bytes_per_image(self) -> int:
        return -(-self.bits // 8)

    @property
    def width(self) -> int:
        return self.bits

    def unpack(self) -> np.ndarray:
        """A boolean array with one column a bit."""
        octets = np.ascontiguousarray(self.values).view(np.uint8)
        return np.unpackbits(octets, axis=1, count=self.bits, bitorder="little").view(bool)


@dataclass(frozen=True, eq=False)
class RealCodes(Codes):
    """Real vectors, held as `float32`."""

    kind: ClassVar[str] = "real"

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.ascontiguousarray(self.values, np.float32))


@dataclass(frozen=True, eq=False)
class QuantisedCodes(Codes):
    """One `uint8` a codebook. A row stands for the sum of its codewords; `codebooks` is (M, 256, D)."""

    codebooks: np.ndarray
    kind: ClassVar[str] = "quantised"

    @property
    def width(self) -> int:
        return self.codebooks.shape[2]
