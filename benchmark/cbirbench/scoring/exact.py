"""Bases for indexes that know every distance, and so can be scored over the full ranking."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from cbirbench.api.codes import BinaryCodes, Codes
from cbirbench.api.errors import InputError
from cbirbench.api.index import Index
from cbirbench.scoring import hamming
from cbirbench.scoring.aligned import aligned_copy
from cbirbench.scoring.packing import as_codes
from cbirbench.scoring.selection import lowest
from cbirbench.scoring.threads import in_parallel

BLOCK_DISTANCES = 1 << 23
_MOST_DISTANCES = 200_000_000  # in a block that is enlarged to `fewest_queries`


class ExactIndex(Index):
    """An index defined by `distances`. Checking the input, search and scoring come with it."""

    database: Any = None
    fewest_queries: ClassVar[int] = 1
    """How many queries a call of `distances` needs, memory allowing, to be worth its pass over the database."""

    def prepare(self, database: Any) -> None:
        """Work out, from the checked database codes, whatever `distances` needs."""

    @abstractmethod
    def distances(self, queries: Any) -> np.ndarray:
        """A (queries, database) array for a block of checked query codes. Lower is nearer."""

    def distances_among(self, queries: Any, ranked: Iterable[np.ndarray | slice]) -> np.ndarray:
        """`distances`, if each query ranks only some rows. It differs only where a row's place depends on the others.

        `ranked` gives each query's mask or slice. The other rows' distances may be any number.
        """
        return self.distances(queries)

    def rough_distances(self, queries: Any) -> np.ndarray:
        """The distances that `search` uses. They may round worse than those that are scored."""
        return self.distances(queries)

    def build(self, database: Any) -> None:
        codes = as_codes(database, self.takes)
        if not len(codes):
            raise InputError("The database is empty.")
        self.database = codes
        self.prepare(codes)

    def checked(self, queries: Any) -> Codes:
        if self.database is None:
            raise InputError("The index is empty: call build(codes) first.")
        codes = as_codes(queries, self.takes)
        if codes.width != self.database.width:
            raise InputError(
                f"Query codes have length {codes.width} but database codes have length {self.database.width}."
            )
        return codes

    def blocks(self, queries: int, scale: int = 1) -> Iterator[slice]:
        """Slices of the queries whose distances fit in memory."""
        size = len(self.database)
        step = max(1, scale * BLOCK_DISTANCES // size, min(self.fewest_queries, _MOST_DISTANCES // size))
        return (slice(start, min(start + step, queries)) for start in range(0, queries, step))

    def search(self, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        codes = self.checked(queries)
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k must be a whole number from 1, not {k!r}.")
        return self._nearest(codes, min(k, len(self.database)))

    def _nearest(self, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        values, rows = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        for block in self.blocks(len(queries), 4):  # each block reads the whole database again
            _select(self.rough_distances(queries[block]), values[block], rows[block])
        return values, rows


def _select(distances: np.ndarray, values: np.ndarray, rows: np.ndarray) -> None:
    distances = np.ascontiguousarray(distances, np.float32)
    in_parallel(lambda share: lowest(distances[share], values[share], rows[share]), *distances.shape)


class HammingIndex(ExactIndex):
    """Ranks binary codes by Hamming distance, which is scored from histograms with no sort."""

    takes = ("binary",)

    def prepare(self, database: BinaryCodes) -> None:
        self.words = aligned_copy(database.values.T)

    def distances(self, queries: BinaryCodes) -> np.ndarray:
        words = np.ascontiguousarray(queries.values)
        out = np.empty((len(words), len(self.database)), np.uint16)
        in_parallel(lambda share: hamming.distances(self.words, words[share], out[share]), len(words), self.words.size)
        return out

    def _nearest(self, queries: BinaryCodes, k: int) -> tuple[np.ndarray, np.ndarray]:
        words, size = np.ascontiguousarray(queries.values), len(self.database)
        values, rows = np.empty((len(words), k), np.int32), np.empty((len(words), k), np.int64)
        in_parallel(
            lambda share: hamming.nearest(self.words, size, words[share], queries.bits, values[share], rows[share]),
            len(words),
            self.words.size // 4 + 20 * k,
        )
        return values, rows
