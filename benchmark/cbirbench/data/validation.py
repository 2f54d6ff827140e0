"""Validation splits, which are made as their test split is, from images that it neither searches for nor scores."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cbirbench.api.errors import InputError
from cbirbench.data import leaks
from cbirbench.data.folds import FEWEST_HELD_OUT, drawn_folds, held_out
from cbirbench.data.prepared import PreparedDataset
from cbirbench.data.split import Split
from cbirbench.data.unseen_classes import FEWEST_CLASSES, with_unseen_classes

_SEEN_CLASSES = "Too few classes or groups train for classes to be kept out again, so validation uses them all."


def validation_within(data: PreparedDataset, train: np.ndarray, repeat: int, unseen_classes: bool) -> Split:
    """A training part divided again into training, database and queries. The first division that can be scored."""
    part = data.subset(train)
    for split in _divisions(data, part, repeat, unseen_classes):
        split = _apart(part, split)
        searched = np.intersect1d(part.classes_in(split.queries), part.classes_in(split.database))
        if len(part.classes_in(split.train)) > 1 and len(searched) > 1:
            return leaks.described(data, split.among(train))
    raise InputError(
        f"The training part of {data.title} is too small to be divided again into training, database and queries, "
        "so there is no validation data. Leave out --tune, or in a sweep give --score-on test, or use --split folds."
    )


def _divisions(data: PreparedDataset, part: PreparedDataset, repeat: int, unseen_classes: bool) -> Iterator[Split]:
    """Those that are most like the test split come first."""
    splits = [*_by_site(part, repeat)] if data.external and data.external.site else []
    splits += _by_fold(part, repeat)
    classes = [part.classes[number] for number in part.classes_in(np.arange(len(part)))]
    if unseen_classes and len(classes) >= FEWEST_CLASSES:
        yield from (with_unseen_classes(part, split, classes, "validation classes", repeat) for split in splits)
    yield from (split.noted(_SEEN_CLASSES) if unseen_classes else split for split in splits)


def _by_fold(part: PreparedDataset, repeat: int) -> Iterator[Split]:
    folds = drawn_folds(part)
    if (count := int(folds.max()) + 1) >= FEWEST_HELD_OUT:
        yield from (held_out(folds, repeat + step) for step in range(count))


def _by_site(part: PreparedDataset, repeat: int) -> Iterator[Split]:
    """Another site gives the queries, if one has every class and at most half the images. The largest comes first."""
    names, counts = np.unique(np.asarray(part.sites), return_counts=True)
    classes = len(part.classes_in(np.arange(len(part))))
    for name in names[np.argsort(-counts, kind="stable")]:
        queries, rest = np.flatnonzero(part.sites == name), np.flatnonzero(part.sites != name)
        if len(queries) <= len(rest) and len(part.classes_in(queries)) == classes:
            for split in _by_fold(part.subset(rest), repeat):
                yield replace(split.among(rest), queries=queries).noted("Another site gives the validation queries.")
            return


def _apart(part: PreparedDataset, split: Split) -> Split:
    """Copies that chain groups together may be in several folds."""
    database = split.database[~leaks.shared_with(part, split.database, split.train)]
    queries = split.queries[~leaks.shared_with(part, split.queries, np.union1d(split.train, database))]
    return replace(split, database=database, queries=queries)
