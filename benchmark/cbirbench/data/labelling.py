"""A dataset's labels, groups and splits in a form that needs no images."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbirbench.api.errors import InputError
from cbirbench.data.prepared import PreparedDataset
from cbirbench.data.split import GROUP_OUT, Split
from cbirbench.data.splits import make_split, split_names
from cbirbench.io.digests import array_digest, digest
from cbirbench.scoring.relevance import Membership, Relevance

CHECKED_REPEATS = 10
_LATER_SPLITS = ("held-out", GROUP_OUT)


@dataclass(frozen=True, eq=False)
class Labelling:
    """One row an image, in order of id. Images that are not independent have the same number in `groups`."""

    classes: list[str]
    labels: np.ndarray
    groups: np.ndarray
    sites: np.ndarray | None = None  # numbers, and never names; -1 where the site is unknown

    @classmethod
    def of(cls, data: PreparedDataset) -> "Labelling":
        groups = data.identical if data.groups is None else data.groups
        return cls(list(data.classes), data.labels, groups.astype(np.int32), data.site_numbers)

    def relevance(self, split: Split, order: np.ndarray | slice = slice(None)) -> Relevance:
        """What scores a split whose database is indexed in this order."""
        queries, database = split.queries, split.database[order]
        sites = None if self.sites is None else Membership(self.sites[queries], self.sites[database])
        return Relevance(self.labels[queries], self.labels[database], len(self.classes), split.left_out(order), sites)

    @property
    def digest(self) -> str:
        return digest([self.classes, array_digest(self.labels), array_digest(self.groups)])


def known_splits(checksums: Mapping[str, Any], split: str, scored_on: str, repeat: int) -> list[str] | None:
    """The digests that this split has, or had in an earlier release.

    The list is empty if the dataset has no such split. None means that the checksums do not reach this repeat, or
    were taken before the core had this split.
    """
    name = f"{split} {scored_on}"
    releases = [checksums["splits"], *checksums.get("earlier_splits", ())]
    releases.append(checksums.get("splits_with_exact_copies", {}))  # those that `--copies exact` changes
    versions = [splits[name] for splits in releases if name in splits]
    if repeat >= CHECKED_REPEATS if versions else split in _LATER_SPLITS:
        return None
    return [digests[repeat] for digests in versions]


def reference_checksums(data: PreparedDataset) -> dict[str, Any]:
    """Digests of a dataset's labelling, and of the first repeats of each of its splits."""
    splits = {}
    for name in split_names(data):
        for part in ("test", "validation"):
            with suppress(InputError):  # not every dataset has enough classes for every split
                made = [make_split(data, name, n, validation=part == "validation") for n in range(CHECKED_REPEATS)]
                splits[f"{name} {part}"] = [split.digest for split in made]
    sites = {} if data.site_numbers is None else {"sites": array_digest(data.site_numbers)}
    return {"labelling": Labelling.of(data).digest, **sites, "splits": splits}
