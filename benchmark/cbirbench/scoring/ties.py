"""Metrics of one query as exact means over all orders of tied items.

A ranking is a list of tie groups, nearest first: `sizes` items in each, `hits` of them relevant.
docs/metrics.md has the formulas.
"""

import math
from typing import Any

import numpy as np
from numba import njit

# The columns of `overall`.
RELEVANT, AVERAGE_PRECISION, CHANCE, RETRIEVAL_RATE, ROC_AREA, OVERALL_COLUMNS = range(6)


@njit(nogil=True, cache=True)
def _harmonic_span(after: int, count: int) -> float:
    """1 / (after + 1) + ... + 1 / (after + count)."""
    total, end = 0.0, after + count
    while after < end and (after < 40 or end - after < 4):
        after += 1
        total += 1.0 / after
    if after < end:  # the asymptotic series, exact to float64 from 40 on
        a, b = 1.0 / after, 1.0 / end
        total += math.log1p((end - after) * a) + (b - a) / 2 - (b**2 - a**2) / 12
        total += (b**4 - a**4) / 120 - (b**6 - a**6) / 252
    return total


@njit(nogil=True, cache=True)
def _precision_sum(size: int, hits: int, taken: int, before: int, hits_before: int, span: float) -> float:
    """The mean sum of precisions at the hits among a group's first `taken` places."""
    slope = (hits - 1) / (size - 1) if size > 1 else 0.0
    return hits / size * (slope * taken + (hits_before + 1 - slope * (before + 1)) * span)


@njit(nogil=True, cache=True)
def chance(size: int, relevant: int) -> float:
    """The mean AP of a random ranking, which is that of one tie."""
    return _precision_sum(size, relevant, size, 0, 0, _harmonic_span(0, size)) / relevant


@njit(nogil=True, cache=True)
def _mean_over_hits(size: int, hits: int, taken: int, before: int, hits_before: int, so_far: float) -> float:
    """AP divided by the hits found, averaged over the hypergeometric number of hits in the cut group."""
    span = _harmonic_span(before, taken)
    mode = (taken + 1) * (hits + 1) // (size + 2)
    total = weights = 0.0
    for step in (1, -1):  # outwards from the likeliest count, so that no weight overflows
        found, weight = mode, 1.0
        while weight > 1e-18:
            if step == 1 or found != mode:
                weights += weight
                if hits_before + found:
                    inside = _precision_sum(taken, found, taken, before, hits_before, span)
                    total += weight * (so_far + inside) / (hits_before + found)
            misses_left = size - hits - taken + found
            if step == 1:
                weight *= (hits - found) * (taken - found) / ((found + 1) * (misses_left + 1))
            else:
                weight *= found * misses_left / ((hits - found + 1) * (taken - found + 1))
            found += step
    return total / weights


@njit(nogil=True, cache=True)
def _chance_of_a_hit(size: int, hits: int, taken: int) -> float:
    """1 - C(size - hits, taken) / C(size, taken), in which `hits` and `taken` may change places."""
    fewer, more, missed = min(hits, taken), max(hits, taken), 1.0
    for place in range(fewer):
        missed *= (size - more - place) / (size - place)
        if missed < 1e-18:
            break
    return 1 - missed


@njit(nogil=True, cache=True, error_model="numpy", inline="always")
def _untied_run(
    sizes: np.ndarray, hits: np.ndarray, group: int, before: int, hits_before: int, end: int, most_misses: int
) -> tuple[int, int, int, float, int]:
    """Pass over lone hits and groups of misses, stopping short of the rank `end` and within `most_misses`.

    Returns the three counters, the sum of the hits' precisions, and the number of pairs of a hit and a later miss.
    """
    precisions, pairs = 0.0, 0
    while group < len(sizes):
        size, found = sizes[np.uint64(group)], hits[np.uint64(group)]
        if (size * found > 1) | (before + size >= end) | (before + size - hits_before - found > most_misses):
            break
        precisions += found * (hits_before + 1) / (before + 1)
        pairs += (size - found) * hits_before
        group, before, hits_before = group + 1, before + size, hits_before + found
    return group, before, hits_before, precisions, pairs


