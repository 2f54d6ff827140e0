"""The leak audit: a dataset's contents, its duplicate images, and the groups on both sides of its split."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cbirbench.api.dataset import Dataset, Listing
from cbirbench.api.errors import InputError
from cbirbench.api.images import Rows
from cbirbench.data.evidence import shown_path
from cbirbench.data.leaks import NO_GROUPS
from cbirbench.data.pixels import UnreadableImages
from cbirbench.data.prepared import PreparedDataset, class_counts, list_items, prepare
from cbirbench.data.split import Split
from cbirbench.data.splits import default_repeats, raw_split, split_names


@dataclass(frozen=True)
class Finding:
    """Images that are the same, or nearly."""

    rows: Sequence[int]
    across_parts: bool
    different_labels: bool
    correlation: float | None = None  # of a near copy


@dataclass(frozen=True)
class Audit:
    data: PreparedDataset
    pixels: Rows
    split: str
    parts: list[str]  # of each image
    exact: list[Finding]
    near: list[Finding]
    duplicated_queries: int
    nearly_duplicated_queries: int
    shared_groups: list[str] | None
    unreadable: list[str]
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        items = self.data.items
        by_part = defaultdict(list)
        for item, part in zip(items, self.parts, strict=True):
            by_part[part].append(item)
        return {
            "dataset": self.data.title,
            "split": self.split,
            "images": len(items),
            "distinct_images": len(np.unique(self.data.identical)),
            "classes": class_counts(items),
            "parts": {part: class_counts(by_part[part]) for part in sorted(by_part)},
            "masks": int(self.data.has_mask.sum()),
            "groups": len({item.group for item in items} - {None}) or None,
            "groups_from": self.data.group_origin or None,
            "queries_duplicated_in_database": self.duplicated_queries,
            "queries_nearly_duplicated_in_database": self.nearly_duplicated_queries,
            "groups_on_both_sides": self.shared_groups,
            "exact_copies": self._described(self.exact),
            "near_copies": self._described(self.near),
            "unreadable": self.unreadable,
            "notes": self.notes,
        }

    def _described(self, findings: list[Finding]) -> dict[str, Any]:
        return {
            "within_parts": sum(not finding.across_parts for finding in findings),
            "across_parts": sum(finding.across_parts for finding in findings),
            "with_different_labels": sum(finding.different_labels for finding in findings),
            "sets": [[shown_path(self.data.items[row]) for row in finding.rows] for finding in findings],
        }


def audit(dataset: Dataset, data_dir: Path | None, split: str | None, group_from: str | None) -> Audit:
    """A given split is audited as it is given, before any query is dropped from it."""
    listing, unreadable = list_items(dataset, data_dir), {}
    try:
        data = prepare(dataset, listing, None, group_from)
    except UnreadableImages as error:
        unreadable = error.problems
        if len(unreadable) == len(listing.items):
            raise
        data = prepare(dataset, _without(listing, unreadable.keys()), None, group_from)
    name, notes = split or split_names(data)[0], [*data.notes]
    try:
        splits = [raw_split(data, name, repeat) for repeat in range(default_repeats(data, name))]
    except InputError as error:
        if split is not None:
            raise
        splits, notes = [], [*notes, str(error)]
    if data.groups is None:
        notes.append(NO_GROUPS)
    parts = _parts(data, name, splits)

    def finding(rows: Sequence[int], correlation: float | None = None) -> Finding:
        labels = {frozenset(data.items[row].labels) for row in rows}
        return Finding(rows, len({parts[row] for row in rows}) > 1, len(labels) > 1, correlation)

    same = defaultdict(list)
    for row, first in enumerate(data.identical.tolist()):
        same[first].append(row)
    pixels = data.images.pixels(data.image_size, np.arange(len(data)))
    near = []
    for first, second, correlation in data.images.facts(data.image_size).near_copies:
        # Of images that have exact copies too, show two that are in different parts, if there are such.
        one, other = ({parts[row]: row for row in same[end]} for end in (first, second))
        apart = ((one[a], other[b]) for a in one for b in other if a != b)
        near.append(finding(next(apart, (first, second)), correlation))
    exact, exact_or_near = (
        sum(int(split.seen_in_queries(numbers).sum()) for split in splits) for numbers in (data.identical, data.copies)
    )
    return Audit(
        data,
        pixels,
        name,
        parts,
        [finding(rows) for rows in same.values() if len(rows) > 1],
        near,
        exact,
        exact_or_near - exact,
        _shared_groups(data, splits),
        list(unreadable.values()),
        notes,
    )


def _without(listing: Listing, ids: Collection[str]) -> Listing:
    groupings = [
        replace(grouping, groups={id: group for id, group in grouping.groups.items() if id not in ids})
        for grouping in listing.groupings
    ]
    return Listing([item for item in listing.items if item.id not in ids], groupings=groupings)


def _parts(data: PreparedDataset, name: str, splits: list[Split]) -> list[str]:
    if name in ("given", "official") and name not in data.shipped_splits:
        return [f"fold {item.fold}" if item.fold else item.part or "train" for item in data.items]
    parts = np.full(len(data), "unused", object)
    if len(splits) > 1:
        for number, split in enumerate(splits, 1):
            parts[split.queries] = f"fold {number}"
        return list(parts)
    for split in splits:
        parts[split.database], parts[split.queries] = "database", "test"
        parts[split.train] = "train"
    return list(parts)


def _shared_groups(data: PreparedDataset, splits: list[Split]) -> list[str] | None:
    if data.groups is None:
        return None
    rows = [row for split in splits for row in split.queries[split.seen_in_queries(data.groups)]]
    return sorted({str(data.items[row].group) for row in rows})
