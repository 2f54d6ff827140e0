"""Groups and copies that are on two sides of a split: dropping them, or counting those that must stay."""

from dataclasses import replace

import numpy as np

from cbirbench.api.errors import InputError
from cbirbench.data.prepared import PreparedDataset
from cbirbench.data.split import Split

NO_GROUPS = "No groups are known, so images of one patient or source may be on both sides of the split."
GROUPS_ADVICE = "If they are not patients or slides, give --group-from none, or name the right ones."


def copies_advice(data: PreparedDataset) -> str:
    if np.array_equal(data.copies, data.identical):
        return ""
    return (
        "`bench audit` shows the near copies. If those are different images that only look alike, give --copies exact."
    )


def shared_with(data: PreparedDataset, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A mask of the rows that are copies of any of the others, or share a group with one."""
    shared = np.isin(data.copies[rows], data.copies[others])
    if data.groups is not None:
        shared |= np.isin(data.groups[rows], data.groups[others])
    return shared


def cannot_be_split(data: PreparedDataset, needed: str, by_group: bool) -> InputError:
    """`needed` ends in a number, of groups or of images."""
    if by_group:
        problem = f"{needed} groups to draw from. The groups are {data.group_origin}."
        return InputError(f"{data.title} cannot be split: {problem} {GROUPS_ADVICE}")
    problem = f"{needed} different images to draw from."
    return InputError(f"{data.title} cannot be split: {problem} {copies_advice(data)}".strip())


def causes(data: PreparedDataset, by_group: bool = True) -> list[tuple[str, np.ndarray, str]]:
    """Each way in which images can leak: its words, the numbers that such images share, and what may be amiss."""
    found = [
        ("are exact copies of", data.identical, ""),
        ("are near copies of", data.copies, copies_advice(data)),
    ]
    if data.groups is not None and by_group:
        found.append(("share a group with", data.groups, f"The groups are {data.group_origin}. {GROUPS_ADVICE}"))
    return found


def without_leaks(data: PreparedDataset, split: Split, by_group: bool) -> Split:
    if not np.array_equal(split.train, split.database):
        split = _without_training_images_in_database(data, split)
    for cause, numbers, advice in causes(data, by_group):
        leaking = split.seen_in_queries(numbers)
        if leaking.size and leaking.all():
            problem = f"All {leaking.size:,} queries of {data.title} {cause} training or database images."
            remedy = "Use --split random for a safe split, or --split official to keep the given one as it is."
            raise InputError(f"{problem} {remedy} {advice}".strip())
        if leaking.any():
            split = replace(split, queries=split.queries[~leaking])
            split = split.noted(f"Queries dropped because they {cause} training or database images: {leaking.sum():,}.")
    return described(data, split)


def _without_training_images_in_database(data: PreparedDataset, split: Split) -> Split:
    if both := np.intersect1d(split.train, split.database).size:  # the data itself says so, as hashing papers do
        return split.noted(f"Training images that are also in the database: {both:,} of {len(split.database):,}.")
    cause = "are copies of training images, or share a group with them"
    shared = shared_with(data, split.database, split.train)
    if shared.size and shared.all():
        raise InputError(
            f"All {shared.size:,} database images of {data.title} {cause}. If that is meant, use --split official."
        )
    if not shared.any():
        return split
    split = replace(split, database=split.database[~shared])
    return split.noted(f"Database images dropped because they {cause}: {shared.sum():,}.")


def counted_leaks(data: PreparedDataset, split: Split, name: str) -> Split:
    exact, copies = (int(split.seen_in_queries(numbers).sum()) for numbers in (data.identical, data.copies))
    if copies or name == "official":
        split = split.noted(
            f"The {name} split is kept as it is, for comparison only: {exact:,} of its {len(split.queries):,} "
            f"queries are exact copies of training or database images, and {copies - exact:,} are near copies."
        )
    return described(data, split)


def described(data: PreparedDataset, split: Split) -> Split:
    """The split with the unit that it keeps apart, and with notes on the groups that it does not."""
    copies = split.units if split.leaves_group_out else data.copies[split.queries]
    if data.groups is None:
        return replace(split, units=copies).noted(NO_GROUPS)
    groups, leaking = data.groups[split.queries], split.seen_in_queries(data.groups)
    has_group = np.array([item.group is not None for item in data.items])
    if leaking.any():
        split = split.noted(
            f"Groups (patients or slides) on both sides of the split: {np.unique(groups[leaking]).size:,}."
        )
    if not has_group.all():
        split = split.noted(f"{(~has_group).sum():,} images have no group, so their patients may be on both sides.")
    if not split.keeps_apart(data.groups):
        return replace(split, units=copies)
    units = split.units if split.leaves_group_out else np.where(has_group[split.queries], groups, copies)
    return replace(split, unit=data.group_unit, units=units)
