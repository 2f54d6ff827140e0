"""Splits: which images train, which are searched, and which are queries."""

from dataclasses import replace

import numpy as np

from cbirbench.api.dataset import Side
from cbirbench.api.errors import InputError, unknown
from cbirbench.data import leaks
from cbirbench.data.folds import FEWEST_HELD_OUT, folds_of, given_folds, held_out
from cbirbench.data.group_out import leave_one_group_out, no_validation
from cbirbench.data.holdout import hold_out
from cbirbench.data.prepared import PreparedDataset
from cbirbench.data.split import GROUP_OUT, Split
from cbirbench.data.unseen_classes import FEWEST_CLASSES, with_unseen_classes
from cbirbench.data.validation import validation_within
from cbirbench.io.console import listed_briefly

QUERY_SHARE = 0.3
VALIDATION_SHARE = 0.2


def split_names(data: PreparedDataset) -> list[str]:
    """The splits that this dataset has. The first is its default."""
    if data.external:
        names = [name for name in split_names(data.external.home) if name != GROUP_OUT]
        # Two datasets give a split: one trains and is searched, all of it unless it has parts of its own.
        return list(dict.fromkeys(["held-out" if data.external.site else "given", *names]))
    names = ["random", "folds", "held-out", "unseen-classes", GROUP_OUT, *data.shipped_splits]
    if is_by_image(data, "random"):
        names.insert(0, "folds")
    has_queries = any(item.query_in or item.part in ("test", "validation") for item in data.items)
    if has_queries or len(given_folds(data)) > 1:
        names = ["given", "official", *names]
    return list(dict.fromkeys(names))


def is_by_image(data: PreparedDataset, name: str) -> bool:
    """Whether this is a dataset's published split that is made image by image, ignoring its groups."""
    return name == "random" and _home(data).groups is not None and not _home(data).split_by_group


def default_repeats(data: PreparedDataset, name: str) -> int:
    if name in ("given", "official") and name in data.shipped_splits:
        return len(data.shipped_splits[name])
    folds = _folds(_home(data), name)
    return 1 if folds is None else int(folds.max()) + 1


def make_split(data: PreparedDataset, name: str, repeat: int, *, validation: bool = False) -> Split:
    """The split to score. With `validation`, its test images are left out and others are the queries."""
    split = _without_leaks(data, raw_split(data, name, repeat), name)
    if validation:
        split = validation_split(data, split, name, repeat)
    if name != GROUP_OUT and (len(split.train) < 2 or len(data.classes_in(split.train)) < 2):
        raise InputError(f"The training part of {data.title} needs images of at least two classes.")
    if not data.share_a_class(split.queries, split.database):
        raise InputError(
            f"In the '{name}' split of {data.title}, no query shares a label with the database. "
            "Check that the classes are spelled alike in every part, or use --split random."
        )
    without_queries = np.setdiff1d(data.classes_in(split.database), data.classes_in(split.queries)).tolist()
    # A fold's missing classes are in the others.
    if without_queries and (validation or data.external or _folds(data, name) is None):
        names = [data.classes[number] for number in without_queries]
        split = split.noted(f"Classes that are in the database but have no query: {listed_briefly(names)}.")
    return split


def raw_split(data: PreparedDataset, name: str, repeat: int) -> Split:
    """The split as it is given or drawn, before any leaking query is dropped."""
    if name == GROUP_OUT and data.external:
        raise InputError(f"--split {name} makes every image a query. Leave out --test-site and --test-dataset.")
    if name not in split_names(data):
        raise unknown(f"split of {data.title}", name, split_names(data))
    split = _drawn(_home(data), name, repeat)
    if data.external:
        split = replace(split.among(data.external.home_rows), queries=data.external.queries, notes=())
    if name != "unseen-classes":
        return split
    if len(data.classes) < FEWEST_CLASSES:
        raise InputError(
            f"--split unseen-classes needs {FEWEST_CLASSES} classes, two to train on and two to search, "
            f"and {data.title} has {len(data.classes)}."
        )
    return with_unseen_classes(data, split, data.classes, "classes", repeat)


