"""A dataset made ready: sorted, numbered, decoded and fingerprinted."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import get_args

import numpy as np

from cbirbench.api.config import ProtocolSettings, checked
from cbirbench.api.dataset import Dataset, Item, Listing, Part
from cbirbench.api.errors import InputError, unknown
from cbirbench.api.failures import explain
from cbirbench.api.limits import MAX_IMAGES
from cbirbench.data.groups import decide_groups
from cbirbench.data.holdout import linked_sets
from cbirbench.data.missing_ids import is_missing
from cbirbench.data.pixels import Facts, ImageCache
from cbirbench.data.samples import Sample
from cbirbench.io.console import counted, log
from cbirbench.io.digests import array_digest, digest


@dataclass(frozen=True, eq=False)
class External:
    """Queries from another site or dataset. They take the place of the queries of every split of the home images."""

    home: "PreparedDataset"
    home_rows: np.ndarray
    queries: np.ndarray
    site: str = ""  # empty if they are another dataset

    @property
    def site_digest(self) -> str:
        """What tells this site's runs from another's, without its name."""
        return array_digest(self.queries.astype("<i8")) if self.site else ""


@dataclass(frozen=True, eq=False)
class PreparedDataset:
    """Every array has one row an item, and the items are sorted by id."""

    title: str
    items: Sequence[Item]
    classes: tuple[str, ...]
    labels: np.ndarray  # int32 class numbers, or a boolean matrix if any image has several labels
    groups: np.ndarray | None  # an image of no known group is a group of its own
    group_unit: str  # what the groups are, such as "patient"
    group_origin: str  # where they were read, such as "the column lesion_id"
    identical: np.ndarray  # images with equal pixels have equal numbers
    copies: np.ndarray  # and here, so do images that were saved again, resized, flipped or turned
    split_by_group: bool  # whether even the `random` split keeps groups whole
    shipped_splits: dict[str, list[np.ndarray]]  # for each repeat, each image's `Side`
    published_splits: tuple[str, ...]  # those of them whose leaks are counted, not dropped
    image_size: int
    images: ImageCache
    fingerprint: str
    notes: tuple[str, ...]
    has_images: bool = True  # if not, `images` is empty and `image_size` is 0
    external: External | None = None

    def __len__(self) -> int:
        return len(self.items)

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @cached_property
    def channels(self) -> int:
        return max(self.images.facts().channels) if self.has_images else 0

    @cached_property
    def has_mask(self) -> np.ndarray:
        return np.array([item.mask is not None for item in self.items])

    @cached_property
    def sites(self) -> np.ndarray | None:
        """The name of each image's hospital or clinic, which is "" where it is unknown. None if no image has one."""
        names = [item.site or "" for item in self.items]
        return np.array(names) if any(names) else None

    @cached_property
    def site_numbers(self) -> np.ndarray | None:
        """A number for each image's site, or -1 where it is empty or a word such as "unknown"."""
        if self.sites is None:
            return None
        names, numbers = np.unique(self.sites, return_inverse=True)
        unknown = np.array([is_missing(name) for name in names])
        return np.where(unknown[numbers], -1, numbers).astype(np.int32)

    def classes_in(self, rows: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self.labels[rows].any(axis=0)) if self.multi_label else np.unique(self.labels[rows])

    def share_a_class(self, rows: np.ndarray, others: np.ndarray) -> bool:
        return bool(np.intersect1d(self.classes_in(rows), self.classes_in(others)).size)

    def subset(self, rows: np.ndarray) -> "PreparedDataset":
        """These rows alone, to draw a split from. It has no images, and classes and groups keep their numbers."""
        return replace(
            self,
            items=[self.items[row] for row in rows.tolist()],
            labels=self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
            identical=self.identical[rows],
            copies=self.copies[rows],
            shipped_splits={name: [mask[rows] for mask in masks] for name, masks in self.shipped_splits.items()},
            image_size=0,
            images=ImageCache([]),
            has_images=False,
            external=None,
        )


