"""Holding out a share of each class, or assigning folds, without separating images that belong together.

The outcome depends only on ids, labels, links and the salt: no library's random numbers are used.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import fsum

import numpy as np

from cbirbench.api.dataset import Item


def shuffle_key(salt: str, name: str) -> bytes:
    """A sort key that shuffles names."""
    return hashlib.sha256(f"{salt}:{name}".encode(errors="surrogatepass")).digest()


def linked_sets(rows: int, links: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The connected sets of rows, each ascending."""
    parent = list(range(rows))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for a, b in links:
        parent[root(a)] = root(b)
    sets = defaultdict(list)
    for row in range(rows):
        sets[root(row)].append(row)
    return list(sets.values())


def linked_numbers(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each row, the first row that is connected to it. Each array holds the first row of the row's set."""
    numbers = np.arange(len(one))
    crossing = one != one[other]
    links = np.unique(np.column_stack([one[crossing], one[other[crossing]]]), axis=0)
    for rows in linked_sets(len(one), links.tolist()) if links.size else ():
        numbers[rows] = rows[0]
    return numbers[one]


def _units(items: Sequence[Item], groupings: Sequence[np.ndarray], salt: str) -> list[tuple[list[int], Counter[str]]]:
    """The sets of rows that must stay together, shuffled, each with its count of every class."""
    links = []
    for grouping in groupings:
        _, first, inverse = np.unique(grouping, return_index=True, return_inverse=True)
        links += [(row, other) for row, other in enumerate(first[inverse].tolist()) if row != other]
    units = sorted(linked_sets(len(items), links), key=lambda unit: shuffle_key(salt, items[unit[0]].id))
    return [(unit, Counter(label for row in unit for label in sorted(set(items[row].labels)))) for unit in units]


def assign_folds(items: Sequence[Item], groupings: Sequence[np.ndarray], count: int) -> np.ndarray:
    """Each item's fold, from 0. Items with the same number in any grouping stay together.

    The largest sets are assigned first, each to the fold that has the smallest share of its classes so far.
    """
    totals = Counter(label for item in items for label in set(item.labels))
    held: list[Counter[str]] = [Counter() for _ in range(count)]
    sizes, folds = [0] * count, np.empty(len(items), int)
    for unit, content in sorted(_units(items, groupings, "folds"), key=lambda pair: -len(pair[0])):
        shares = [fsum(fold[label] * n / totals[label] ** 2 for label, n in content.items()) for fold in held]
        _, _, chosen = min(zip(shares, sizes, range(count), strict=True))
        held[chosen].update(content)
        sizes[chosen] += len(unit)
        folds[unit] = chosen
    return folds


def hold_out(items: Sequence[Item], groupings: Sequence[np.ndarray], share: float, salt: str) -> np.ndarray:
    """A mask of about `share` of each class. Items with the same number in any grouping stay together.

    Every class keeps an image outside the mask, and gets one inside it wherever that is possible.
    """
    units = _units(items, groupings, salt)
    totals = Counter(label for item in items for label in set(item.labels))
    # Rounding the running total makes the classes' targets add up to the share of the whole.
    ends = np.floor(np.cumsum([totals[label] for label in sorted(totals)]) * share + 0.5 + 1e-9)
    targets = dict(zip(sorted(totals), np.diff(ends, prepend=0).tolist(), strict=True))
    held: Counter[str] = Counter()
    mask = np.zeros(len(items), bool)

    def take(unit: list[int], content: Counter[str]) -> None:
        if all(held[label] + count < totals[label] for label, count in content.items()):
            held.update(content)
            mask[unit] = True

    for unit, content in units:
        gaps = [(targets[label] - held[label], count) for label, count in content.items()]
        if sum(abs(gap) - abs(gap - count) for gap, count in gaps) > 0:
            take(unit, content)
    if len(held) < len(totals):
        for unit, content in sorted(units, key=lambda pair: len(pair[0])):
            if not mask[unit[0]] and not all(held[label] for label in content):
                take(unit, content)
    return mask
