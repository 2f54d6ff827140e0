"""Searching only for classes that were not trained on."""

from collections.abc import Sequence

import numpy as np

from cbirbench.data.holdout import shuffle_key
from cbirbench.data.prepared import PreparedDataset
from cbirbench.data.split import Split

FEWEST_CLASSES = 4  # two to train on, and two to search
VERSION = 2


def with_unseen_classes(data: PreparedDataset, split: Split, classes: Sequence[str], salt: str, repeat: int) -> Split:
    """Half of `classes` are searched, and the others train. An image with labels of both halves is in no part.

    Every second repeat swaps the halves of the one before it, so that no class is left unsearched.
    """
    swapped = repeat % 2
    order = sorted(classes, key=lambda label: shuffle_key(f"{salt} {repeat - swapped}", label))
    half = len(order) // 2
    searched = set(order[half:] if swapped else order[:half])
    only_searched = np.array([searched.issuperset(item.labels) for item in data.items])
    not_searched = np.array([searched.isdisjoint(item.labels) for item in data.items])
    return Split(
        split.train[not_searched[split.train]],
        split.database[only_searched[split.database]],
        split.queries[only_searched[split.queries]],
        (*split.notes, f"{len(searched)} of the {len(order)} classes are searched, and kept out of training."),
        version=VERSION,
    )
