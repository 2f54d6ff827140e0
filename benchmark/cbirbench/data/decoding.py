"""From a file or an array to 8-bit pixels, or to a mask. docs/formats.md states each conversion."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from cbirbench.api.dataset import Embedded, Picture
from cbirbench.api.errors import InputError
from cbirbench.data import formats
from cbirbench.data.in_memory import read_array, read_query
from cbirbench.data.masks import inside
from cbirbench.data.pictures import read_picture
from cbirbench.data.raster import TOO_LARGE, Decoded, Raster, Unreadable, as_pixels


def decode(picture: Picture) -> Decoded:
    with _failures_explained():
        if isinstance(picture, Path) and formats.is_dicom(picture):
            return _dicom_reader(picture).read_image(picture)
        return as_pixels(_read(picture))


def dicom_ids(picture: Picture) -> tuple[str, str]:
    """The patient and the study, without decoding. They are empty unless the picture is readable DICOM."""
    with suppress(Unreadable), _failures_explained():
        if isinstance(picture, Path) and formats.is_dicom(picture):
            return _dicom_reader(picture).read_ids(picture)
    return "", ""


def decode_mask(picture: Picture) -> np.ndarray:
    """255 inside the mask and 0 outside it, as uint8 of shape (height, width)."""
    with _failures_explained():
        if isinstance(picture, Path) and formats.is_dicom(picture):
            raster = _dicom_reader(picture).read_mask(picture)
        else:
            raster = _read(picture)
        return inside(raster).astype(np.uint8) * 255


def as_picture(image: Any) -> Picture:
    """A user's query as a path, or else as the pixels that its file would give.

    It may be a path, a Pillow image, an array or a tensor. Anything else is an `InputError`.
    """
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser()
    if isinstance(image, Embedded):
        return image
    try:
        with _failures_explained():
            return as_pixels(read_query(image)).pixels
    except Unreadable as problem:
        raise InputError(f"The query {problem}.") from None


def _read(picture: Picture) -> Raster:
    if isinstance(picture, Embedded):
        return read_array(picture.read(picture.path))
    if isinstance(picture, np.ndarray):
        return read_array(picture)
    for suffixes, advice in ((formats.VOLUMES, formats.SLICE_IT), (formats.SLIDES, formats.TILE_IT)):
        if picture.name.lower().endswith(suffixes):
            raise Unreadable(advice)
    return read_picture(picture)


def _dicom_reader(path: Path) -> ModuleType:
    try:
        from cbirbench.data import dicom
    except ModuleNotFoundError as error:
        raise InputError(f"{path} is DICOM, which needs {error.name}. Run: pip install {error.name}") from None
    return dicom


@contextmanager
def _failures_explained() -> Iterator[None]:
    try:
        yield
    except (Unreadable, InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise Unreadable("does not exist") from None
    except Image.DecompressionBombError:
        raise Unreadable(TOO_LARGE) from None
    except UnidentifiedImageError:
        raise Unreadable("is empty, damaged, or not PNG, JPEG, TIFF, BMP, WebP or DICOM") from None
    except Exception as error:  # decoders raise errors of every type on damaged files
        raise Unreadable(f"cannot be decoded ({' '.join(str(error).split())})") from error
