"""Reading images that are already in memory: arrays, tensors and Pillow images."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cbirbench.data.pictures import from_pillow, pillow_reads_exactly, read_picture
from cbirbench.data.raster import Raster, Unreadable, rounded

_CHANNELS = (1, 3, 4)


def read_array(values: np.ndarray) -> Raster:
    """A dataset's array, which has the documented shape."""
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if values.shape[2:] not in ((), (3,)) or values.ndim < 2:
        raise Unreadable(f"has shape {values.shape}, not (height, width) or (height, width, 3)")
    return Raster(rounded(values * 255.0) if _is_8_bit_over_255(values) else values)


def read_query(image: Any) -> Raster:
    """Whatever a user may hold after loading an image with Pillow, NumPy or torch."""
    if isinstance(image, Image.Image):
        return _from_pillow_or_its_file(image)
    is_tensor = hasattr(image, "detach")  # asked this way so that torch need not be imported
    if is_tensor:
        image = _from_tensor(image)
    if not isinstance(image, np.ndarray):
        raise Unreadable(f"is a {type(image).__name__}, not a path, a Pillow image, an array or a tensor")
    if image.dtype.kind not in "biuf" or not image.size:
        raise Unreadable(f"holds no pixels: its type is {image.dtype}, and its shape {image.shape}")
    return Raster(_as_stored_in_a_file(_channels_last(image, is_tensor)))


def _from_pillow_or_its_file(image: Any) -> Raster:
    """Pillow keeps only part of some files, such as 8 bits of 16-bit colour. Those are read from the file."""
    file = Path(getattr(image, "filename", ""))
    if image.format in ("PNG", "TIFF") and file.is_file():
        with Image.open(file) as fresh:
            # The comparison finds out whether the user has changed the image since opening it.
            if not pillow_reads_exactly(fresh) and np.array_equal(np.asarray(fresh), np.asarray(image)):
                return read_picture(file)
    elif len(image.getbands()) > 1 and not pillow_reads_exactly(image):
        raise Unreadable("is a 16-bit colour image, of which Pillow keeps only 8 bits; pass its path instead")
    return from_pillow(image)


def _from_tensor(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() <= 2:  # NumPy has no bfloat16
        tensor = tensor.half()
    return tensor.numpy()


def _channels_last(values: np.ndarray, is_tensor: bool) -> np.ndarray:
    shape = values.shape
    if values.ndim == 4 and len(values) == 1:  # a batch of one
        values = values[0]
    if values.ndim == 3 and len(values) in _CHANNELS and (is_tensor or values.shape[2] not in _CHANNELS):
        values = np.moveaxis(values, 0, 2)
    if values.ndim == 3 and values.shape[2] == 1:
        return values[..., 0]
    if values.ndim == 2 or (values.ndim == 3 and values.shape[2] in _CHANNELS):
        return values
    raise Unreadable(f"has shape {shape}, which is not one grey, RGB or RGBA image; give several images as a list")


def _as_stored_in_a_file(values: np.ndarray) -> np.ndarray:
    """As uint8 if the values came from an 8-bit picture. Any others are left to be stretched, as their file is."""
    is_float = values.dtype.kind == "f"
    if not is_float and values.dtype.itemsize <= 2:
        return values
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        raise Unreadable("holds NaN or infinity")
    # Resizing or half precision moves values off the 256 levels. In grey, such values may be measurements instead.
    is_picture = values.ndim == 3 or values.dtype == np.float16
    if is_float and low >= 0 and high <= 1 and (is_picture or _is_8_bit_over_255(values)):
        return rounded(values.astype(np.float64) * 255)
    is_whole = np.array_equal(values, np.rint(values))
    if is_float and values.ndim == 3 and not is_whole and (low < 0 or 1 < high < 2):
        raise Unreadable(
            f"has colour values from {low:.3g} to {high:.3g}, as if it had been normalised; "
            "give values from 0 to 1, or from 0 to 255"
        )
    if low >= 0 and high <= 255 and (is_whole or values.ndim == 3):
        return rounded(values)
    return values


def _is_8_bit_over_255(values: np.ndarray) -> bool:
    """Whether every value is one of 0/255 to 255/255, which measurements never are by chance."""
    if values.dtype.kind != "f" or not (values.min() >= 0 and values.max() <= 1):
        return False
    levels = values.astype(np.float64) * 255
    return bool(np.abs(levels - np.rint(levels)).max() < 1e-4 and levels.max() > 0.5)
