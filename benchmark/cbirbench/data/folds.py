"""Folds, and the splits that rotate through them."""

from functools import lru_cache

import numpy as np

from cbirbench.data import leaks
from cbirbench.data.holdout import assign_folds
from cbirbench.data.prepared import PreparedDataset
from cbirbench.data.split import Split

FOLDS = 5
FEWEST_HELD_OUT = 3  # one fold for each part


def given_folds(data: PreparedDataset) -> list[str]:
    return sorted({item.fold for item in data.items if item.fold}, key=lambda fold: (len(fold), fold))


@lru_cache(maxsize=1)  # every repeat asks for the same folds
def folds_of(data: PreparedDataset, fewest: int = 2) -> np.ndarray:
    """Each image's fold, from 0: the data's own if it gives at least `fewest`. An image that it gives none has -1."""
    if len(names := given_folds(data)) >= fewest:
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers.get(item.fold or "", -1) for item in data.items])
    folds = drawn_folds(data)
    if folds.max() + 1 < fewest:
        needed = "at least one class needs two" if fewest == 2 else "training, database and queries need three"
        raise leaks.cannot_be_split(data, needed, data.groups is not None)
    return folds


def drawn_folds(data: PreparedDataset) -> np.ndarray:
    """Folds that keep groups and copies whole. Fewer than five groups make fewer folds."""
    groups = [] if data.groups is None else [data.groups]

    def smallest(folds: np.ndarray) -> int:
        return int(np.bincount(folds, minlength=FOLDS).min())

    folds = assign_folds(data.items, [*groups, data.copies], FOLDS)
    if groups and smallest(folds) < len(data) / FOLDS / 2:
        # Blank images can chain most groups into one. Such copies are dropped from the queries instead.
        by_group_alone = assign_folds(data.items, groups, FOLDS)
        folds = max(folds, by_group_alone, key=lambda option: (option.max(), smallest(option)))
    return folds


def held_out(folds: np.ndarray, repeat: int) -> Split:
    """One fold gives the queries. Of those after it, the first half train and the rest are the database.

    Training gets the odd fold, and the images that are in no fold.
    """
    count = int(folds.max()) + 1
    place = np.where(folds < 0, 1, (folds - repeat) % count)
    is_database = place > count // 2
    return Split(np.flatnonzero((place > 0) & ~is_database), np.flatnonzero(is_database), np.flatnonzero(place == 0))
