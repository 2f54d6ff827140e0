"""Keeping part of a dataset, before any image is decoded: some classes, and a frozen sample of whole groups.

The outcome depends only on ids, labels and groups: no library's random numbers are used.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress

import numpy as np

from cbirbench.api.config import Config
from cbirbench.api.dataset import Dataset, Item, Listing
from cbirbench.api.errors import InputError, unknown
from cbirbench.api.options import listed
from cbirbench.data.decoding import dicom_ids
from cbirbench.data.groups import decide_groups
from cbirbench.data.holdout import shuffle_key


@dataclass(frozen=True)
class Sample(Listing):
    """The images that were kept, with what only the whole listing could tell."""

    whole_size: int = 0
    splits: Mapping[str, Sequence[np.ndarray]] = field(default_factory=dict)  # those that ship with the dataset
    reference: Sequence[str] = ()  # as `Dataset.reference`, where that is known for this sample


def sampled(dataset: Dataset, whole: Listing, config: Config) -> Listing:
    """The listing itself, if the options leave nothing out. Its items are sorted by id."""
    listing, notes = whole, []
    if config.one_label and (several := sum(len(set(item.labels)) > 1 for item in listing.items)):
        listing = _only(listing, {item.id for item in listing.items if len(set(item.labels)) == 1})
        notes.append(f"Images left out because they have several labels: {several:,}.")
    if omitted := _classes_named(config.omit_classes, whole.items):
        listing = _only(listing, {item.id for item in listing.items if omitted.isdisjoint(item.labels)})
        notes.append(f"Classes left out, with all their images: {', '.join(sorted(omitted))}.")
    if config.sample and config.sample < (before := len(listing.items)):
        listing = _only(listing, frozen_sample(_with_groups(dataset, listing, config.group_from), config.sample))
        notes.append(f"A frozen sample of {len(listing.items):,} of {before:,} images, which divides no group.")
    if listing is whole:
        return whole
    if len(listing.items) < 2:
        raise InputError(
            f"--sample, --omit-classes and --one-label leave {len(listing.items)} of the {len(whole.items):,} "
            f"images of {dataset.title}. Keep more: a sample takes only whole groups."
        )
    ids = {item.id for item in listing.items}
    kept = np.array([item.id in ids for item in whole.items])
    shipped = {} if config.group_from else dataset.splits(whole.items)
    splits = {name: [np.fromiter(sides, np.uint8)[kept] for sides in repeats] for name, repeats in shipped.items()}
    listing = replace(listing, notes=[*whole.notes, *notes])
    return Sample(**vars(listing), whole_size=len(whole.items), splits=splits)


def frozen_sample(items: Sequence[Item], most: int) -> set[str]:
    """The ids of at most so many images, in whole groups, with about the same share of every class.

    A group counts under its rarest class. Each class's groups are shuffled, and the classes take turns in proportion.
    """
    groups: dict[tuple[bool, str], list[Item]] = defaultdict(list)
    for item in items:
        groups[bool(item.group), item.group or item.id].append(item)
    totals = Counter(label for item in items for label in set(item.labels))
    by_class = defaultdict(list)
    for key in sorted(groups, key=lambda key: (shuffle_key("sample", key[1]), key)):
        _, rarest = min((totals[label], label) for item in groups[key] for label in item.labels)
        by_class[rarest].append(key)
    turns = []
    for label, keys in by_class.items():
        *starts, total = accumulate((len(groups[key]) for key in keys), initial=0)
        turns += [(start / total, label, key) for start, key in zip(starts, keys, strict=True)]
    chosen: set[str] = set()
    for _, _, key in sorted(turns):
        if len(chosen) + len(groups[key]) <= most:
            chosen.update(item.id for item in groups[key])
    return chosen


def _classes_named(names: Sequence[str], items: Sequence[Item]) -> set[str]:
    """An entry is split at its commas unless it is a class's name as it stands."""
    classes = {label for item in items for label in item.labels}
    found = {piece for name in map(str, names) for piece in ([name] if name in classes else listed(name))}
    if missing := sorted(found - classes):
        raise unknown("class to omit", missing[0], classes)
    return found


def _with_groups(dataset: Dataset, listing: Listing, group_from: str | None) -> list[Item]:
    ids = [dicom_ids(item.image) if listing.has_images else ("", "") for item in listing.items]
    patients, studies = zip(*ids, strict=True)
    return decide_groups(listing, patients, studies, group_from, unit=dataset.group_unit).items


def _only(listing: Listing, ids: set[str]) -> Listing:
    rows = [id in ids for id in listing.row_ids]
    groupings = [
        replace(grouping, groups={id: group for id, group in grouping.groups.items() if id in ids})
        for grouping in listing.groupings
    ]
    return replace(
        listing,
        items=[item for item in listing.items if item.id in ids],
        groupings=groupings,
        row_ids=list(compress(listing.row_ids, rows)),
        row_names=[list(compress(column, rows)) for column in listing.row_names],
    )