@njit(nogil=True, cache=True)
def score_groups(
    sizes: np.ndarray,
    hits: np.ndarray,
    cutoffs: np.ndarray,
    named: np.ndarray,
    false_rates: np.ndarray,
    overall: np.ndarray,
    at_cutoffs: np.ndarray,
    true_rates: np.ndarray,
) -> None:
    """Score each row of groups. A query with nothing relevant gets only its `RELEVANT` column.

    `at_cutoffs[query, i]` gets the hits in the top `cutoffs[i]`, and if `named[i]` its AP, its AP by hits found, and
    the chance that it has a hit. `true_rates` gets the ROC curve at `false_rates`. Both of those lists ascend.
    """
    for query in range(len(sizes)):
        everything, relevant = sizes[query].sum(), hits[query].sum()
        overall[query, RELEVANT] = relevant
        if relevant == 0:
            continue
        others = everything - relevant
        before = hits_before = cutoff = point = 0
        so_far = area = 0.0
        group = 0
        while group < sizes.shape[1]:
            # Among real distances, long runs of groups have no tied hit and reach no cut-off or point of the curve.
            end = min(cutoffs[cutoff] if cutoff < len(cutoffs) else everything, everything)
            end = min(end, relevant) if before < relevant else end
            most_misses = int(false_rates[point] * others) if point < len(false_rates) else others
            group, before, hits_before, precisions, pairs = _untied_run(
                sizes[query], hits[query], group, before, hits_before, end, most_misses
            )
            so_far, area = so_far + precisions, area + pairs
            if group == sizes.shape[1]:
                break
            size, found = sizes[query, group], hits[query, group]
            group += 1
            if size == 0:
                continue
            while cutoff < len(cutoffs) and (cutoffs[cutoff] <= before + size or before + size == everything):
                taken = min(cutoffs[cutoff] - before, size)
                at_cutoffs[query, cutoff, 0] = hits_before + found * taken / size
                if named[cutoff]:
                    inside = _precision_sum(size, found, taken, before, hits_before, _harmonic_span(before, taken))
                    at_cutoffs[query, cutoff, 1] = (so_far + inside) / min(cutoffs[cutoff], relevant)
                    at_cutoffs[query, cutoff, 2] = _mean_over_hits(size, found, taken, before, hits_before, so_far)
                    at_cutoffs[query, cutoff, 3] = 1.0 if hits_before else _chance_of_a_hit(size, found, taken)
                cutoff += 1
            if before < relevant <= before + size:
                overall[query, RETRIEVAL_RATE] = (hits_before + found * (relevant - before) / size) / relevant
            misses, misses_before = size - found, before - hits_before
            while point < len(false_rates) and false_rates[point] * others < misses_before + misses:
                share = (false_rates[point] * others - misses_before) / misses
                true_rates[query, point] = (hits_before + found * share) / relevant
                point += 1
            area += misses * (hits_before + found / 2)
            if found:
                so_far += _precision_sum(size, found, size, before, hits_before, _harmonic_span(before, size))
            before += size
            hits_before += found
        overall[query, AVERAGE_PRECISION] = so_far / relevant
        overall[query, CHANCE] = chance(everything, relevant)
        if others:
            overall[query, ROC_AREA] = area / others / relevant
            true_rates[query, point:] = 1.0


@njit(nogil=True, cache=True)
def groups_of_sorted(everything: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Sizes and hits, as (2, 1, groups), from all of a query's distances and its relevant ones, both sorted.

    The misses between two hits become one group, since their order changes no metric.
    """
    groups = np.zeros((2, 1, 2 * len(relevant) + 1), np.int64)
    place = hit = group = 0
    while hit < len(relevant):
        value = relevant[hit]
        start = place
        while everything[place] < value:
            place += 1
        groups[0, 0, group] = place - start
        start, first_hit = place, hit
        while place < len(everything) and everything[place] == value:
            place += 1
        while hit < len(relevant) and relevant[hit] == value:
            hit += 1
        groups[0, 0, group + 1], groups[1, 0, group + 1] = place - start, hit - first_hit
        group += 2
    groups[0, 0, group] = len(everything) - place
    return groups


@njit(nogil=True, cache=True)
def groups_of_keys(keys: np.ndarray, relevant: int) -> np.ndarray:
    """The same groups from sorted keys: twice a whole number that orders as the distance does, plus 1 for a hit."""
    # Unsigned indices spare numba its test for negative ones.
    at, places, found = np.uint64, np.empty(relevant + 1, np.uint32), 0
    for place in range(len(keys)):  # with no branch, since hits cannot be predicted
        places[at(found)] = place
        found += keys[place] & 1
    groups = np.empty((2, 1, 2 * relevant + 1), np.int64)
    sizes, hits = groups[0, 0], groups[1, 0]
    done = hit = group = 0
    while hit < relevant:
        start = first_hit = int(np.int64(places[at(hit)]))
        key, end = keys[at(start)], start + 1
        while start > 0 and keys[at(start - 1)] == key - 1:  # a tie's misses come just before its hits
            start -= 1
        while end < len(keys) and keys[at(end)] == key:
            end += 1
        sizes[at(group)], hits[at(group)] = start - done, 0
        sizes[at(group + 1)], hits[at(group + 1)] = end - start, end - first_hit
        done, hit, group = end, hit + end - first_hit, group + 2
    groups[:, :, group:] = 0
    sizes[group] = len(keys) - done
    return groups


def groups_of(distances: np.ndarray, relevant: np.ndarray, depth: int) -> tuple[np.ndarray, Any]:
    """The tie groups of one query's distances, in any order, with a mask of the relevant ones.

    Also the distance at the rank `depth`, or at the last rank if there are fewer.
    """
    last = min(depth, len(distances)) - 1
    if last < 0 or distances.dtype != np.float32 or distances.min() < 0:
        ordered = np.sort(distances)
        return groups_of_sorted(ordered, np.sort(distances.compress(relevant))), ordered[last] if last >= 0 else 0
    # Such floats sort as their bits do, and the sign's bit is free to carry relevance through a single sort.
    keys = distances.view(np.uint32) << 1
    keys |= relevant
    keys.sort()
    return groups_of_keys(keys, np.count_nonzero(relevant)), (keys[last] >> 1).view(np.float32)
