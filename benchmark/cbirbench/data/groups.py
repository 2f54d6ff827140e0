"""The one place that decides which images belong to one patient, lesion or slide. docs/data.md has the rules."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from cbirbench.api.dataset import Item, Listing
from cbirbench.api.errors import InputError
from cbirbench.api.groups import Grouping
from cbirbench.data import evidence
from cbirbench.data.evidence import shown_path
from cbirbench.data.holdout import linked_sets
from cbirbench.data.missing_ids import with_one_unknown_group
from cbirbench.io.console import counted

SOURCES = ("dicom", "names", "folders")
KEYWORDS = ("none", *SOURCES)
"""The values of --group-from that are not patterns."""
INSIST = "only:"

# A slide or a study belongs to one patient, and is often numbered anew for each. So the broadest unit,
# which has the lowest rank here, decides.
_RANKS = {"patient": 0, "case": 1, "original image": 3}
_USUAL_RANK = 2
_HOW_TO_TURN_OFF = "If these are not patients or slides, give --group-from none."


@dataclass(frozen=True)
class Groups:
    """The groups that were chosen, and where they came from."""

    items: list[Item]  # each with its group, if that is known
    unit: str = "group"
    origin: str = ""  # where the groups came from; empty if there are none
    inferred: bool = False  # whether they were read from paths without the user asking for it
    notes: tuple[str, ...] = ()

    def described(self) -> str:
        """A summary for the terminal. It names patients and files, so it is never stored."""
        grouped = [item for item in self.items if item.group]
        sizes = Counter(item.group for item in grouped).values()
        examples = {item.group: shown_path(item) for item in (grouped[0], grouped[len(grouped) // 2], grouped[-1])}
        lines = [f"From {self.origin}: {counted(len(sizes), 'group')} of {min(sizes):,} to {max(sizes):,} images:"]
        lines += [f"  '{group}' from {path}" for group, path in examples.items()]
        if self.inferred:
            lines.append(_HOW_TO_TURN_OFF)
        return "\n".join(lines)


def pattern_in(group_from: str | None) -> str | None:
    """The regular expression that a value of --group-from holds, if it is one."""
    return None if group_from is None or group_from in KEYWORDS else group_from.removeprefix(INSIST)


def decide_groups(
    listing: Listing,
    patients: Sequence[str],
    studies: Sequence[str],
    group_from: str | None = None,
    *,
    unit: str = "group",
    splitting: bool = True,
) -> Groups:
    """Each item's group, from all the evidence, or an `InputError` that asks the user.

    `patients` and `studies` are the items' DICOM ids, and `unit` is what the items' own groups are. `splitting` is
    false for images that are only indexed: they may all be of one patient, and a pattern may miss some of them.
    """
    items = listing.items
    found = [*evidence.from_items(items, unit), *listing.groupings, *evidence.from_dicom(items, patients, studies)]
    if group_from == "names" or not any(item.group for item in items):
        found += evidence.from_names(items)
    found = [grouping for grouping in found if grouping.groups]
    informative = [grouping for grouping in found if _is_informative(grouping, len(items), splitting)]

    chosen = _chosen_by_user(items, found, group_from, splitting)
    # If the folders are ambiguous then so are the classes, so ask whichever groups are used.
    doubted = [grouping for grouping in found if grouping.source == "folders" and group_from != "folders"]
    _ask_about_doubts(doubted, [*informative, *(chosen or ())])
    used = _chosen_by_evidence(items, informative) if chosen is None else chosen
    if chosen is None:
        _ask_about_doubts([grouping for grouping in used if grouping.source != "folders"], used)
    if not used:
        ungrouped = [replace(item, group=None) if item.group else item for item in items]
        return Groups(ungrouped, notes=("Groups were turned off with --group-from none.",) if informative else ())

    used.sort(key=lambda grouping: (-len(grouping.groups), len(set(grouping.groups.values())), _rank(grouping)))
    widest, groups = used[0], _joined(items, used)
    groups, on_unknown = with_one_unknown_group(groups) if splitting else (groups, ())
    inferred = chosen is None and widest.source in ("names", "folders")
    if splitting and chosen is None and (inferred or widest.unit not in ("patient", "group")):
        _ask_if_a_class_has_one_group(items, widest, groups)
    notes = (*_notes_on_divided_patients(items, groups, informative, group_from), *on_unknown)
    grouped = [replace(item, group=groups.get(item.id)) for item in items]
    return Groups(grouped, widest.unit, widest.origin, inferred, notes)


def _rank(grouping: Grouping) -> tuple[bool, int]:
    return grouping.unit == "group", _RANKS.get(grouping.unit, _USUAL_RANK)


def _is_informative(grouping: Grouping, images: int, splitting: bool) -> bool:
    """False if all images have the same id, or if each image has its own and the ids are not of patients."""
    if grouping.source in ("dataset", "sheet") or not splitting:
        return True
    count = len(set(grouping.groups.values()))
    if count == 1:
        return len(grouping.groups) < images and grouping.source != "dicom"
    return count < len(grouping.groups) or grouping.unit == "patient"


def _chosen_by_user(
    items: Sequence[Item], found: list[Grouping], group_from: str | None, splitting: bool
) -> list[Grouping] | None:
    if group_from is None:
        return [grouping for grouping in found if grouping.chosen] or None
    if (pattern := pattern_in(group_from)) is not None:
        return [evidence.from_pattern(items, pattern, every=splitting)]
    if group_from == "none":
        return []
    if not (of_source := [grouping for grouping in found if grouping.source == group_from]):
        raise InputError(
            f"--group-from {group_from} finds no groups there. Leave it out, or give a regular expression."
        )
    informative = [grouping for grouping in of_source if _is_informative(grouping, len(items), splitting)]
    return [min(informative or of_source, key=_rank)]


def _chosen_by_evidence(items: Sequence[Item], found: list[Grouping]) -> list[Grouping]:
    """The groupings of the broadest unit, and those with no unit. Narrower units only cover the remaining images."""
    named = [grouping for grouping in found if grouping.unit != "group"]
    broadest = [grouping for grouping in named if _rank(grouping) == min(map(_rank, named))]
    unnamed = [grouping for grouping in found if grouping.unit == "group"]
    if broadest:  # a column called `group` may well be the diagnosis
        labels = {item.id: "|".join(sorted(item.labels)) for item in items}
        unnamed = [g for g in unnamed if g.source != "sheet" or _divided(labels, g.groups)]
    used = broadest + unnamed
    for one, other in combinations(used, 2):
        _ask_if_they_disagree(one, other)
    covered = {id for grouping in used for id in grouping.groups}
    for grouping in sorted(named, key=_rank):
        needed = {group for id, group in grouping.groups.items() if id not in covered}
        if needed:
            used.append(replace(grouping, groups={id: g for id, g in grouping.groups.items() if g in needed}))
            covered |= used[-1].groups.keys()
    return used


def _divided(whole: Mapping[str, str], by: Mapping[str, str]) -> list[tuple[str, str]]:
    """For each group of `whole` that `by` puts in different groups, the ids of two such images."""
    first: dict[str, str] = {}
    pairs: dict[str, tuple[str, str]] = {}
    for id, group in whole.items():
        if id in by and by[first.setdefault(group, id)] != by[id]:
            pairs.setdefault(group, (first[group], id))
    return list(pairs.values())


def _option_for(grouping: Grouping) -> str:
    if grouping.column:
        return f"--columns {shlex.quote(f'group={grouping.column}')}"
    return f"--group-from {grouping.source if grouping.source in SOURCES else 'REGEX'}"


def _ask_about_doubts(found: list[Grouping], others: list[Grouping]) -> None:
    for doubted in (grouping for grouping in found if grouping.doubt):
        confirmed = any(
            other is not doubted
            and other.groups.keys() >= doubted.groups.keys()
            and not _divided(doubted.groups, other.groups)
            for other in others
        )
        if not confirmed:
            raise InputError(doubted.doubt)


def _ask_if_they_disagree(one: Grouping, other: Grouping) -> None:
    """They agree if the groups of one lie inside those of the other."""
    if (divided := _divided(one.groups, other.groups)) and _divided(other.groups, one.groups):
        a, b = divided[0]
        raise InputError(
            f"It is unclear which images belong to one patient, because {one.origin} and {other.origin} disagree. "
            f"For example, '{a}' and '{b}' are both '{one.groups[a]}' by the first, but '{other.groups[a]}' and "
            f"'{other.groups[b]}' by the second. Say which is right, with {_option_for(one)} or {_option_for(other)}."
        )


def _ask_if_a_class_has_one_group(items: Sequence[Item], widest: Grouping, groups: Mapping[str, str]) -> None:
    if widest.source == "dataset" or any(i.fold or i.query_in or i.part not in (None, "train") for i in items):
        return
    members = defaultdict(list)
    for item in items:
        for label in item.labels:
            members[label].append(groups.get(item.id, item.id))
    for label, of_class in sorted(members.items()):
        if len(of_class) > 1 and len(set(of_class)) == 1:
            raise InputError(
                f"Going by {widest.origin}, all images of the class '{label}' are of the one group '{of_class[0]}', "
                f"so the class would have no queries. If that is so, confirm it with {_option_for(widest)}. "
                f"{_HOW_TO_TURN_OFF}"
            )


def _notes_on_divided_patients(
    items: Sequence[Item], groups: Mapping[str, str], found: list[Grouping], group_from: str | None
) -> tuple[str, ...]:
    """Only the user's choice can divide a patient. If that is a pattern, it is probably a mistake, so it is refused."""
    for patients in (grouping for grouping in found if grouping.unit == "patient"):
        if not (divided := _divided(patients.groups, groups)):
            continue
        if group_from is not None and group_from == pattern_in(group_from):
            a, b = divided[0]
            raise InputError(
                f"--group-from '{group_from}' puts one patient in several groups, which would leak: '{a}' and '{b}' "
                f"are both '{patients.groups[a]}' by {patients.origin}. Leave out --group-from to split by those, or "
                f"if they are wrong, write --group-from {shlex.quote(INSIST + group_from)}."
            )
        return (f"The chosen groups divide {counted(len(divided), 'patient')}, going by {patients.origin}.",)
    return ()


def _joined(items: Sequence[Item], groupings: Sequence[Grouping]) -> dict[str, str]:
    """Images that any grouping puts together share a group, named by the first grouping that covers them."""
    if len(groupings) == 1:
        return dict(groupings[0].groups)
    first: dict[tuple[int, str], int] = {}
    links = [
        (row, first.setdefault((number, grouping.groups[item.id]), row))
        for number, grouping in enumerate(groupings)
        for row, item in enumerate(items)
        if item.id in grouping.groups
    ]
    joined: dict[str, str] = {}
    for rows in linked_sets(len(items), links):
        ids = [items[row].id for row in rows]
        names = (grouping.groups[id] for grouping in groupings for id in ids if id in grouping.groups)
        if name := next(names, None):
            joined |= dict.fromkeys(ids, name)
    return joined
