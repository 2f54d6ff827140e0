"""A cache of something for each image, such as its pixels or its features, found by the image's key.

A folder holds one kind of thing, in segments. A segment is written once and never changed, so new images add a segment,
and datasets that share an image share what is stored for it.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cbirbench.api.images import Rows
from cbirbench.io.checksums import cached_folder, is_intact, writing_cache
from cbirbench.io.console import log
from cbirbench.io.digests import array_digest
from cbirbench.io.files import remove

_IMAGES_IN_A_SEGMENT = 4096  # the most that an interruption or a damaged file costs
_LONG_ROW_BYTES = 1 << 15
_PREFIX, _KEYS, _SHAPE = "segment-", "images.npy", "shape.json"

Write = Callable[[np.ndarray, Path], Sequence[int] | None]
"""Writes a segment's files for some positions in a list of images. If it skips any, it returns those that it wrote."""


@dataclass(frozen=True)
class Places:
    """Where the images of a list are stored."""

    segments: list[Path]
    segment: np.ndarray  # for each image, a position in `segments`, or -1 if none has it
    row: np.ndarray

    @property
    def missing(self) -> np.ndarray:
        return np.flatnonzero(self.segment < 0)

    @property
    def found(self) -> "Places":
        """Without the missing images."""
        return Places(self.segments, self.segment[self.segment >= 0], self.row[self.segment >= 0])

    def gathered(self, read: Callable[[Path], np.ndarray]) -> np.ndarray:
        """Each image's row of what `read` finds in its segment. None may be missing."""
        stored = [read(segment) for segment in self.segments]
        starts = np.cumsum([0, *map(len, stored)])
        return np.concatenate(stored)[starts[self.segment] + self.row]


def located(
    folder: Path,
    keys: np.ndarray,
    needed: Sequence[str] | None = None,
    on_damage: Callable[[Path], None] = lambda segment: None,
) -> Places:
    """A segment that holds a wanted image has its `needed` files checked, or else all. Damaged ones are skipped."""
    wanted, of_image = np.unique(keys, return_inverse=True)
    segments: list[Path] = []
    number, row = np.full(len(wanted), -1), np.zeros(len(wanted), int)
    for segment in sorted(folder.glob(f"{_PREFIX}*")) if len(wanted) else ():
        if (stored := _keys_of(segment)) is None:
            on_damage(segment)
            continue
        nearest = np.searchsorted(wanted, stored).clip(max=len(wanted) - 1)
        useful = np.flatnonzero((wanted[nearest] == stored) & (number[nearest] < 0))
        if len(useful) and is_intact(segment, needed):
            number[nearest[useful]], row[nearest[useful]] = len(segments), useful
            segments.append(segment)
        elif len(useful):
            on_damage(segment)
    return Places(segments, number[of_image], row[of_image])


def completed(
    folder: Path, keys: np.ndarray, start: Callable[[np.ndarray], Write], needed: Sequence[str] | None = None
) -> Places:
    """The places of all these images, after any that are missing have been written, each of them once.

    `start` is given the positions of the missing ones, in the order that they will be written in. It is not called if
    none is missing.
    """
    if not len((places := located(folder, keys, needed)).missing):
        return places
    with _writing(folder):
        missing = located(folder, keys, needed, _discard).missing  # another process may have added some by now
        missing = np.sort(missing[np.unique(keys[missing], return_index=True)[1]])
        if len(missing):
            _add(folder, keys, missing, start(missing))
        return located(folder, keys, needed)


def add(folder: Path, keys: np.ndarray, write: Write) -> None:
    """Store what is already at hand, without looking for it first. An image that is stored twice does no harm."""
    if len(keys):
        with _writing(folder):
            _add(folder, keys, np.arange(len(keys)), write)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    with writing_cache(folder):
        for draft in folder.glob(f".{_PREFIX}*.partial"):  # left by a process that was killed
            remove(draft)
        yield


def _add(folder: Path, keys: np.ndarray, positions: np.ndarray, write: Write) -> None:
    def fill(part: np.ndarray, draft: Path) -> None:
        written = write(part, draft)
        if written is not None and not len(written):
            raise _NothingWritten
        np.save(draft / _KEYS, keys[part if written is None else written], allow_pickle=False)

    for part in np.split(positions, range(_IMAGES_IN_A_SEGMENT, len(positions), _IMAGES_IN_A_SEGMENT)):
        with suppress(_NothingWritten):
            cached_folder(folder / f"{_PREFIX}{array_digest(keys[part])}", partial(fill, part))


class _NothingWritten(Exception):
    """An empty segment would stand in the way of the next try."""


def _keys_of(segment: Path) -> np.ndarray | None:
    with suppress(FileNotFoundError):  # another process has just discarded it
        return np.load(segment / _KEYS, allow_pickle=False) if is_intact(segment, [_KEYS]) else None
    return None


def _discard(segment: Path) -> None:
    log(f"The cached {segment} is damaged or has no checksums, so what is needed of it is being made again")
    remove(segment)


def write_floats(batches: Iterable[np.ndarray], file: Path) -> None:
    """A segment's one array of `float32`, which `FloatRows` reads."""
    count = 0
    with file.open("wb") as handle:
        for batch in batches:
            handle.write(np.ascontiguousarray(batch, np.float32).data)
            count += len(batch)
    file.with_name(_SHAPE).write_text(json.dumps([count, *batch.shape[1:]]))


class FloatRows(Rows):
    """Some images' rows of the files called `name`. `first_only` takes the first entry of each row."""

    def __init__(self, places: Places, name: str, rows: np.ndarray, first_only: bool = False) -> None:
        self.files = [segment / name for segment in places.segments]
        self.segment, self.row, self.first_only = places.segment[rows], places.row[rows], first_only
        self.shapes = [tuple(json.loads((segment / _SHAPE).read_bytes())) for segment in places.segments]
        row_shape = self.shapes[0][2:] if first_only else self.shapes[0][1:]
        self.shape, self.dtype = (len(rows), *row_shape), np.dtype(np.float32)

    def read(self, rows: np.ndarray) -> np.ndarray:
        segment, row = self.segment[rows], self.row[rows]
        values = np.empty((*row.shape, *self.shape[1:]), np.float32)
        for number in np.unique(segment):
            here = segment == number
            if row.ndim == 1 and values[0].nbytes >= _LONG_ROW_BYTES:
                self._read_long_rows(number, row, np.flatnonzero(here), values)
            else:
                stored = np.memmap(self.files[number], np.float32, "r", shape=self.shapes[number])
                values[here] = (stored[:, 0] if self.first_only else stored)[row[here]]
        return values

    def _read_long_rows(self, number: int, row: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
        """Each goes straight to its place, where a mapped file would be faulted in and then copied twice."""
        stride = values.itemsize * math.prod(self.shapes[number][1:])
        with self.files[number].open("rb") as handle:
            for place in places:
                handle.seek(int(row[place]) * stride)
                if handle.readinto(values[place].data) != values[place].nbytes:
                    raise ValueError(f"{self.files[number]} is shorter than it should be")
