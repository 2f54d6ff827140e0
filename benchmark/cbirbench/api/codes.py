"""What an encoder makes of images: one row an image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from cbirbench.api.images import Rows, row_blocks
from cbirbench.api.tensors import as_array

LOADED_VALUES = 1 << 26  # the most that `RealCodes.of` loads: 256 MB


@dataclass(frozen=True, eq=False)
class Codes:
    values: np.ndarray
    kind: ClassVar[str]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        """The codes of some rows: a slice, an array of row numbers or a mask."""
        return replace(self, values=np.atleast_2d(self.values[rows]))

    def followed_by(self, others: Sequence[Self]) -> Self:
        """These rows, and then those of more codes of the same kind and length."""
        return replace(self, values=np.concatenate([codes.values for codes in (self, *others)]))

    def blocks(self, rows: slice = slice(None)) -> Iterator[tuple[slice, np.ndarray]]:
        """A range of rows, a few thousand at a time: each block's place, and its values."""
        start, stop, _ = rows.indices(len(self))
        return ((block, self._read(block)) for block in row_blocks(start, stop))

    def _read(self, block: slice) -> np.ndarray:
        return self.values[block]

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
class PairedCodes(BinaryCodes):
    """Bits, with a `float32` vector beside each row. Both are stored, so both count. `pair` makes them."""

    vectors: np.ndarray
    kind: ClassVar[str] = "paired"

    def __getitem__(self, rows: Any) -> Self:
        return replace(super().__getitem__(rows), vectors=np.atleast_2d(self.vectors[rows]))

    def followed_by(self, others: Sequence[Self]) -> Self:
        vectors = np.concatenate([codes.vectors for codes in (self, *others)])
        return replace(super().followed_by(others), vectors=vectors)

    @property
    def bytes_per_image(self) -> int:
        return super().bytes_per_image + self.vectors.shape[1] * self.vectors.itemsize

    def without_vectors(self) -> BinaryCodes:
        return BinaryCodes(self.values, self.bits)


@dataclass(frozen=True, eq=False)
class RealCodes(Codes):
    """Real vectors, held as `float32`."""

    kind: ClassVar[str] = "real"

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.ascontiguousarray(as_array(self.values), np.float32))

    @staticmethod
    def of(vectors: Rows) -> "RealCodes":
        """The vectors as they are. If they are large, they stay where they are and are read in blocks."""
        large = len(vectors) * vectors.shape[1] > LOADED_VALUES
        return UnloadedCodes(vectors) if large else RealCodes(vectors[:])


class UnloadedCodes(RealCodes):
    """Real vectors that stay in their file. Choosing rows reads nothing, but `values` loads them all."""

    source: Rows | np.ndarray
    rows: np.ndarray

    def __init__(self, values: Rows | np.ndarray, rows: np.ndarray | None = None) -> None:
        self.source, self.rows = values, np.arange(len(values)) if rows is None else rows

    @cached_property
    def values(self) -> np.ndarray:
        values = np.empty((len(self), self.width), np.float32)
        for block, vectors in self.blocks():
            values[block] = vectors
        return values

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.source, np.atleast_1d(self.rows[rows]))

    def _read(self, block: slice) -> np.ndarray:
        return np.ascontiguousarray(self.source[self.rows[block]], np.float32)

    def __repr__(self) -> str:
        return f"UnloadedCodes({len(self)} rows of {self.width} values)"

    @property
    def bytes_per_image(self) -> int:
        return 4 * self.width

    @property
    def width(self) -> int:
        return self.source.shape[1]


@dataclass(frozen=True, eq=False)
class QuantisedCodes(Codes):
    """One `uint8` a codebook. A row stands for the sum of its codewords; `codebooks` is (M, 256, D)."""

    codebooks: np.ndarray
    kind: ClassVar[str] = "quantised"

    @property
    def width(self) -> int:
        return self.codebooks.shape[2]
