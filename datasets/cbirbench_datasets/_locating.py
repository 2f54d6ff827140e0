"""Finding the files that a sheet names, as Windows or macOS would: with either slash, and whatever the case."""

import filecmp
import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cbirbench import MAX_IMAGES, image_id
from cbirbench_datasets._masks import holds_masks
from cbirbench_datasets._names import whole_number
from cbirbench_datasets._walking import composed, is_hidden

_SAMPLE = 50
_MOST_ABOVE = 2
_MOST_BELOW = 10


class Ambiguous(Exception):
    """Several different files have the name. Its arguments are their paths."""


@dataclass(frozen=True)
class _Start:
    """Where a sheet's paths start: in a folder, once a prefix that they all share is taken off."""

    folder: str
    prefix: str = ""


def tidy(typed: str) -> str:
    return posixpath.normpath(whole_number(typed).replace("\\", "/"))


class Locator:
    """One rule holds for all of a column's paths, so a missing file is never mistaken for another of its name.

    The paths start at the root, if need be without a prefix that they share, or else at a folder above it.
    If none of these finds a file, they are the ends of paths below the root.
    """

    def __init__(self, root: Path, paths: Sequence[str], of_masks: bool = False) -> None:
        self.root, self.of_masks = root.as_posix().rstrip("/") + "/", of_masks
        self._folders: dict[str, tuple[str, dict[str, list[str]]]] = {}
        sample = paths[:: len(paths) // _SAMPLE + 1]
        found = ((sum(bool(self._at(start, path)) for path in sample), start) for start in self._starts(root, paths))
        self.start = next((start for count, start in found if count), None)

    def file(self, path: str, hints: Collection[str] = ()) -> str | None:
        """`hints` are the row's labels. Of files with one name in several folders, the one under such a label wins."""
        files = self._at(self.start, path) if self.start else self._below(path)
        if len(files) > 1:
            files = [file for file in files if not set(hints).isdisjoint(self.relative(file).split("/")[:-1])] or files
        if len(files) > 1 and not all(_are_copies(files[0], other) for other in files[1:]):
            raise Ambiguous(*map(self.relative, files))
        return files[0] if files else None

    def relative(self, file: str) -> str:
        if file.startswith(self.root):
            return composed(file.removeprefix(self.root))
        return composed(file.removeprefix(self.start.folder if self.start else ""))

    @property
    def notice(self) -> str | None:
        if self.start is None:
            return f"The sheet's {'masks' if self.of_masks else 'images'} were found by their names, below {self.root}"
        if self.start.prefix:
            return f"The sheet's paths are read with {self.root} in place of {self.start.prefix}"
        return None if self.start.folder == self.root else f"The sheet's paths start at {self.start.folder}"

    def _starts(self, root: Path, paths: Sequence[str]) -> Iterator[_Start]:
        yield _Start(self.root)
        shared = os.path.commonprefix(paths).split("/")[:-1]  # noqa: RUF071, since only whole folders are kept
        for depth in range(1, len(shared) + 1):
            yield _Start(self.root, "/".join(shared[:depth]) + "/")
        if any("/" in path for path in paths):
            yield from (_Start(above.as_posix().rstrip("/") + "/") for above in root.parents[:_MOST_ABOVE])

    def _at(self, start: _Start, path: str) -> list[str]:
        folder, slash, name = path.removeprefix(start.prefix).rpartition("/")
        found, entries = self._folder(os.path.join(start.folder, folder + slash))  # noqa: PTH118, for speed
        return [found + entry for entry in _best(entries.get(_key(name), ()), name)]

    def _folder(self, path: str) -> tuple[str, dict[str, list[str]]]:
        """A folder's path as it is spelled on disk, and its entries by each name that a sheet may give them."""
        if path not in self._folders:
            found, (above, slash, name) = path, path.rstrip("/").rpartition("/")
            if slash and not os.path.isdir(path):  # noqa: PTH112, since Path's methods raise on a name that is too long
                above, entries = self._folder(above + slash)
                spellings = entries.get(_key(name) + "/", [])
                found = above + (spellings[0] if len(spellings) == 1 else name + "/")
            entries = defaultdict(list)
            for entry in _names_in(found):
                for key in _keys(entry):
                    entries[key].append(entry)
            self._folders[path] = found, entries
        return self._folders[path]

    def _below(self, path: str) -> list[str]:
        folder, slash, name = path.rpartition("/")
        ending = _key(f"/{folder}{slash}" if slash else "/")
        places = [place for place in self._files_below.get(_key(name), ()) if _key(place[0]).endswith(ending)]
        if self.of_masks:
            places = [place for place in places if place[2]] or places
        names = _best([entry for _, entry, _ in places], name)
        return [found + entry for found, entry, _ in places if entry in names]

    @cached_property
    def _files_below(self) -> dict[str, list[tuple[str, str, bool]]]:
        """By name: each file's folder, its name on disk, and whether it is in a folder of masks."""
        files, seen, count = defaultdict(list), set(), 0
        for folder, inner, names in os.walk(self.root, followlinks=True):
            above = Path(folder).relative_to(self.root).parts
            real, in_masks = os.path.realpath(folder), any(map(holds_masks, above))
            if real in seen or len(above) > _MOST_BELOW or count > 3 * MAX_IMAGES or (in_masks and not self.of_masks):
                inner.clear()
                continue
            seen.add(real)
            inner[:] = sorted(name for name in inner if not is_hidden(name))
            folder, count = Path(folder).as_posix().rstrip("/") + "/", count + len(names)
            for name in sorted(names):
                for key in _keys(name):
                    files[key].append((folder, name, in_masks))
        return files


def _key(name: str) -> str:
    return name.lower() if name.isascii() else composed(name).casefold()


def _keys(entry: str) -> set[str]:
    return {key := _key(entry), image_id(key)}


def _best(entries: Sequence[str], name: str) -> Sequence[str]:
    """The name as it is typed, or else with a suffix, or else in another case."""
    if len(entries) < 2:
        return entries
    for spelling in (composed, lambda entry: image_id(composed(entry))):
        if found := [entry for entry in entries if spelling(entry) == name]:
            return found
    return entries


def _names_in(folder: str) -> list[str]:
    """Those of folders end in a slash."""
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.name + "/" if entry.is_dir() else entry.name for entry in entries)
    except (OSError, ValueError):
        return []


def _are_copies(one: str, other: str) -> bool:
    """Some archives hold each folder twice, in two cases. Reading all of those would be slow, so sizes decide."""
    if posixpath.dirname(one) != posixpath.dirname(other) and _key(one) == _key(other):
        return Path(one).stat().st_size == Path(other).stat().st_size
    return filecmp.cmp(one, other, shallow=False)
