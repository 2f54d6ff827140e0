"""Finding the groups of indexed images and of queries, so that a search can hide the query's own patient."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cbirbench.api.dataset import Item, Layout, Listing, Picture
from cbirbench.api.errors import InputError
from cbirbench.api.groups import named_groups
from cbirbench.data.evidence import group_in
from cbirbench.data.formats import image_id
from cbirbench.data.groups import Groups, decide_groups, pattern_in
from cbirbench.data.pixels import file_of
from cbirbench.io.files import replacing
from cbirbench.registry.plugins import Plugin, Registry
from cbirbench.search.contents import Reading
from cbirbench.search.in_memory_images import Identity, identified
from cbirbench.search.shards import Case, Shards

_PATTERN = "group-from.txt"


def listing_of(source: Any, reading: Reading, plugins: Sequence[Plugin]) -> tuple[Listing, str]:
    """The images, sorted by id, and the unit of their groups, such as "patient"."""
    dataset = Registry(plugins, ["cbirbench.datasets"]).dataset(source, Layout(reading.class_level, reading.columns))
    listing = dataset.listing_for_search(Path(reading.data_dir)) if reading.data_dir else dataset.listing_for_search()
    return replace(listing, items=sorted(listing.items, key=lambda item: item.id)), dataset.group_unit


def groups_of(
    listing: Listing, unit: str, headers: Sequence[Identity | Case], source: Path, reading: Reading
) -> Groups:
    patients, studies = [header.patient for header in headers], [header.study for header in headers]
    groups = decide_groups(listing, patients, studies, reading.group_from, unit=unit, splitting=False)
    if groups.origin or reading.group_from or not source.is_dir() or not (patient := _patient_named_by(source)):
        return groups
    return Groups([replace(item, group=patient) for item in listing.items], "patient", "the name of the folder", True)


def _patient_named_by(folder: Path) -> str | None:
    """The patient that the folder is named after, if any. Its images' ids do not include the folder's name."""
    groups = decide_groups(Listing([Item(folder.name, folder, ())]), [""], [""], splitting=False)
    return groups.items[0].group if groups.unit == "patient" else None


def keep_pattern(folder: Path, group_from: str) -> None:
    """The latest pattern holds for all of an index's images, and for queries. The caller holds the index's lock."""
    if (pattern := pattern_in(group_from)) is None:
        (folder / _PATTERN).unlink(missing_ok=True)
        return
    with replacing(folder / _PATTERN) as draft:
        draft.write_text(pattern, encoding="utf-8")


def full_path(picture: Picture) -> str:
    """A link is not followed, since its own name and place may be what gives its class."""
    file = file_of(picture)
    return str(file.parent.resolve() / file.name) if file else ""


class IndexGroups:
    def __init__(self, shards: Shards, plugins: Sequence[Plugin]) -> None:
        self.cases, self.readings, self.folder = shards.cases, shards.contents.readings, shards.folder
        self.plugins, file = plugins, shards.folder / _PATTERN
        self.pattern = file.read_text(encoding="utf-8") if file.exists() else ""
        expression = re.compile(self.pattern)
        self.names = [(self.pattern and group_in(expression, case.image)) or case.group for case in self.cases]
        self._sources: dict[str, dict[str, str | None]] = {}

    @cached_property
    def unknown(self) -> np.ndarray:
        """Which rows have no group. Any of them may be the patient who is to be hidden."""
        return np.array([name is None for name in self.names])

    def rows_of(self, group: str) -> list[int]:
        return self._rows.get(_key(group), [])

    def of_query(self, query: Picture, identity: Identity) -> list[str]:
        """The query's group. There are several if the index holds this very image under several patients."""
        if self.unknown.all():
            raise InputError(
                f"{self.folder} knows no groups. Run `bench index` on its images again, with --group-from."
            )
        if same := {self.names[row] for row in self._rows_by_pixels.get(identity.pixels, ())} - {None}:
            return sorted(map(str, same))
        path = full_path(query)
        if group := self._group_from_source(path):
            return [group]
        found = [group for name in self._path_endings(path) for group in self._groups_from_name(name, query, identity)]
        if known := [group for group in found if self.rows_of(group)]:
            return known[:1]
        if new := [group for group in found if self._is_like_the_others(group, identity)]:
            return new[:1]
        what = file_of(query) or "the array"
        if found:
            raise InputError(
                f"The group of {what} reads as '{found[0]}', which is unlike those in {self.folder}, such as "
                f"{self.examples}. Name its group with --hide-group, or leave out --hide-own-group if it is new."
            )
        raise InputError(f"The group of {what} is not known. Name it with --hide-group.")

    @property
    def examples(self) -> str:
        return ", ".join(sorted(set(filter(None, self.names)))[:5]) or "none; give `bench index` --group-from"

    @cached_property
    def _rows(self) -> dict[object, list[int]]:
        """A row is also found by the group that it came with, and by a patient that its folder is named after."""
        key, patient_of = cache(_key), cache(lambda source: _patient_named_by(Path(source)))
        rows: dict[object, list[int]] = {}
        for row, (name, case) in enumerate(zip(self.names, self.cases, strict=True)):
            for found in {key(group) for group in (name, case.group, patient_of(case.source)) if group}:
                rows.setdefault(found, []).append(row)
        return rows

    @cached_property
    def _rows_by_pixels(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, case in enumerate(self.cases):
            rows.setdefault(case.pixels, []).append(row)
        return rows

    def _group_from_source(self, path: str) -> str | None:
        """A query in an indexed folder or sheet has the group that indexing that again would give it."""
        for name, reading in self.readings.items():
            source = Path(name)
            root = reading.data_dir or (source if source.is_dir() else source.parent)
            if path and source.exists() and Path(path).is_relative_to(root):
                if name not in self._sources:
                    self._sources[name] = {}
                    with suppress(InputError):  # the query's own path and header may still give its group
                        self._sources[name] = self._groups_in(source, reading)
                if group := self._sources[name].get(path):
                    return group
        return None

    def _groups_in(self, source: Path, reading: Reading) -> dict[str, str | None]:
        listing, unit = listing_of(source, reading, self.plugins)
        paths = [full_path(item.image) for item in listing.items]
        headers: dict[str, Case | Identity] = {case.file: case for case in self.cases}
        unread = {path: item.image for path, item in zip(paths, listing.items, strict=True) if path not in headers}
        headers |= zip(unread, identified(list(unread.values())), strict=True)
        groups = groups_of(listing, unit, [headers[path] for path in paths], source, reading)
        return {path: item.group for path, item in zip(paths, groups.items, strict=True)}

    def _path_endings(self, path: str) -> list[str]:
        """The path's last parts, as many as the index's names have, for an anchored pattern; then the whole path."""
        parts = Path(path).parts
        return [*("/".join(parts[-depth:]) for depth in self._depths), Path(path).as_posix()]

    @cached_property
    def _depths(self) -> list[int]:
        return sorted({case.image.count("/") + 1 for case in self.cases})

    def _groups_from_name(self, name: str, query: Picture, identity: Identity) -> list[str]:
        """This image's group by the index's pattern, then by each other --group-from that the index was built with."""
        listing, groups = Listing([Item(image_id(name), query, ())]), []
        chosen = sorted({reading.group_from or "" for reading in self.readings.values()})
        for group_from in dict.fromkeys([self.pattern, *chosen, "", "dicom"]):
            with suppress(InputError):  # that way finds nothing here
                decided = decide_groups(
                    listing, [identity.patient], [identity.study], group_from or None, splitting=False
                )
                groups.append(decided.items[0].group)
        return list(filter(None, groups))

    def _is_like_the_others(self, group: str, identity: Identity) -> bool:
        """Whether a group that the index lacks is a new patient, and not a misreading of one that it has."""
        named = [(name, case) for name, case in zip(self.names, self.cases, strict=True) if name]
        if group == identity.patient and all(name == case.patient for name, case in named):
            return True
        return _without_numbers(group) in {_without_numbers(name) for name in {name for name, _ in named}}


def _key(group: str) -> object:
    """The same for every spelling of an id, such as patient7 and Patient_07."""
    named = [found for found in named_groups(group) if found.numbered]
    return named[0].key if len(named) == 1 and named[0].text == group else (group,)


def _without_numbers(group: str) -> str:
    return re.sub(r"\d+", "0", group)
