"""Leaving one group out: every image is a query, and searches all the images outside its own group."""

from collections.abc import Iterable

import numpy as np

from cbirbench.api.errors import InputError
from cbirbench.data import leaks
from cbirbench.data.holdout import linked_numbers
from cbirbench.data.prepared import PreparedDataset
from cbirbench.data.split import Split

_NOTE = (
    "Each query's own group and copies are left out of its ranking. No method is given any label; "
    "one that learns without labels is fitted once, on all the images."
)


def leave_one_group_out(data: PreparedDataset) -> Split:
    """Groups that share a copy of an image are left out together."""
    rows, notes = np.arange(len(data)), [_NOTE]
    units = data.copies if data.groups is None else linked_numbers(data.groups, data.copies)
    if data.groups is not None and 2 * _largest(units) > len(data) and _largest(units) > _largest(data.groups):
        # Blank images can chain most groups into one. Such copies are dropped instead.
        is_shared = np.isin(data.copies, data.copies[data.groups != data.groups[data.copies]])
        rows, units = rows[~is_shared], data.groups[~is_shared]
        notes.append(f"Images dropped because they have copies in other groups: {is_shared.sum():,}.")
    if not any(_has_several(units[of_class]) for of_class in _classes(data.labels[rows])):
        raise leaks.cannot_be_split(data, "at least one class needs two", data.groups is not None)
    return Split(rows[:0], rows, rows, tuple(notes), units=units)


def no_validation() -> InputError:
    return InputError(
        "Under --split leave-one-group-out every image is a test query, so there is no validation data. "
        "Choose parameters on other data, or give --split held-out. A sweep needs --score-on test."
    )


def _largest(numbers: np.ndarray) -> int:
    return int(np.bincount(numbers).max())


def _has_several(numbers: np.ndarray) -> bool:
    return bool((numbers != numbers[:1]).any())


def _classes(labels: np.ndarray) -> Iterable[np.ndarray]:
    """A mask of each class's images."""
    return labels.T if labels.ndim == 2 else (labels == number for number in np.unique(labels))
