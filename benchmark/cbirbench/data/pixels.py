"""The image cache: each image is decoded once, resized, and read back from disk as it is needed."""

import json
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from cbirbench.api.dataset import Embedded, Item, Picture
from cbirbench.api.errors import InputError
from cbirbench.api.images import Rows
from cbirbench.data.cache import section_folder
from cbirbench.data.console import tracked
from cbirbench.data.decoding import Unreadable, decode, decode_mask
from cbirbench.data.digests import array_digest, digest, file_digest
from cbirbench.data.files import made_once
from cbirbench.scoring.threads import thread_count

_VERSION = 1  # raise it when decoding or resizing changes
_CHUNK = 16
_DEFAULT_SIZES = (64, 224)


class UnreadableImages(InputError):
    def __init__(self, problems: dict[str, str]) -> None:
        self.problems = problems
        listed = "".join(f"\n  {problem}" for problem in problems.values())
        super().__init__(f"{len(problems)} file(s) cannot be used. Mend or remove them:{listed}")


@dataclass(frozen=True)
class Facts:
    """What decoding found: lists with one entry an image, and how many images had each conversion."""

    pixels: list[str]  # digests at full size
    files: list[str]
    masks: list[str]
    channels: list[int]
    patients: list[str]
    conversions: dict[str, int]


class PixelRows(Rows):
    """Some of the images in a cache file, in which a grey image takes one channel and any other three."""

    def __init__(self, file: Path, size: int, channels: np.ndarray, rows: np.ndarray) -> None:
        self.file, self.channels = file, channels[rows]
        self.offsets = (np.cumsum(channels, dtype=np.int64) - channels)[rows] * size * size
        self.shape, self.dtype = (len(rows), size, size, max(1, int(channels.max()))), np.dtype(np.uint8)

    def read(self, rows: np.ndarray) -> np.ndarray:
        offsets, channels = self.offsets[rows].tolist(), self.channels[rows].tolist()
        out = np.zeros((len(offsets), *self.shape[1:]), np.uint8)
        with self.file.open("rb", buffering=0) as handle:
            for image, offset, count in zip(out, offsets, channels, strict=True):
                target = image if count == self.shape[3] else np.empty((*self.shape[1:3], count), np.uint8)
                handle.seek(offset)
                if count and handle.readinto(target.data) != target.size:
                    raise InputError(f"The cached file {self.file} is cut short. Run: bench cache clear images")
                if count and target is not image:
                    image[:] = target
        return out


class ImageCache:
    """The cache for one list of images, which it knows by their files' places, sizes and times."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        stamps = [_VERSION, *((_stamp(item.image), _stamp(item.mask)) for item in items)]
        self.stamp = digest(stamps)
        self.fetch: Callable[[int, Path], None] | None = None  # for a machine that does not have the images
        self._facts: Facts | None = None

    @property
    def folder(self) -> Path:
        return section_folder("images") / self.stamp

    def facts(self, size: int) -> Facts:
        if self._facts is None:
            self._facts = Facts(**json.loads((self.sized(size) / "facts.json").read_bytes()))
        return self._facts

    def pixels(self, size: int, rows: np.ndarray) -> Rows:
        return PixelRows(self.sized(size) / "pixels", size, np.array(self.facts(size).channels), rows)

    def masks(self, size: int, rows: np.ndarray) -> Rows:
        present = np.array([item.mask is not None for item in self.items], int)
        return PixelRows(self.sized(size) / "masks", size, present, rows)

    def natural_size(self) -> int:
        """The median longer side of a sample of the images, kept within `_DEFAULT_SIZES`."""

        def measure(draft: Path) -> None:
            sides = []
            for item in self.items[:: -(-len(self.items) // 15)]:
                with suppress(Unreadable):  # it is named, with all the others, when the cache is filled
                    sides.append(max(decode(item.image).pixels.shape[:2]))
            draft.write_text(str(int(np.clip(np.median(sides or [0]), *_DEFAULT_SIZES))))

        return int(made_once(self.folder / "natural-size", measure).read_text())

    def sized(self, size: int) -> Path:
        return made_once(self.folder / str(size), partial(self.fetch or self._fill, size))

    def _fill(self, size: int, folder: Path) -> None:
        folder.mkdir()
        facts, problems = Facts([], [], [], [], [], Counter()), {}
        prepared = _in_order(partial(_prepare, size), self.items)
        progress = tracked(prepared, f"Decoding {len(self.items):,} images", len(self.items))
        with (folder / "pixels").open("wb") as pixels, (folder / "masks").open("wb") as masks:
            for result, item in zip(progress, self.items, strict=True):
                if isinstance(result, str):
                    problems[item.id] = result
                elif not problems:
                    pixels.write(result.pixels)
                    masks.write(result.mask)
                    columns = facts.pixels, facts.files, facts.masks, facts.patients
                    for column, value in zip(columns, result.names, strict=True):
                        column.append(value)
                    facts.channels.append(len(result.pixels) // size**2)
                    for conversion in result.conversions:
                        facts.conversions[conversion] += 1
        if problems:
            raise UnreadableImages(problems)
        (folder / "facts.json").write_text(json.dumps(vars(facts)))


@dataclass(frozen=True)
class _Prepared:
    pixels: bytes
    mask: bytes
    names: tuple[str, str, str, str]  # the digests of the pixels, the file and the mask; the patient
    conversions: tuple[str, ...]


def _prepare(size: int, item: Item) -> _Prepared | str:
    """One image resized, or else what is wrong with it."""
    picture = item.image
    try:
        image = decode(picture)
        picture = picture if item.mask is None else item.mask
        mask = None if item.mask is None else decode_mask(picture)
    except Unreadable as problem:
        return f"{file_of(picture) or item.id} {problem}"
    content = array_digest(image.pixels)
    file = file_digest(item.image) if isinstance(item.image, Path) else content
    return _Prepared(
        resized(image.pixels, size, Image.Resampling.BICUBIC).tobytes(),
        b"" if mask is None else resized(mask, size, Image.Resampling.BILINEAR).tobytes(),
        (content, file, "" if mask is None else array_digest(mask), image.patient),
        image.conversions,
    )


def resized(pixels: np.ndarray, size: int, resampling: Image.Resampling) -> np.ndarray:
    if pixels.shape[:2] == (size, size):
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((size, size), resampling, reducing_gap=2.0))


def _in_order(work: Callable[[Item], _Prepared | str], items: Sequence[Item]) -> Iterator[_Prepared | str]:
    """Results in order, from threads that never run far ahead of the reader."""
    waiting: deque[Future[list[_Prepared | str]]] = deque()
    with ThreadPoolExecutor(thread_count()) as pool:
        for start in range(0, len(items), _CHUNK):
            waiting.append(pool.submit(list, map(work, items[start : start + _CHUNK])))
            if len(waiting) > 2 * thread_count():
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()


def file_of(picture: Picture | None) -> Path | None:
    return picture.path if isinstance(picture, Embedded) else picture if isinstance(picture, Path) else None


def _stamp(picture: Picture | None) -> str:
    if isinstance(picture, np.ndarray):
        return array_digest(picture)
    if (file := file_of(picture)) is None:
        return ""
    try:
        status = file.stat()
    except OSError:
        return f"{file} missing"
    reader = picture.read.__qualname__ if isinstance(picture, Embedded) else ""
    return f"{file} {reader} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
