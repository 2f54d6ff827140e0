"""The image cache: each image is decoded once, resized, and read back from disk as it is needed.

Its facts are stored once, and its pixels once for each size. Both are found by the image's own key, so any list of
images reuses what was decoded for any other.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbirbench.api.dataset import Item
from cbirbench.api.errors import InputError
from cbirbench.api.images import Rows
from cbirbench.data.decoding import decode
from cbirbench.data.facts import FACTS, Facts, ImageFacts, find_near_copies, write_facts
from cbirbench.data.image_keys import ImageKeys, file_of
from cbirbench.data.pixel_files import LENGTHS, PixelRows, write_pixels
from cbirbench.data.raster import Unreadable
from cbirbench.data.resizing import Resized, decode_item, resized
from cbirbench.io import segments
from cbirbench.io.cache import section_folder
from cbirbench.io.checksums import cached_value, is_intact
from cbirbench.io.console import counted, tracked
from cbirbench.io.digests import array_digest
from cbirbench.scoring.threads import in_order

__all__ = ["Facts", "ImageCache", "UnreadableImages", "file_of", "resized"]

_VERSION = 3  # raise it when decoding, resizing or the search for copies changes
_DEFAULT_SIZES = (64, 224)
_SAMPLED_FOR_SIZE = 15

Source = Callable[[np.ndarray], Iterator[Resized]]
"""From rows to their images, which another machine has already decoded."""


class UnreadableImages(InputError):
    def __init__(self, problems: dict[str, str]) -> None:
        self.problems = problems
        listed = "".join(f"\n  {problem}" for problem in problems.values())
        super().__init__(f"{len(problems)} file(s) cannot be used. Mend or remove them:{listed}")


class _Result(NamedTuple):
    """What was wanted of one decoded image."""

    resized: Resized | None
    facts: tuple[ImageFacts, np.ndarray] | None


class ImageCache:
    """The cached facts, pixels and masks of one list of images."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items, self._identity = items, ImageKeys(items)
        self.keys = self._identity.keys
        self.fetch: Callable[[int], Source] | None = None  # for a machine without the images; it is given their size
        self._facts: Facts | None = None
        self._opened: dict[tuple[Path, str], PixelRows] = {}

    def facts(self, size: int = 0) -> Facts:
        """They are the same at any size. If one is given, the first call also caches the pixels, in the same pass."""
        if self._facts is None:
            if size:
                self._completed(size, needed=[])
            facts = Facts.read(self._completed(0, [FACTS]))
            folder = _folder("copies") / array_digest(self.keys)
            pairs = cached_value(folder, lambda scratch: find_near_copies(facts, self._completed(0), scratch))
            self._facts = replace(facts, near_copies=pairs)
        return self._facts

    def pixels(self, size: int, rows: np.ndarray) -> Rows:
        return self._all("pixels", size).subset(rows)

    def masks(self, size: int, rows: np.ndarray) -> Rows:
        return self._all("masks", size).subset(rows)

    def stored(self, size: int, rows: np.ndarray) -> list[Resized]:
        """For another machine's `fetch`."""
        pixels, masks = self._all("pixels", size), self._all("masks", size)
        return [Resized(pixels.as_stored(row), masks.as_stored(row)) for row in rows.tolist()]

    def natural_size(self) -> int:
        """The median longer side of a sample of the images, kept within `_DEFAULT_SIZES`."""
        sample = slice(None, None, -(-len(self.items) // _SAMPLED_FOR_SIZE))

        def measure(_: Path | None) -> int:
            sides = []
            for item in self.items[sample]:
                with suppress(Unreadable):  # it is named, with all the others, when the cache is filled
                    sides.append(max(decode(item.image).pixels.shape[:2]))
            return int(np.clip(np.median(sides or [0]), *_DEFAULT_SIZES))

        return cached_value(_folder("natural-size") / array_digest(self.keys[sample]), measure)

    def _all(self, name: str, size: int) -> PixelRows:
        needed, opened = [name, LENGTHS], self._opened.get((_folder(size), name))
        if opened is None or not all(is_intact(file.parent, needed) for file in opened.files):
            opened = self._opened[_folder(size), name] = PixelRows(self._completed(size, needed), name, size)
        return opened

    def _completed(self, size: int, needed: Sequence[str] | None = None) -> segments.Places:
        """The places of the pixels at this size, or at size 0 of the facts. Whatever is missing is decoded."""
        folder, source = _folder(size or "facts"), None
        if self.fetch and len(segments.located(folder, self.keys, needed).missing):
            source = self.fetch(size)  # before taking the lock, which the other machine needs if it shares this cache
        problems: dict[int, str] = {}
        with ExitStack() as stack:

            def start(missing: np.ndarray) -> segments.Write:
                results = stack.enter_context(closing(self._results(size, missing, source)))
                write = self._write_pixels if size else self._write_facts
                return lambda rows, segment: write(_readable(rows, results, problems), segment)

            places = segments.completed(folder, self.keys, start, needed)
        if len(places.missing):
            raise self._unreadable(places.missing.tolist(), problems)
        return places

    def _results(self, size: int, rows: np.ndarray, source: Source | None) -> Generator[_Result | str, None, None]:
        if source:
            yield from (_Result(image, None) for image in source(rows))
            return
        lacks_facts = segments.located(_folder("facts"), self.keys, [FACTS]).segment < 0 if size else None
        results = in_order(lambda row: self._decoded(row, size, lacks_facts is None or lacks_facts[row]), rows.tolist())
        yield from tracked(results, f"Decoding {counted(len(rows), 'image')}", len(rows))

    def _decoded(self, row: int, size: int, with_facts: bool) -> _Result | str:
        item = self.items[row]
        if isinstance(decoded := decode_item(item), str):
            return decoded
        if self._identity.has_changed(item, row):  # or its new pixels would be stored under its old key
            return f"{file_of(item.image) or item.id} or its mask has changed since the command began"
        file_digest = self._identity.file_digests[item.image] if isinstance(item.image, Path) else None
        return _Result(decoded.at(size) if size else None, decoded.facts(file_digest) if with_facts else None)

    def _write_facts(self, results: Iterator[tuple[int, _Result]], segment: Path) -> list[int]:
        facts = {row: result.facts for row, result in results if result.facts}
        if facts:
            write_facts(list(facts.values()), segment)
        return list(facts)

    def _write_pixels(self, results: Iterator[tuple[int, _Result]], segment: Path) -> list[int]:
        """Facts that were found on the way go to a segment of their own."""
        written, new_keys, new_facts = [], [], []

        def images() -> Iterator[Resized]:
            for row, result in results:
                if result.facts:
                    new_keys.append(self.keys[row])
                    new_facts.append(result.facts)
                if result.resized:
                    written.append(row)
                    yield result.resized

        write_pixels(images(), segment)
        segments.add(
            _folder("facts"), np.array(new_keys), lambda rows, to: write_facts([new_facts[r] for r in rows], to)
        )
        return written

    def _unreadable(self, rows: list[int], problems: dict[int, str]) -> InputError:
        """Of files with the same content only one was decoded, so the others are decoded for their own messages."""
        found = {self.items[row].id: problems.get(row) or self._decoded(row, 0, False) for row in rows}
        if named := {name: problem for name, problem in found.items() if isinstance(problem, str)}:
            return UnreadableImages(named)
        return InputError("The image cache was changed while it was being filled. Run the command again.")


def _readable(
    rows: np.ndarray, results: Iterator[_Result | str], problems: dict[int, str]
) -> Iterator[tuple[int, _Result]]:
    """The next results. Those that can be read are stored even if others cannot, so mending a file costs only that."""
    for row, result in zip(rows.tolist(), islice(results, len(rows)), strict=True):
        if isinstance(result, str):
            problems[row] = result
        else:
            yield row, result


def _folder(name: str | int) -> Path:
    return section_folder("images") / f"version-{_VERSION}" / str(name)
