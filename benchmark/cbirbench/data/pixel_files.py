"""The files in which a segment of the image cache holds resized images and masks."""

from collections.abc import Iterable
from copy import copy
from pathlib import Path
from typing import Self

import numpy as np

from cbirbench.api.errors import InputError
from cbirbench.api.images import Rows
from cbirbench.data.resizing import Resized
from cbirbench.io.segments import Places

LENGTHS = "lengths.npy"  # in bytes, with a column for each field of `Resized`


def write_pixels(images: Iterable[Resized], segment: Path) -> None:
    lengths = []
    with (segment / "pixels").open("wb") as pixels, (segment / "masks").open("wb") as masks:
        for image in images:
            lengths.append((pixels.write(image.pixels), masks.write(image.masks)))
    np.save(segment / LENGTHS, np.array(lengths, np.int64))


class PixelRows(Rows):
    """The `pixels` or the `masks` of a list of images. Grey ones are given three channels if any other has three."""

    def __init__(self, places: Places, name: str, size: int) -> None:
        def extents(segment: Path) -> np.ndarray:
            lengths = np.load(segment / LENGTHS)[:, Resized._fields.index(name)]
            return np.column_stack([np.cumsum(lengths) - lengths, lengths // size**2])

        self.files = [segment / name for segment in places.segments]
        self.extents = np.column_stack([places.segment, places.gathered(extents)])  # file, offset, channels
        self.shape = (len(self.extents), size, size, max(1, int(self.extents[:, 2].max())))
        self.dtype = np.dtype(np.uint8)

    def subset(self, rows: np.ndarray) -> Self:
        chosen = copy(self)
        chosen.extents = self.extents[rows]
        chosen.shape = (len(chosen.extents), *self.shape[1:])
        return chosen

    def as_stored(self, row: int) -> bytes:
        return self[row][..., : self.extents[row, 2]].tobytes()

    def read(self, rows: np.ndarray) -> np.ndarray:
        numbers, offsets, channels = self.extents[rows].T
        out = np.zeros((len(numbers), *self.shape[1:]), np.uint8)
        for number in np.unique(numbers[channels > 0]):
            with self.files[number].open("rb", buffering=0) as handle:
                for place in np.flatnonzero((numbers == number) & (channels > 0)).tolist():
                    image, count = out[place], channels[place]
                    target = image if count == self.shape[3] else np.empty((*self.shape[1:3], count), np.uint8)
                    handle.seek(offsets[place])
                    if handle.readinto(target.data) != target.size:
                        raise InputError(
                            f"The cached file {handle.name} was cut short while in use. Run the command again."
                        )
                    if target is not image:
                        image[:] = target
        return out