def _drawn(data: PreparedDataset, name: str, repeat: int) -> Split:
    """For `unseen-classes`, the split that the classes are then taken from."""
    if name in data.shipped_splits:
        repeats = data.shipped_splits[name]
        return _from_mask(repeats[repeat % len(repeats)])
    if name == GROUP_OUT:
        return leave_one_group_out(data)
    has_groups = data.groups is not None or len(given_folds(data)) >= FEWEST_HELD_OUT  # given folds may be by patient
    if name == "held-out" or (name == "unseen-classes" and has_groups):
        return held_out(folds_of(data, FEWEST_HELD_OUT), repeat)
    if (folds := _folds(data, name)) is not None:
        return _from_mask(folds == repeat % (folds.max() + 1))
    if name in ("given", "official"):
        return _given(data)
    return _from_mask(_drawn_share(data, name, np.arange(len(data)), QUERY_SHARE, f"split {repeat}"))


def validation_split(data: PreparedDataset, test: Split, name: str, repeat: int) -> Split:
    """The given validation part, minus what it shares with the test part, or else a piece of the training part."""
    if name == GROUP_OUT:
        raise no_validation()
    unseen_classes = name == "unseen-classes" and test.version > 1  # a stored split is tuned again as it first was
    if (name == "held-out" or unseen_classes) and name not in data.shipped_splits:
        return replace(validation_within(data, test.train, repeat, unseen_classes), version=test.version)
    notes = []
    if name in ("given", "official") and not given_folds(data) and _rows_of(data, "test").size:
        given = _rows_of(data, "validation")
        if data.external:
            given = np.intersect1d(given, data.external.home_rows)
        shared = leaks.shared_with(data, given, test.queries)
        if shared.any():
            notes.append(
                f"Validation images left out because they are copies of test images, or share a group with them: "
                f"{shared.sum():,} of {len(given):,}."
            )
        usable = given[~shared]
        trained_on = leaks.shared_with(data, usable, np.union1d(test.train, test.database))
        if usable.size and (name == "official" or not trained_on.all()):
            return _without_leaks(data, Split(test.train, test.database, usable, tuple(notes)), name)
        if given.size:
            notes.append("No given validation image is free of leaks, so a fifth of the training part is used instead.")
    held = _drawn_share(data, name, test.train, VALIDATION_SHARE, f"validation {repeat}")
    return _without_leaks(data, Split(test.train[~held], test.train[~held], test.train[held], tuple(notes)), name)


def _without_leaks(data: PreparedDataset, split: Split, name: str) -> Split:
    if name == GROUP_OUT:
        return leaks.described(data, split)
    by_image = is_by_image(data, name)
    if name in ("official", *data.published_splits) or (by_image and name in data.shipped_splits):
        return leaks.counted_leaks(data, split, name)
    return leaks.without_leaks(data, split, by_group=not by_image)


def _from_mask(sides: np.ndarray) -> Split:
    """From a mask of the queries, or from each image's `Side`."""
    both = sides == Side.BOTH
    masks = both | (sides == Side.TRAINING), both | (sides == Side.DATABASE), sides == Side.QUERY
    train, database, queries = map(np.flatnonzero, masks)
    return Split(train, database, queries)


def _rows_of(data: PreparedDataset, part: str) -> np.ndarray:
    return np.flatnonzero([part in (item.part or "train").split("+") for item in data.items])


def _given(data: PreparedDataset) -> Split:
    train, database, test = (_rows_of(data, part) for part in ("train", "database", "test"))
    split = Split(train if train.size else database, database if database.size else train, test)
    if test.size:
        return split
    split = replace(split, queries=_rows_of(data, "validation"))
    return split.noted("There is no test part, so the validation part gives the queries.")


def _home(data: PreparedDataset) -> PreparedDataset:
    """The images that are split."""
    return data.external.home if data.external else data


def _folds(data: PreparedDataset, name: str) -> np.ndarray | None:
    """Each image's fold, if the split is one whose repeats make every fold the queries in turn."""
    if name in data.shipped_splits:
        return None
    if name == "held-out":
        return folds_of(data, FEWEST_HELD_OUT)
    if name == "folds" or (name in ("given", "official") and len(given_folds(data)) > 1):
        return folds_of(data)
    return None


def _drawn_share(data: PreparedDataset, name: str, rows: np.ndarray, share: float, salt: str) -> np.ndarray:
    items = [data.items[row] for row in rows]
    groups = [] if data.groups is None or is_by_image(data, name) else [data.groups[rows]]
    mask = hold_out(items, [*groups, data.copies[rows]], share, salt)
    if groups and mask.mean() < share / 2:  # copies have chained most groups into one, as in `drawn_folds`
        mask = max(mask, hold_out(items, groups, share, salt), key=np.count_nonzero)
    if not mask.any():
        raise leaks.cannot_be_split(data, "at least one class needs two", bool(groups))
    return mask