def list_items(dataset: Dataset, data_dir: Path | None, needs_images: bool = True) -> Listing:
    """The dataset's listing, checked and sorted by id."""
    _check_settings(dataset)
    if data_dir is not None and not data_dir.is_dir():
        problem = "is not a folder. If it is an archive, unpack it first" if data_dir.exists() else "does not exist"
        raise InputError(f"--data-dir {data_dir} {problem}.")
    try:
        read = dataset.listing if needs_images else dataset.listing_without_images
        listing = read(data_dir and data_dir.absolute())
    except InputError:
        raise
    except Exception as error:
        where = f"with --data-dir {data_dir}" if data_dir else "without --data-dir"
        raise InputError(f"The dataset {dataset.title} could not be listed {where}: {explain(error)}") from error
    for notice in listing.notices:
        log(notice)
    items = sorted(listing.items, key=lambda item: item.id)
    if not 2 <= len(items) <= MAX_IMAGES:
        raise InputError(f"{dataset.title} has {len(items):,} images; a dataset needs from 2 to {MAX_IMAGES:,}.")
    for before, item in zip([None, *items], items, strict=False):
        if before and before.id == item.id:
            raise InputError(f"{dataset.title} lists the id '{item.id}' twice. Ids must be unique.")
        if not item.labels or isinstance(item.labels, str) or not all(isinstance(x, str) for x in item.labels):
            raise InputError(f"{dataset.title}: the labels of '{item.id}' must be a tuple of strings.")
        if item.part not in (None, *get_args(Part)):
            raise unknown(f"part of '{item.id}' in {dataset.title}", str(item.part), get_args(Part))
    return replace(listing, items=items)


def _check_settings(dataset: Dataset) -> None:
    """A dataset's part of the protocol must pass the same checks as the options that it stands in for."""
    try:
        for setting in fields(ProtocolSettings):
            checked(setting.name, getattr(dataset, setting.name, None))
    except InputError as error:
        raise InputError(f"The dataset {dataset.title} has a setting that is not allowed: {error}") from None
    if not isinstance(dataset.learning_rate, Real) or not 0 < dataset.learning_rate < math.inf:
        raise InputError(f"The `learning_rate` of the dataset {dataset.title} must be a number above 0.")


def prepare(
    dataset: Dataset,
    listing: Listing,
    image_size: int | None,
    group_from: str | None = None,
    copies: str = "near",
    identical: np.ndarray | None = None,
) -> PreparedDataset:
    """Decode what is not yet cached, and settle which images belong together.

    With an `image_size` of 0, no pixels are stored, and with None the size is the dataset's.
    Only a listing without images uses `identical`, which has equal numbers for the items that are known to be copies.
    """
    images = ImageCache(listing.items if listing.has_images else [])
    if listing.has_images:
        size = (dataset.image_size or images.natural_size()) if image_size is None else image_size
        facts = images.facts(size)
    else:
        size, facts = 0, facts_without_images(len(listing.items), identical)
    groups = decide_groups(listing, facts.patients, facts.studies, group_from, unit=dataset.group_unit)
    items, regrouped = groups.items, group_from is not None
    notes = [f"{counted(count, 'image')}, {conversion}." for conversion, count in sorted(facts.conversions.items())]
    notes += [*listing.notes, *groups.notes]
    if groups.origin and (regrouped or [i.group for i in items] != [i.group for i in listing.items]):
        log(groups.described())
    if copies == "exact" and facts.near_copies:
        notes.append("With --copies exact, near copies may be on both sides of the split.")

    described = list(map(_described, items))
    fingerprint = digest([described, facts.pixels, facts.masks])
    # The files may match where the pixels do not, since JPEG decoders differ.
    sample = listing if isinstance(listing, Sample) else None
    reference, listed = (sample.reference, sample.whole_size) if sample else (dataset.reference, len(items))
    if reference and digest([described, facts.files, facts.masks]) in reference:
        fingerprint = reference[0]
    if dataset.official_size not in (None, listed):
        notes.append(f"Not the official dataset: this copy has {listed:,} of {dataset.official_size:,} images.")
    elif reference and not regrouped and fingerprint not in reference:
        notes.append("Not the official dataset: this copy's images differ from the reference copy's.")

    classes = tuple(sorted({label for item in items for label in item.labels}))
    known_groups = any(item.group for item in items)
    shipped = {} if regrouped else sample.splits if sample else dataset.splits(items)
    shipped = {**shipped, **_overlapping_folds(items)}
    identical, with_near = copy_numbers(facts, copies)
    return PreparedDataset(
        title=dataset.title,
        items=items,
        classes=classes,
        labels=numbered_labels([item.labels for item in items], classes),
        groups=_numbered([item.group or row for row, item in enumerate(items)]) if known_groups else None,
        group_unit=groups.unit,
        group_origin=groups.origin,
        identical=identical,
        copies=with_near,
        split_by_group=known_groups and (dataset.split_by_group or regrouped),
        shipped_splits={name: [np.fromiter(q, np.uint8) for q in repeats] for name, repeats in shipped.items()},
        published_splits=dataset.published_splits,
        image_size=size,
        images=images,
        fingerprint=fingerprint,
        notes=tuple(notes),
        has_images=listing.has_images,
    )


