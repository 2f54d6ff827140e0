"""`--test-dataset`: two datasets as one, in which the second's rows follow the first's and are the queries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cbirbench.api.dataset import Dataset, Item, Listing
from cbirbench.api.errors import InputError
from cbirbench.data.external import with_external
from cbirbench.data.holdout import linked_numbers
from cbirbench.data.missing_ids import is_missing
from cbirbench.data.pixels import ImageCache
from cbirbench.data.prepared import External, PreparedDataset, copy_numbers, facts_without_images, numbered_labels
from cbirbench.io.console import listed_briefly
from cbirbench.io.digests import digest

_PREFIX = "test-dataset/"
_IF_OTHER_PEOPLE = "If the ids only coincide, give --test-group-from dicom."


@dataclass(frozen=True, kw_only=True)
class TwoListings(Listing):
    home: Listing
    test: Listing
    test_dataset: Dataset
    test_group_from: str | None


def joined_listings(home: Listing, test: Listing, test_dataset: Dataset, group_from: str | None) -> TwoListings:
    """If either comes without its images, neither's are used."""
    _check_classes(home.items, test.items)
    has_images = home.has_images and test.has_images
    prefix = _prefix_for(home.items)
    row_ids, row_names = [], []
    if home.row_ids and test.row_ids:
        row_ids = [*home.row_ids, *(prefix + id for id in test.row_ids)]
        row_names = [row_ids, *([*ours, *theirs] for ours in home.row_names for theirs in test.row_names)]
    return TwoListings(
        _joined_items(home.items, test.items),
        has_images=has_images,
        row_ids=row_ids,
        row_names=row_names,
        home=replace(home, has_images=has_images),
        test=replace(test, has_images=has_images),
        test_dataset=test_dataset,
        test_group_from=group_from,
    )


def joined(
    home: PreparedDataset, test: PreparedDataset, copies: str, identical: np.ndarray | None, same_patients: bool
) -> PreparedDataset:
    """`copies` and `identical` are as in `prepare`. With `same_patients`, a DICOM id in both is one patient."""
    items, start = _joined_items(home.items, test.items), len(home)
    images = ImageCache(items if home.has_images else [])
    facts = images.facts(home.image_size) if home.has_images else facts_without_images(len(items), identical)
    identical, across = copy_numbers(facts, copies)
    groups = None
    if home.groups is not None or test.groups is not None:
        groups = np.concatenate([_groups_of(home), start + _groups_of(test)])
    known = _patients_in_both(facts.patients[:start], facts.patients[start:], test) & same_patients
    if known.all():
        raise InputError(f"Every patient of {test.title} has a DICOM id that {home.title} has too. {_IF_OTHER_PEOPLE}")
    data = replace(
        home,
        title=f"{home.title} tested on {test.title}",
        items=items,
        labels=numbered_labels([item.labels for item in items], home.classes),
        groups=groups,
        group_unit="image" if test.groups is None else test.group_unit,
        identical=identical,
        copies=linked_numbers(across, np.concatenate([home.copies, start + test.copies])),
        images=images,
        fingerprint=digest([home.fingerprint, test.fingerprint, np.flatnonzero(known).tolist()]),
        notes=(*home.notes, *_notes(home, test, known)),
    )
    return with_external(data, External(home, np.arange(start), start + np.flatnonzero(~known)))


def _check_classes(home: Sequence[Item], test: Sequence[Item]) -> None:
    """The test dataset may lack some of the classes."""
    ours, theirs = ({label for item in items for label in item.labels} for items in (home, test))
    if strange := sorted(theirs - ours):
        raise InputError(
            f"--test-dataset has classes that --dataset lacks: {listed_briefly(strange, 30)}. "
            f"Those of --dataset that it lacks are: {listed_briefly(sorted(ours - theirs), 30) or 'none'}. "
            "Spell the classes alike in both, or take those images out."
        )


def _prefix_for(home: Sequence[Item]) -> str:
    """One that no id or group of the first dataset starts with."""
    prefix = _PREFIX
    while any(item.id.startswith(prefix) or (item.group or "").startswith(prefix) for item in home):
        prefix += _PREFIX
    return prefix


def _joined_items(home: Sequence[Item], test: Sequence[Item]) -> list[Item]:
    """All the test dataset's images are queries, whatever parts or folds it gives them."""
    prefix = _prefix_for(home)
    unplaced = (replace(item, part=None, fold=None, query_in=()) for item in test)
    return [*home, *(replace(item, id=prefix + item.id, group=item.group and prefix + item.group) for item in unplaced)]


def _groups_of(data: PreparedDataset) -> np.ndarray:
    return data.identical if data.groups is None else data.groups


def _patients_in_both(ours: Sequence[str], theirs: Sequence[str], test: PreparedDataset) -> np.ndarray:
    """A mask of the test images in whose group is a DICOM patient of the first dataset."""
    ids = {id for id in set(ours) if not is_missing(id)}
    named = np.array([len(ids) > 1 and id in ids for id in theirs])  # one id for all is an anonymiser's
    return np.isin(_groups_of(test), _groups_of(test)[named])


def _notes(home: PreparedDataset, test: PreparedDataset, known: np.ndarray) -> list[str]:
    notes = [f"In the test dataset: {note}" for note in test.notes]
    if known.any():
        cause = "their DICOM patient id is in both datasets"
        notes.append(f"Queries dropped because {cause}: {known.sum():,}. {_IF_OTHER_PEOPLE}")
    kept = {item.group for item, is_known in zip(test.items, known, strict=True) if not is_known}
    if alike := (kept - {None}) & {item.group for item in home.items}:
        notes.append(f"Group ids that both datasets use, which are taken for different patients: {len(alike):,}.")
    return notes
