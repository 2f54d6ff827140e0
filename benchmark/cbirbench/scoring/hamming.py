"""Hamming kernels: distances, histograms and top-k.

A database is held word by word, as (words, rows), so that one query against a block of rows is a loop that
LLVM vectorises; it may have padding past its last row. The kernels share this file because numba's cache misses
a change to a callee in another.
"""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

_BLOCK = 2048  # database rows that stay in the first-level cache while a tile of queries passes over them
_TILE = 128
_LANES = 64


@intrinsic
def _popcount(typing_context: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic
def _any_nearer(typing_context: Any, database: Any, start: Any, query: Any, limit: Any) -> Any:
    """Whether any of 64 rows is nearer than `limit`. The sums stay in registers, starting from minus the limit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, words = (context.make_array(signature.args[n])(context, builder, args[n]) for n in (0, 2))
        count, stride = cgutils.unpack_tuple(builder, rows.shape)
        vector = ir.VectorType(ir.IntType(64), 8)
        popcount = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector]), "llvm.ctpop.v8i64")
        sums = [cgutils.alloca_once_value(builder, _spread(builder, builder.neg(args[3]), 8)) for _ in range(8)]
        with cgutils.for_range(builder, count) as word:
            mine = _spread(builder, builder.load(builder.gep(words.data, [word.index])), 8)
            first = builder.gep(rows.data, [builder.add(builder.mul(word.index, stride), args[1])])
            for place, total in enumerate(sums):
                pointer = builder.gep(builder.bitcast(first, vector.as_pointer()), [ir.IntType(64)(place)])
                differing = builder.call(popcount, [builder.xor(builder.load(pointer, align=8), mine)])
                builder.store(builder.add(builder.load(total), differing), total)
        negative = builder.icmp_signed("<", reduce(builder.or_, map(builder.load, sums)), vector(None))
        return builder.icmp_unsigned("!=", builder.bitcast(negative, ir.IntType(8)), ir.IntType(8)(0))

    return types.boolean(database, types.int64, query, types.int64), generate


@intrinsic
def _below(typing_context: Any, distances: Any, start: Any, limit: Any) -> Any:
    """A word whose bit i says whether `distances[start + i] < limit`, for 64 `uint16` values at once."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(16), _LANES)
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        values = builder.load(builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer()), align=2)
        limits = _spread(builder, builder.trunc(args[2], ir.IntType(16)), _LANES)
        return builder.bitcast(builder.icmp_unsigned("<", values, limits), ir.IntType(_LANES))

    return types.uint64(distances, types.int64, types.int64), generate


@njit(nogil=True, cache=True)
def _measure(database: np.ndarray, start: int, count: int, query: np.ndarray, out: np.ndarray) -> None:
    """Distances from one query to `count` rows. Words go in twos, which halves the stores."""
    odd = len(query) % 2
    if odd:
        a, qa = database[0, start : start + count], query[0]
        for i in range(count):
            out[i] = _popcount(a[i] ^ qa)
    for word in range(odd, len(query), 2):
        a, qa = database[word, start : start + count], query[word]
        b, qb = database[word + 1, start : start + count], query[word + 1]
        if word:
            for i in range(count):
                out[i] += _popcount(a[i] ^ qa) + _popcount(b[i] ^ qb)
        else:
            for i in range(count):
                out[i] = _popcount(a[i] ^ qa) + _popcount(b[i] ^ qb)


@njit(nogil=True, cache=True)
def distances(database: np.ndarray, queries: np.ndarray, out: np.ndarray) -> None:
    for query in range(len(queries)):
        _measure(database, 0, out.shape[1], queries[query], out[query])


@njit(nogil=True, cache=True)
def _in_block(spans: np.ndarray, span: int, block: int) -> tuple[int, int, int]:
    """A span's query, and its first row and number of rows in a block. Each query has two, as `MergedRows` explains."""
    query, which = divmod(span, 2)
    start = max(block, spans[query, which, 0])
    return query, start, min(block + _BLOCK, spans[query, which, 1]) - start