def _described(item: Item) -> tuple[object, ...]:
    """What the fingerprint covers. An unknown site is left out, so that data without sites keeps its fingerprint."""
    facts = (item.id, sorted(set(item.labels)), item.group, item.part, item.fold)
    return (*facts, *filter(None, (item.site, item.query_in)))


def _overlapping_folds(items: Sequence[Item]) -> dict[str, list[list[bool]]]:
    """The given split, if the items say in which folds they are queries."""
    folds = sorted({fold for item in items for fold in item.query_in}, key=lambda fold: (len(fold), fold))
    masks = [[fold in item.query_in for item in items] for fold in folds]
    return {"given": masks, "official": masks} if masks else {}


def facts_without_images(count: int, identical: np.ndarray | None) -> Facts:
    """Which items are copies stands in for their pixels, so the fingerprint does not depend on any one backbone."""
    numbers = np.arange(count) if identical is None else _numbered(identical.tolist())
    return Facts(pixels=list(map(str, numbers.tolist())), patients=[""] * count, studies=[""] * count)


def class_counts(items: Sequence[Item]) -> dict[str, int]:
    return dict(sorted(Counter(label for item in items for label in set(item.labels)).items()))


def _numbered(names: Sequence[Hashable]) -> np.ndarray:
    """For each name, the row at which it first stands."""
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(name, row) for row, name in enumerate(names)])


def copy_numbers(facts: Facts, copies: str) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the first that is identical, and the first that counts as a copy under this `--copies`."""
    identical = _numbered(facts.pixels)
    return identical, _with_near_copies(identical, facts.near_copies) if copies == "near" else identical


def _with_near_copies(identical: np.ndarray, pairs: Sequence[tuple[int, int, float]]) -> np.ndarray:
    """Each pair names the first of its identical images, and each set is numbered by its first row."""
    numbers = np.arange(len(identical))
    for rows in linked_sets(len(identical), [pair[:2] for pair in pairs]) if pairs else ():
        numbers[rows] = rows[0]
    return numbers[identical]


def numbered_labels(labels: Sequence[Sequence[str]], classes: Sequence[str]) -> np.ndarray:
    number = {name: index for index, name in enumerate(classes)}
    if all(len(set(names)) == 1 for names in labels):
        return np.array([number[names[0]] for names in labels], np.int32)
    matrix = np.zeros((len(labels), len(classes)), bool)
    for row, names in zip(matrix, labels, strict=True):
        row[[number[name] for name in names]] = True
    return matrix
