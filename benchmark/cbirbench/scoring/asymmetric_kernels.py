"""Kernels of the asymmetric distance: the sum of a query's weights over the bits in which a code differs from it.

A distance is read from tables, one for each byte of a code. Search first takes a lower bound of 64 distances at once,
from 16-entry tables of bytes that one shuffle instruction looks up (André, Kermarrec and Le Scouarnec, "Cache locality
is not enough", VLDB 2015). Only the codes that the bound cannot rule out are measured, so the answer is exact.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

LANES = 64  # codes that are bounded at once
QUERIES = 4  # whose distances to a code are summed at once
# The limit is scaled to this many steps for each word. One word's bound stops at 255, which several must seldom reach.
_STEPS_OF_ONE_WORD, _STEPS_A_WORD, _MOST_STEPS = 250, 150, 60_000
_RESCALE_BELOW = 0.8  # of those steps
_BYTE, _WHOLE = ir.IntType(8), ir.IntType(32)


def _shuffled(builder: Any, one: Any, other: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(one, other, ir.VectorType(_WHOLE, len(places))(places))


def _call(builder: Any, name: str, one: Any, other: Any) -> Any:
    suffix = "" if name.startswith("x86") else f".v{one.type.count}i{one.type.element.width}"
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(one.type, [one.type] * 2), f"llvm.{name}{suffix}"
    )
    return builder.call(function, [one, other])


def _has_avx2(context: Any) -> bool:
    return "+avx2" in context.codegen().magic_tuple()[2]


def _looked_up(context: Any, builder: Any, table: Any, nibbles: Any) -> Any:
    """The entries of a table of 16 bytes at 64 places."""
    if _has_avx2(context):
        twice = _shuffled(builder, table, table, range(32))
        halves = (_shuffled(builder, nibbles, nibbles, range(start, start + 32)) for start in (0, 32))
        low, high = (_call(builder, "x86.avx2.pshuf.b", twice, half) for half in halves)
        return _shuffled(builder, low, high, range(LANES))
    found = nibbles
    for lane in map(_WHOLE, range(LANES)):
        entry = builder.extract_element(table, builder.extract_element(nibbles, lane))
        found = builder.insert_element(found, entry, lane)
    return found


@intrinsic
def _within(typing_context: Any, panels: Any, panel: Any, tables: Any, limit: Any) -> Any:
    """A word whose bit i says whether the bound of a panel's code i is at most `limit`. Sums stop at their maximum."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        codes, entries = (context.make_array(signature.args[n])(context, builder, args[n]) for n in (0, 2))
        words, index = cgutils.unpack_tuple(builder, codes.shape)[1], ir.IntType(64)
        narrow, wide = ir.VectorType(_BYTE, LANES), ir.VectorType(ir.IntType(16), LANES)

        def load(array: Any, vector: Any, first: Any, place: int) -> Any:
            vectors = builder.bitcast(array.data, vector.as_pointer())
            return builder.load(builder.gep(vectors, [builder.add(first, index(place))]), align=1)

        def bounds_of(word: Any) -> Any:
            first_byte = builder.mul(builder.add(builder.mul(args[1], words), word), index(8))
            first_table, bounds = builder.mul(word, index(16)), narrow(None)
            for nibble in range(16):
                octets = load(codes, narrow, first_byte, nibble // 2)
                nibbles = builder.lshr(octets, narrow(4)) if nibble % 2 else builder.and_(octets, narrow(15))
                table = load(entries, ir.VectorType(_BYTE, 16), first_table, nibble)
                bounds = _call(builder, "uadd.sat", bounds, _looked_up(context, builder, table, nibbles))
            return bounds

        def excess_of(bounds: Any) -> Any:
            first = builder.insert_element(bounds, builder.trunc(args[3], bounds.type.element), _WHOLE(0))
            return _call(builder, "usub.sat", bounds, _shuffled(builder, first, first, [0] * LANES))

        # The branches meet in bytes. If they met in a mask, LLVM would take it apart bit by bit.
        excess = cgutils.alloca_once(builder, narrow)
        with builder.if_else(builder.icmp_signed("==", words, index(1))) as (one_word, several):
            with one_word:
                builder.store(excess_of(bounds_of(index(0))), excess)
            with several:
                total = cgutils.alloca_once_value(builder, wide(None))
                with cgutils.for_range(builder, words) as word:
                    more = builder.zext(bounds_of(word.index), wide)
                    builder.store(_call(builder, "uadd.sat", builder.load(total), more), total)
                capped = _call(builder, "umin", excess_of(builder.load(total)), wide(255))
                builder.store(builder.trunc(capped, narrow), excess)
        return builder.bitcast(builder.icmp_unsigned("==", builder.load(excess), narrow(None)), index)

    return types.uint64(panels, types.int64, tables, types.int64), generate


@njit(nogil=True, cache=True)
def _fill_tables(outputs: np.ndarray, of_nibbles: np.ndarray, of_bytes: np.ndarray) -> None:
    """What each value of each nibble, and of each byte, adds to a distance. `outputs` are padded to whole words."""
    for nibble in range(len(of_nibbles)):
        for value in range(16):
            total = 0.0
            for bit in range(4):
                output = outputs[4 * nibble + bit]
                total += max(-output if value >> bit & 1 else output, 0.0)
            of_nibbles[nibble, value] = total
    for byte in range(len(of_bytes)):
        for high in range(16):
            upper = of_nibbles[2 * byte + 1, high]
            for low in range(16):
                of_bytes[byte, 16 * high + low] = upper + of_nibbles[2 * byte, low]


@intrinsic
def _of_word(typing_context: Any, tables: Any, word: Any, bits: Any) -> Any:
    """What a code's word adds to a distance. If `tables` has a last axis of queries, a tuple with a value for each."""
    lanes = QUERIES if tables.ndim == 3 else 1

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index, entry = ir.IntType(64), ir.VectorType(ir.DoubleType(), lanes)
        entries = builder.bitcast(context.make_array(tables)(context, builder, args[0]).data, entry.as_pointer())
        terms = []
        for byte in range(8):
            table = builder.gep(entries, [builder.add(builder.mul(args[1], index(8 * 256)), index(byte * 256))])
            value = builder.and_(builder.lshr(args[2], index(8 * byte)), index(255))
            terms.append(builder.load(builder.gep(table, [value]), align=8))
        while len(terms) > 1:
            terms = [*terms[2:], builder.fadd(*terms[:2])]
        return cgutils.pack_array(builder, [builder.extract_element(terms[0], index(n)) for n in range(lanes)])

    return types.UniTuple(types.float64, lanes)(tables, types.int64, types.uint64), generate


@njit(nogil=True, cache=True)
def distances(codes: np.ndarray, queries: np.ndarray, out: np.ndarray) -> None:
    """Queries come in fours, whose table entries lie side by side and are summed as one vector."""
    words = codes.shape[1]
    of_nibbles, of_bytes = np.empty((16 * words, 16)), np.empty((8 * words, 256))
    tables = np.empty((8 * words, 256, QUERIES))
    for first in range(0, len(queries), QUERIES):
        for lane in range(QUERIES):
            _fill_tables(queries[first + lane], of_nibbles, of_bytes)
            entries, side_by_side = of_bytes.reshape(-1), tables.reshape(-1)
            for i in range(len(entries)):
                side_by_side[QUERIES * i + lane] = entries[i]
        for word in range(words):
            for code in range(len(codes)):
                terms = _of_word(tables, word, codes[code, word])
                for lane in range(QUERIES):
                    query = np.uint64(first + lane)
                    out[query, code] = out[query, code] + terms[lane] if word else terms[lane]


@njit(nogil=True, cache=True)
def _scale_tables(of_nibbles: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Entries are rounded down, so their sum is a lower bound. A power of two would waste steps, hence the margin."""
    entries, steps = of_nibbles.reshape(-1), out.reshape(-1)
    for i in range(len(entries)):
        steps[i] = np.int32(min(entries[i] * scale * (1 - 1e-9), 255.0))


@njit(nogil=True, cache=True)
def _is_after(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance > other_distance) | ((distance == other_distance) & (row > other_row))


@njit(nogil=True, cache=True)
def _sink(heap: np.ndarray, rows: np.ndarray, size: int, distance: float, row: int) -> None:
    """Put an entry in place of the top of a heap whose top is its last, by distance and then by row."""
    at, parent = np.uint64, 0
    while 2 * parent + 1 < size:
        child, sibling = 2 * parent + 1, min(2 * parent + 2, size - 1)
        child += _is_after(heap[at(sibling)], rows[at(sibling)], heap[at(child)], rows[at(child)])
        if not _is_after(heap[at(child)], rows[at(child)], distance, row):
            break
        heap[at(parent)], rows[at(parent)] = heap[at(child)], rows[at(child)]
        parent = child
    heap[at(parent)], rows[at(parent)] = distance, row


@njit(nogil=True, cache=True)
def nearest(
    codes: np.ndarray,
    panels: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    out_distances: np.ndarray,
    out_rows: np.ndarray,
) -> None:
    """The k nearest rows of each query, with ties in row order.

    `codes` are distinct, and code i is that of `rows[starts[i] : starts[i + 1]]`, which ascend. `panels` holds the
    same codes as (panels, words, 8 bytes, 64 codes).
    """
    k, words = out_rows.shape[1], codes.shape[1]
    steps = _STEPS_OF_ONE_WORD if words == 1 else min(_STEPS_A_WORD * words, _MOST_STEPS)
    of_nibbles, of_bytes = np.empty((16 * words, 16)), np.empty((8 * words, 256))
    tables = np.empty((16 * words, 16), np.uint8)
    for query in range(len(queries)):
        heap, found = out_distances[query], out_rows[query]
        heap[:], found[:], tables[:] = np.inf, 0, 0
        _fill_tables(queries[query], of_nibbles, of_bytes)
        scaled_to, scale, limit = np.inf, 0.0, 0
        for panel in range(len(panels)):
            candidates = _within(panels, panel, tables, limit)
            if not candidates:
                continue
            while candidates:
                code = LANES * panel + np.int64(trailing_zeros(candidates))
                candidates &= candidates - np.uint64(1)
                if code >= len(codes):
                    break
                distance = 0.0
                for word in range(words):
                    distance += _of_word(of_bytes, word, codes[code, word])[0]
                if distance <= heap[0]:
                    for place in range(starts[code], starts[code + 1]):
                        if not _is_after(heap[0], found[0], distance, rows[place]):
                            break
                        _sink(heap, found, k, distance, rows[place])
            if heap[0] < _RESCALE_BELOW * scaled_to:
                scaled_to, scale = heap[0], steps / max(heap[0], 1e-100)
                _scale_tables(of_nibbles, scale, tables)
            limit = int(heap[0] * scale) if scale else 0
        for size in range(k - 1, 0, -1):
            distance, row = heap[0], found[0]
            _sink(heap, found, size, heap[size], found[size])
            heap[size], found[size] = distance, row
