"""Adding images to an index, removing them, and searching it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from cbirbench.api.codes import Codes
from cbirbench.api.dataset import Layout, Picture
from cbirbench.api.errors import InputError
from cbirbench.api.limits import MAX_IMAGES
from cbirbench.api.options import as_list, converted, is_frame
from cbirbench.data.decoding import as_picture
from cbirbench.data.evidence import shown_path
from cbirbench.io.console import counted, log, tracked
from cbirbench.io.digests import digest
from cbirbench.registry.plugins import Plugin
from cbirbench.results.migrations import upgrade_index
from cbirbench.search.changes import changes_from, rows_named
from cbirbench.search.contents import FACTS, Contents, Reading, index_lock
from cbirbench.search.grouping import IndexGroups, full_path, groups_of, keep_pattern, listing_of
from cbirbench.search.in_memory_images import identified
from cbirbench.search.model import Model, checked_facts
from cbirbench.search.shards import Case, Shards

_AT_ONCE = 256


@dataclass(frozen=True)
class Match:
    image: str
    labels: list[str]
    group: str | None
    distance: float
    row: int  # in the index


@dataclass(frozen=True)
class Answer:
    query: str
    method: str
    matches: list[Match]
    hidden_group: str | None
    pictures: dict[str, bytes] = field(default_factory=dict, repr=False)


def load(index: str | Path, plugin: Sequence[Plugin] = (), device: str = "auto") -> "Retriever":
    """Open a folder that `bench index` made."""
    return Retriever(Path(index).expanduser(), as_list(plugin), device)


def remove_images(folder: Path, images: Any) -> int:
    """As `Retriever.remove`, without loading the model."""
    checked_facts(folder)
    with index_lock(folder):
        shards = Shards(folder)
        shards.refresh()
        rows = {row for image in as_list(images) for row in rows_named(shards.cases, image)}
        upgrade_index(folder / FACTS)
        remaining = {case.source for row, case in enumerate(shards.cases) if row not in rows}
        for emptied in {shards.cases[row].source for row in rows} - remaining:  # its path may name the patient
            shards.contents.readings.pop(emptied, None)
        shards.change(dict.fromkeys(rows))
    return len(rows)


class Retriever:
    def __init__(self, folder: Path, plugins: Sequence[Plugin], device: str) -> None:
        self.folder, self.plugins = folder, plugins
        self.model, self._shards = Model(folder, plugins, device), Shards(folder)
        self._searchable: _Searchable | None = None

    @property
    def shards(self) -> Shards:
        """As they were at the last search or change, so that the rows of its answers stay valid."""
        if not self._shards.contents.shards:
            self._shards.refresh()
        return self._shards

    def __len__(self) -> int:
        return len(self.shards.cases)

    def add(
        self,
        source: Any,
        group_from: str | None = None,
        *,
        columns: Any = None,
        class_level: int | None = None,
        data_dir: str | Path | None = None,
    ) -> int:
        """Add the new images of a folder, file or DataFrame, with no training, and return how many there were.

        Images that have been moved, relabelled or replaced are updated, and those of a damaged shard are encoded
        again. The options are those of `cbirbench.run`, and are remembered for this source.
        """
        name = f"DataFrame {digest(source.to_csv())}" if is_frame(source) else source
        path, layout = Path(name).expanduser().resolve(), Layout.of(class_level, columns)
        if data_dir is not None and not Path(data_dir).expanduser().is_dir():
            raise InputError(f"--data-dir {data_dir} is not a folder.")
        earlier = Contents.read(self.folder).readings.get(str(path), Reading())
        reading = Reading(
            group_from or earlier.group_from,
            layout.class_level or earlier.class_level,
            earlier.columns | dict(layout.columns),
            earlier.data_dir if data_dir is None else str(Path(data_dir).expanduser().resolve()),
        )
        pictures, cases = self._cases_in(path, reading, source if is_frame(source) else path)
        with index_lock(self.folder):
            upgrade_index(self.folder / FACTS)
            shards = self._shards
            shards.drop_damaged(str(path))
            shards.contents.readings[str(path)] = reading
            if group_from:
                keep_pattern(self.folder, group_from)
            changes = changes_from(shards.cases, cases, has_options=reading != Reading())
            shards.change({**changes.updated, **dict.fromkeys(changes.replaced.values())})
            for notice in changes.notices:
                log(notice)
            places = sorted([*changes.new, *changes.replaced])
            starts = range(0, len(places), _AT_ONCE)
            for start in tracked(starts, f"Encoding {counted(len(places), 'image')}", len(starts)):
                some = places[start : start + _AT_ONCE]
                found = self.model.encode([pictures[place] for place in some], "database", with_pictures=True)
                shards.add([cases[place] for place in some], found)
        return len(changes.new)

    def remove(self, images: Any) -> int:
        """Delete the codes, names and thumbnails of these images, and return how many there were.

        Each is the name that search shows, the path of the image's file, or the path of a folder above it.
        """
        count = remove_images(self.folder, images)
        self._shards.refresh()
        return count

    def search(
        self,
        images: Any,
        k: int = 10,
        *,
        hide_own_group: bool = False,
        group: str | None = None,
        pictures: bool = False,
    ) -> list[Answer]:
        """The k nearest cases to each image: a path, a Pillow image, an array or a tensor.

        Ties are ordered by real-valued features. `hide_own_group` leaves out the query's patient or slide, and
        `group` names one to leave out.
        """
        k = converted("--top", k, Annotated[int, Meta(ge=1, le=MAX_IMAGES)])
        queries = [as_picture(image) for image in as_list(images)]
        searchable = self._current()
        groups = searchable.groups
        if group is not None and not groups.rows_of(group):
            raise InputError(
                f"No image in {self.folder} is of the group '{group}'. Its groups are such as: {groups.examples}."
            )
        hidden = [
            [group] if group else groups.of_query(query, identity) if hide_own_group else []
            for query, identity in zip(queries, identified(queries), strict=True)
        ]
        if any(hidden) and groups.unknown.any():
            log(
                f"Also leaving out {counted(int(groups.unknown.sum()), 'image')} of no known group, which may be the "
                "same patient's. To keep them, index them again with --group-from, or from a sheet."
            )
        answers = []
        for start in range(0, len(queries), _AT_ONCE):
            found = self.model.encode(queries[start : start + _AT_ONCE], "query", pictures)
            for place in range(len(found.codes)):
                query, left_out = queries[start + place], hidden[start + place]
                matches = searchable.nearest(found.codes[place : place + 1], found.features[place], k, left_out)
                name = str(query) if isinstance(query, Path) else f"array {start + place + 1}"
                shown = {kind: thumbnails[place] for kind, thumbnails in found.pictures.items()}
                answers.append(Answer(name, self.model.label, matches, ", ".join(left_out) or None, shown))
        return answers

    def _cases_in(self, source: Path, reading: Reading, dataset: Any) -> tuple[list[Picture], list[Case]]:
        listing, unit = listing_of(dataset, reading, self.plugins)
        for notice in listing.notices:
            log(notice)
        if not listing.items:
            raise InputError(f"{source} lists no images.")
        pictures = [item.image for item in listing.items]
        identities = identified(pictures)
        groups = groups_of(listing, unit, identities, source, reading)
        if groups.origin:
            log(groups.described())
        return pictures, [
            Case(
                shown_path(item),
                list(item.labels),
                item.group,
                file=full_path(item.image),
                source=str(source),
                **vars(identity),
            )
            for item, identity in zip(groups.items, identities, strict=True)
        ]

    def _current(self) -> "_Searchable":
        """With any changes that another process has made."""
        self._shards.refresh()
        if not self._shards.cases:
            raise InputError(f"{self.folder} holds no images yet. Add some with `bench index`.")
        if self._searchable is None or self._searchable.cases is not self._shards.cases:
            self._searchable = _Searchable(self._shards, self.model, self.plugins)
        return self._searchable


class _Searchable:
    """An index's images as they were at one moment, ready to be ranked."""

    def __init__(self, shards: Shards, model: Model, plugins: Sequence[Plugin]) -> None:
        self.cases, self.features, self.groups = shards.cases, shards.features(), IndexGroups(shards, plugins)
        self.index: Any = model.index_class()
        self.index.build(shards.codes())

    def nearest(self, code: Codes, features: np.ndarray, k: int, hidden_groups: Sequence[str]) -> list[Match]:
        shown = ~self.groups.unknown if hidden_groups else np.ones(len(self.cases), bool)
        for group in hidden_groups:
            shown[self.groups.rows_of(group)] = False
        distances = self.index.distances_among(self.index.checked(code), [shown])[0]
        rows = np.flatnonzero(shown)
        if len(rows) > k:
            rows = rows[distances[rows] <= np.partition(distances[rows], k - 1)[k - 1]]
        gaps = np.linalg.norm(self.features[rows] - features[: self.features.shape[1]], axis=1)
        return [
            Match(self.cases[row].image, self.cases[row].labels, self.groups.names[row], distances[row].item(), row)
            for row in rows[np.lexsort((gaps, distances[rows]))][:k].tolist()
        ]
