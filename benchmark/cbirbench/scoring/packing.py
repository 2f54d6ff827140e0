"""From users' arrays to codes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numba import njit

from cbirbench.api.codes import BinaryCodes, Codes, PairedCodes, RealCodes, UnloadedCodes
from cbirbench.api.errors import InputError
from cbirbench.api.limits import MAX_BITS
from cbirbench.api.tensors import as_array

_keeps_outputs = ContextVar("keeps_outputs", default=False)


@njit(nogil=True, cache=True)
def _pack(table: np.ndarray, words: np.ndarray) -> bool:
    """Fill `words`, unless the table holds something other than -1, 0 and 1."""
    flat = table.reshape(-1)
    negative = other = False
    for i in range(flat.size):
        negative |= flat[i] == -1
        other |= (flat[i] != -1) & (flat[i] != 0) & (flat[i] != 1)
    if other:
        return False
    lowest_set = 0 if negative else 1
    bits = table.shape[1]
    for row in range(len(table)):
        for column in range(words.shape[1]):
            values = table[row, 64 * column : min(bits, 64 * column + 64)]
            word = np.uint64(0)
            for bit in range(values.size):
                word |= np.uint64(values[bit] >= lowest_set) << np.uint64(bit)
            words[row, column] = word
    return True


def _table(codes: Any) -> np.ndarray:
    try:
        table = as_array(codes)
    except ValueError:
        raise InputError("Codes must all have the same length.") from None
    if table.ndim != 2 or table.shape[1] == 0 or table.dtype.kind not in "biuf":
        raise InputError(
            "Codes must be numbers, with one row an image and one column a bit or dimension; "
            f"got shape {table.shape} of {table.dtype}."
        )
    return table


def pack(codes: Any) -> BinaryCodes:
    """Pack an array with one column a bit: 0/1, -1/+1 or bool. Among -1 and +1, a 0 counts as +1."""
    if isinstance(codes, BinaryCodes):
        return codes.without_vectors() if isinstance(codes, PairedCodes) else codes
    table = _table(codes)
    rows, bits = table.shape
    if bits > MAX_BITS:
        raise InputError(f"Codes of {bits} bits are past the limit of {MAX_BITS}. Is the array transposed?")
    if table.dtype.char == "?":
        table = table.view(np.uint8)
    elif table.dtype.char in "eg" or not table.dtype.isnative:
        table = table.astype(np.float32)
    words = np.empty((rows, (bits + 63) // 64), np.uint64)
    if not _pack(np.ascontiguousarray(table), words):
        stray = table[~np.isin(table, (-1, 0, 1))][0]
        raise InputError(
            f"Binary codes hold 0/1, -1/+1 or bool, one column a bit, but these hold {stray}. Take the signs "
            "of network outputs (z >= 0), unpack bytes (numpy.unpackbits), or rank real vectors with the "
            "index l1, l2 or cosine."
        )
    return BinaryCodes(words, bits)


def sign_codes(outputs: Any) -> BinaryCodes:
    """The signs of real outputs as bits. An output of exactly 0 is +1."""
    table = _finite(_table(outputs))
    signs = pack(table >= 0)
    return pair(signs, table) if _keeps_outputs.get() else signs


@contextmanager
def keeping_outputs() -> Iterator[None]:
    """Within it, `sign_codes` pairs its bits with the outputs. Elsewhere it lets go of them, to spare the memory."""
    before = _keeps_outputs.set(True)
    try:
        yield
    finally:
        _keeps_outputs.reset(before)


def pair(codes: Any, vectors: Any) -> PairedCodes:
    """Binary codes, in any form that `pack` takes, with a real vector for each."""
    bits, real = pack(codes), as_codes(vectors, ("real",))
    if len(bits) != len(real):
        raise InputError(f"There are {len(bits):,} codes but {len(real):,} vectors. Give one vector a code.")
    return PairedCodes(bits.values, bits.bits, real.values)


def real_outputs(outputs: Any) -> RealCodes:
    """A plain array of the values that signs are taken of. Bits of 0 and 1 would all be read as +1."""
    table = _table(outputs)
    if table.size and not (table * (table != 1)).any():
        raise InputError(
            "This index needs the real outputs that the bits are the signs of, but these codes hold only 0 and 1. "
            "Give the outputs, or rank the bits by Hamming distance."
        )
    return RealCodes(table)


def _finite(table: np.ndarray, first_row: int = 0) -> np.ndarray:
    if not np.isfinite(table).all():
        row = first_row + int(np.flatnonzero(~np.isfinite(table).all(axis=1))[0])
        raise InputError(f"Row {row} of the codes holds NaN or infinity, so it cannot be ranked.")
    return table


def as_codes(codes: Any, kinds: tuple[str, ...]) -> Codes:
    """Codes as they are, or a plain array read as the first of `kinds`. To be paired, it gives its own signs."""
    if not isinstance(codes, Codes) and kinds[0] == "paired":
        outputs = real_outputs(codes).values
        codes = pair(sign_codes(outputs), outputs)
    elif not isinstance(codes, Codes):
        codes = pack(codes) if kinds[0] == "binary" else RealCodes(_table(codes))
    if codes.kind not in kinds:
        raise InputError(f"This index takes {' or '.join(kinds)} codes, but these are {codes.kind}.")
    if isinstance(codes, RealCodes):
        if not isinstance(codes, UnloadedCodes):
            _table(codes.values)
        for block, values in codes.blocks():
            _finite(values, block.start)
    return codes
