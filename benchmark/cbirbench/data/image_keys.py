"""The keys by which images are cached. They come from the files' contents, so a renamed file keeps its key."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from cbirbench.api.dataset import Embedded, Item, Picture
from cbirbench.io import segments
from cbirbench.io.cache import section_folder
from cbirbench.io.checksums import ReadOnlyCache
from cbirbench.io.code_identity import code_digest
from cbirbench.io.console import counted, tracked
from cbirbench.io.digests import array_digest, digest, file_digest
from cbirbench.scoring.threads import in_order

_DIGESTS = "digests.npy"
_CLOCK_STEP = 2.0  # seconds on FAT, the coarsest: a file that is younger may change again and keep its times
_WORTH_A_MESSAGE = 20_000  # files


class ImageKeys:
    """One key an item, for its image and masks together. A file is hashed only if its path, size or times are new."""

    def __init__(self, items: Sequence[Item]) -> None:
        pictures = [picture for item in items for picture in (item.image, *item.masks)]
        readers = {picture.read for picture in pictures if isinstance(picture, Embedded)}
        self._readers = {read: [code_digest(read), read.__qualname__] for read in readers}
        self._stamps = {file: _stamp(file) for file in map(file_of, pictures) if file}
        self.file_digests = _digests(self._stamps)
        self.keys = np.array(list(map(self._key, items)), "S")

    def has_changed(self, item: Item, row: int) -> bool:
        """Whether the item's files or arrays differ from those that its key was made from."""
        for file in filter(None, map(file_of, (item.image, *item.masks))):
            is_untouched = self._stamps[file] and self._stamps[file] == _stamp(file)
            if not is_untouched and _hashed(file) != self.file_digests[file]:
                return True
        return self._key(item).encode() != self.keys[row]

    def _key(self, item: Item) -> str:
        return digest([self._described(picture) for picture in (item.image, *item.masks)])

    def _described(self, picture: Picture) -> list[str]:
        if isinstance(picture, Path):  # the suffix may decide how a file is read
            return [self.file_digests[picture], picture.suffix.lower()]
        if isinstance(picture, Embedded):  # and a plugin's reader may go by all of the path
            return [self.file_digests[picture.path], str(picture.path), *self._readers[picture.read]]
        return [array_digest(picture) if isinstance(picture, np.ndarray) else ""]


def file_of(picture: Picture | None) -> Path | None:
    return picture.path if isinstance(picture, Embedded) else picture if isinstance(picture, Path) else None


def _stamp(file: Path) -> str:
    """A hash of what changes when the file does. It is empty if that cannot be relied on."""
    try:
        status = file.stat()
    except OSError:
        return ""
    now = time.time()
    if min(abs(now - status.st_mtime), abs(now - status.st_ctime)) < _CLOCK_STEP:
        return ""
    return digest(f"{file} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")


def _hashed(file: Path) -> str:
    try:
        return file_digest(file)
    except OSError:  # decoding will name the problem
        return ""


def _digests(stamps: dict[Path, str]) -> dict[Path, str]:
    folder, files, keys = section_folder("images") / "files", list(stamps), np.array(list(stamps.values()), "S")
    places = segments.located(folder, keys)
    digests, new = np.zeros(len(files), object), places.missing
    if places.segments:
        digests[places.segment >= 0] = places.found.gathered(lambda segment: np.load(segment / _DIGESTS)).astype(str)
    hashed = in_order(_hashed, [files[row] for row in new])
    if len(new) >= _WORTH_A_MESSAGE:
        hashed = tracked(hashed, f"Reading {counted(len(new), 'file')}", len(new))
    digests[new] = list(hashed)
    settled = new[(keys[new] != b"") & (digests[new] != "")]
    with suppress(ReadOnlyCache):
        segments.add(
            folder, keys[settled], lambda rows, draft: np.save(draft / _DIGESTS, digests[settled[rows]].astype("S"))
        )
    return dict(zip(files, digests.tolist(), strict=True))
