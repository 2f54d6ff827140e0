"""Holding out a share of each class, without parting images that belong together.

The outcome depends only on ids, labels, links and the salt: no library's random numbers are used.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from cbirbench.api.dataset import Item


def draw(salt: str, name: str) -> bytes:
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


def hold_out(items: Sequence[Item], bonds: Sequence[np.ndarray], share: float, salt: str) -> np.ndarray:
    """A mask of about `share` of each class. Items with the same number in any bond stay together.

    Every class keeps an image outside the mask, and gets one inside it wherever that is possible.
    """
    links = []
    for bond in bonds:
        _, first, inverse = np.unique(bond, return_index=True, return_inverse=True)
        links += [(row, other) for row, other in enumerate(first[inverse].tolist()) if row != other]
    units = sorted(linked_sets(len(items), links), key=lambda unit: draw(salt, items[unit[0]].id))
    contents = [Counter(label for row in unit for label in set(items[row].labels)) for unit in units]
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

    for unit, content in zip(units, contents, strict=True):
        gaps = [(targets[label] - held[label], count) for label, count in content.items()]
        if sum(abs(gap) - abs(gap - count) for gap, count in gaps) > 0:
            take(unit, content)
    if len(held) < len(totals):
        for unit, content in sorted(zip(units, contents, strict=True), key=lambda pair: len(pair[0])):
            if not mask[unit[0]] and not all(held[label] for label in content):
                take(unit, content)
    return mask