@njit(nogil=True, cache=True)
def histograms_by_kind(
    database: np.ndarray,
    kinds: np.ndarray,
    weights: np.ndarray,
    queries: np.ndarray,
    spans: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the weight of each row in the query's `spans` to `out[query, distance, kind]`."""
    bins, stride, flat = np.empty(_BLOCK, np.uint32), np.uint32(out.shape[2]), out.reshape(len(out), -1)
    for block in range(0, len(weights), _BLOCK):
        for span in range(2 * len(queries)):
            query, start, count = _in_block(spans, span, block)
            if count <= 0:
                continue
            _measure(database, start, count, queries[query], bins)
            theirs = kinds[start : start + count]
            for i in range(count):
                bins[i] = stride * bins[i] + theirs[i]
            _tally(bins, weights[start : start + count], flat[query])


@njit(nogil=True, cache=True)
def _tally(bins: np.ndarray, weights: np.ndarray, histogram: np.ndarray) -> None:
    for i in range(len(weights)):
        histogram[bins[i]] += weights[i]


@njit(nogil=True, cache=True)
def histograms_by_relevance(
    database: np.ndarray,
    database_labels: np.ndarray,
    weights: np.ndarray,
    queries: np.ndarray,
    query_labels: np.ndarray,
    spans: np.ndarray,
    multi_label: bool,
    out: np.ndarray,
) -> None:
    """Add the weight of each row in the query's `spans` to `out[query, distance, labels that they share]`.

    Labels are words too: a class number, or with `multi_label` one bit a class.
    """
    bins, stride, flat = np.empty(_BLOCK, np.uint32), np.uint32(out.shape[2]), out.reshape(len(out), -1)
    for block in range(0, len(weights), _BLOCK):
        for span in range(2 * len(queries)):
            query, start, count = _in_block(spans, span, block)
            if count <= 0:
                continue
            _measure(database, start, count, queries[query], bins)
            theirs, mine = database_labels[0, start : start + count], query_labels[query, 0]
            if multi_label:
                for i in range(count):
                    bins[i] = stride * bins[i] + _popcount(theirs[i] & mine)
                for word in range(1, len(database_labels)):
                    theirs, mine = database_labels[word, start : start + count], query_labels[query, word]
                    for i in range(count if mine else 0):
                        bins[i] += _popcount(theirs[i] & mine)
            else:
                for i in range(count):
                    bins[i] = 2 * bins[i] + (theirs[i] == mine)
            _tally(bins, weights[start : start + count], flat[query])


@njit(nogil=True, cache=True)
def within(database: np.ndarray, queries: np.ndarray, spans: np.ndarray, radii: np.ndarray, out: np.ndarray) -> int:
    """Count the rows in each query's `spans` that lie within its radius, and write as many of them as fit.

    Each is written as `query << 48 | distance << 32 | row`.
    """
    apart, found = np.empty(_LANES, np.uint16), 0
    for block in range(0, database.shape[1], _BLOCK):
        for span in range(2 * len(queries)):
            query, start, count = _in_block(spans, span, block)
            words, limit = queries[query], radii[query] + 1
            for first in range(start, start + count, _LANES):
                lanes = min(_LANES, start + count - first)
                if lanes == _LANES and not _any_nearer(database, first, words, limit):
                    continue
                _measure(database, first, lanes, words, apart)
                apart[lanes:] = 0xFFFF
                hits = _below(apart, 0, limit)
                while hits:
                    i = np.int64(_popcount(~hits & (hits - np.uint64(1))))  # the lowest set bit
                    hits &= hits - np.uint64(1)
                    if found < len(out):
                        out[found] = query << 48 | np.int64(apart[i]) << 32 | first + i
                    found += 1
    return found


@njit(nogil=True, cache=True)
def _first_limit(block: np.ndarray, padded: int, k: int, bits: int) -> int:
    """The lowest limit with k of the block's distances under it, or bits + 1."""
    low, high = 1, bits + 1
    while low < high:
        middle, under = (low + high) // 2, 0
        for start in range(0, padded, _LANES):
            under += int(np.int64(_popcount(_below(block, start, middle))))
        if under >= k:
            high = middle
        else:
            low = middle + 1
    return low


@njit(nogil=True, cache=True)
def nearest(
    database: np.ndarray, rows: int, queries: np.ndarray, bits: int, out_distances: np.ndarray, out_rows: np.ndarray
) -> None:
    """The k nearest rows of each query, with ties in row order.

    A row is kept only if it is under the query's limit, the k-th lowest distance so far. The limit only
    falls, and at most k rows are kept at each value of it, so most of the database is skipped 64 rows at a time.
    """
    k, step = out_rows.shape[1], min(_BLOCK, _LANES * max(8, _BLOCK // _LANES * 2 // len(database)))
    capacity = min(rows, k * (bits + 1))
    tile_size = max(1, min(_TILE, len(queries), (1 << 22) // capacity))
    block = np.empty(_BLOCK, np.uint16)
    kept = np.empty((tile_size, capacity), np.int64)  # row << 16 | distance
    counts = np.empty((tile_size, bits + 2), np.int64)
    states = np.empty((tile_size, 3), np.int64)  # the limit, rows kept, and rows kept under the limit
    for tile in range(0, len(queries), tile_size):
        members = min(tile_size, len(queries) - tile)
        counts[:] = 0
        for start in range(0, rows, step):
            count = min(step, rows - start)
            # Few sixty-fours hold a nearer row by now. A lone query waits on memory, and gains nothing by skipping.
            sparse = members > 1 and count == step and start > 4 * _LANES * k
            padded = (count + _LANES - 1) // _LANES * _LANES
            block[count:padded] = 0xFFFF
            for member in range(members):
                limit, total, under = states[member, 0], states[member, 1], states[member, 2]
                if start and limit == 0:
                    continue
                query = queries[tile + member]
                if not sparse:
                    _measure(database, start, count, query, block)
                if start == 0:
                    limit, total, under = _first_limit(block, padded, k, bits), 0, 0
                for offset in range(0, padded, _LANES):
                    if sparse:
                        if not _any_nearer(database, start + offset, query, limit):
                            continue
                        _measure(database, start + offset, _LANES, query, block[offset:])
                    hits = _below(block, offset, limit)
                    while hits:
                        i = offset + np.int64(_popcount(~hits & (hits - np.uint64(1))))  # the lowest set bit
                        hits &= hits - np.uint64(1)
                        distance = int(np.int64(block[i]))
                        if distance < limit:
                            kept[member, total] = (start + i) << 16 | distance
                            counts[member, distance] += 1
                            total += 1
                            under += 1
                            while under >= k:
                                limit -= 1
                                under -= counts[member, limit]
                states[member, 0], states[member, 1], states[member, 2] = limit, total, under
        for member in range(members):  # a counting sort of what was kept
            limit, place = states[member, 0], 0
            for distance in range(limit + 1):
                place, counts[member, distance] = place + counts[member, distance], place
            for entry in kept[member, : states[member, 1]]:
                distance = entry & 0xFFFF
                place = counts[member, distance]
                if distance <= limit and place < k:
                    out_distances[tile + member, place] = distance
                    out_rows[tile + member, place] = entry >> 16
                    counts[member, distance] += 1
