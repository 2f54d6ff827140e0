"""Decoding one item, for its facts and for its pixels at some size."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from cbirbench.api.dataset import Item
from cbirbench.data.decoding import decode, decode_mask
from cbirbench.data.facts import ImageFacts
from cbirbench.data.image_keys import file_of
from cbirbench.data.near_copies import signature
from cbirbench.data.raster import Decoded, Unreadable
from cbirbench.io.digests import array_digest


class Resized(NamedTuple):
    pixels: bytes  # one channel for a grey image, and three for any other
    masks: bytes  # joined into one; empty if there is none


@dataclass(frozen=True)
class DecodedItem:
    """An image and its mask, at full size."""

    image: Decoded
    mask: np.ndarray | None

    def at(self, size: int) -> Resized:
        mask = b"" if self.mask is None else resized(self.mask, size, Image.Resampling.BILINEAR).tobytes()
        return Resized(resized(self.image.pixels, size, Image.Resampling.BICUBIC).tobytes(), mask)

    def facts(self, file_digest: str | None) -> tuple[ImageFacts, np.ndarray]:
        """With its signature. If the image is no file of its own, the digest of its pixels stands in for the file's."""
        image, content = self.image, array_digest(self.image.pixels)
        facts = ImageFacts(
            content,
            file_digest or content,
            "" if self.mask is None else array_digest(self.mask),
            1 if image.pixels.ndim == 2 else 3,
            min(image.pixels.shape[:2]),
            image.patient,
            image.study,
            image.conversions,
        )
        return facts, signature(image.pixels)


def decode_item(item: Item) -> DecodedItem | str:
    """The item, or else what is wrong with it."""
    picture, mask = item.image, None
    try:
        image = decode(picture)
        for picture in item.masks:
            mask = _joined(mask, decode_mask(picture))
    except Unreadable as problem:
        return f"{file_of(picture) or item.id} {problem}"
    return DecodedItem(image, mask)


def _joined(so_far: np.ndarray | None, mask: np.ndarray) -> np.ndarray:
    if so_far is None:
        return mask
    if mask.shape != so_far.shape:
        raise Unreadable("is not of the same size as the image's other mask")
    return so_far | mask


def resized(pixels: np.ndarray, size: int, resampling: Image.Resampling) -> np.ndarray:
    if pixels.shape[:2] == (size, size):
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((size, size), resampling, reducing_gap=2.0))
