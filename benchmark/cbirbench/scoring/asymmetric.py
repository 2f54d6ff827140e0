"""Ranking binary codes against the real outputs of a query."""

from typing import Any

import numpy as np

from cbirbench.api.codes import BinaryCodes, Codes, RealCodes
from cbirbench.api.errors import InputError
from cbirbench.scoring import asymmetric_kernels as kernels
from cbirbench.scoring.aligned import aligned_copy
from cbirbench.scoring.distinct import distinct_rows
from cbirbench.scoring.exact import ExactIndex
from cbirbench.scoring.packing import as_codes, real_outputs
from cbirbench.scoring.threads import in_parallel

_SIGNIFICANT_BITS = 52  # one fewer than float64 has, which leaves room for rounding up


class AsymmetricIndex(ExactIndex):
    """A code's distance is the sum of the query's absolute outputs over the bits in which their signs differ.

    That ranks as the inner product of the outputs with the code's -1 and +1 does, highest first.
    """

    takes = ("real", "binary")

    @classmethod
    def accepts(cls, queries: str, database: str) -> bool:
        return (queries, database) == ("real", "binary")

    def build(self, database: Any) -> None:
        if isinstance(database, RealCodes):
            raise InputError("The asymmetric index needs binary codes as its database. Give it sign_codes(outputs).")
        super().build(as_codes(database, ("binary",)))

    def checked(self, queries: Any) -> Codes:
        if isinstance(queries, BinaryCodes):
            raise InputError("The asymmetric index needs the queries' real outputs, not their signs.")
        return super().checked(queries if isinstance(queries, Codes) else real_outputs(queries))

    def prepare(self, database: BinaryCodes) -> None:
        """Learned codes repeat, so search goes through the distinct ones."""
        self.words = np.ascontiguousarray(database.values)
        firsts, kinds = distinct_rows(self.words, self.words[:, :0].copy())
        self.distinct = self.words if len(firsts) == len(kinds) else self.words[firsts]
        self.rows, self.starts = kinds.argsort(kind="stable"), np.r_[0, np.bincount(kinds).cumsum()]
        words = self.words.shape[1]
        octets = np.pad(self.distinct, ((0, -len(firsts) % kernels.LANES), (0, 0))).view(np.uint8)
        by_byte = octets.reshape(-1, kernels.LANES, 8 * words).transpose(0, 2, 1).reshape(-1, kernels.LANES)
        self.panels = aligned_copy(by_byte).reshape(-1, words, 8, kernels.LANES)

    def distances(self, queries: RealCodes) -> np.ndarray:
        outputs = aligned_copy(_exactly_summable(queries.values), kernels.QUERIES)
        out = np.empty((len(outputs), len(self.words)))

        def work(fours: slice) -> None:
            share = slice(kernels.QUERIES * fours.start, kernels.QUERIES * fours.stop)
            kernels.distances(self.words, outputs[share], out[share])

        in_parallel(work, len(outputs) // kernels.QUERIES, kernels.QUERIES * self.words.size)
        return out[: len(queries)]

    def _nearest(self, queries: RealCodes, k: int) -> tuple[np.ndarray, np.ndarray]:
        outputs, database = _exactly_summable(queries.values), (self.distinct, self.panels, self.starts, self.rows)
        values, rows = np.empty((len(outputs), k)), np.empty((len(outputs), k), np.int64)
        in_parallel(
            lambda share: kernels.nearest(*database, outputs[share], values[share], rows[share]),
            len(outputs),
            self.distinct.size // 4 + 100 * k,
        )
        return values, rows


def _exactly_summable(outputs: np.ndarray) -> np.ndarray:
    """The outputs in float64, padded to whole words, on a grid on which no sum of them is rounded.

    So equal sums tie, whichever bits they come from. Only an output below 2^-28 of its query's total can be moved.
    """
    padded = np.zeros((len(outputs), outputs.shape[1] + -outputs.shape[1] % 64))
    padded[:, : outputs.shape[1]] = outputs
    step = np.ldexp(1.0, np.frexp(abs(padded).sum(axis=1, keepdims=True))[1] - _SIGNIFICANT_BITS)
    return np.rint(padded / step) * step
