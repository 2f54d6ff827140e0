"""`--dataset FILE.npz`, with images and labels stored as MedMNIST stores them."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cbirbench import MAX_IMAGES, Dataset, InputError, Item, Layout, Listing, Part, StoredArray, arrays_in, hookimpl
from cbirbench_datasets._names import NO_FINDING, part_named
from cbirbench_datasets._own import OwnDataset

_MOST_BYTES_IN_MEMORY = 1 << 29
_EXPECTED = "train_images and train_labels, and likewise for val and test, or just images and labels"


def read_medmnist(file: Path, classes: Sequence[str] | None = None, labelled: bool = True) -> Listing:
    """`classes` names the label numbers, or the columns of a 0/1 matrix. Without it, the numbers are the names."""
    arrays, items = arrays_in(file), []
    prefixes = sorted(name.removesuffix("images") for name in arrays if name.endswith("images"))
    if not prefixes:
        raise InputError(
            f"{file} holds the arrays {', '.join(arrays) or '(none)'}, and a dataset needs {_EXPECTED}. "
            "If it holds vectors, give it as --embeddings."
        )
    used = {prefix + kind for prefix in prefixes for kind in ("images", "labels", "groups", "sites")}
    for prefix in prefixes:
        part, images = _part_of(prefix, file), _images(arrays[f"{prefix}images"])
        labels, groups, sites = (_beside(arrays, prefix + kind, len(images)) for kind in ("labels", "groups", "sites"))
        if labels is None and labelled:
            raise InputError(f"{file} has {prefix}images but no {prefix}labels.")
        names = [()] * len(images) if labels is None else _label_names(labels, classes, f"{prefix}labels in {file}")
        for row, (image, own) in enumerate(zip(images, names, strict=True)):
            id = f"{part}/{row:06}" if part else f"{row:06}"
            items.append(Item(id, image, own, group=_text_at(groups, row), part=part, site=_text_at(sites, row)))
    if ignored := [name for name in arrays if name not in used]:
        advice = f"If one holds patients, save it as {prefixes[0]}groups."
        return Listing(items, [f"Ignored arrays: {', '.join(ignored)}. {advice}"])
    return Listing(items)


def _part_of(prefix: str, file: Path) -> Part | None:
    part = part_named(prefix)
    if prefix and part is None:
        raise InputError(f"{file} holds {prefix}images, and a dataset needs {_EXPECTED}.")
    return part


def _images(stored: StoredArray) -> np.ndarray:
    """With channels last. A large array is unpacked into a temporary file, so it need not fit in memory."""
    shape = stored.shape
    channels_first = len(shape) == 4 and shape[1] in (1, 3) and shape[3] not in (1, 3)
    if not (len(shape) == 3 or channels_first or shape[3:] in ((1,), (3,))):
        raise InputError(
            f"{stored.origin} has the shape {shape}, not (images, height, width) or (images, height, width, 3). "
            "If it holds volumes, save their slices as images."
        )
    if shape[0] > MAX_IMAGES:
        raise InputError(f"{stored.origin} holds more than the limit of {MAX_IMAGES:,} images.")
    if math.prod(shape) * stored.dtype.itemsize <= _MOST_BYTES_IN_MEMORY:
        images = stored.whole()
    else:
        with tempfile.TemporaryFile() as scratch:
            scratch.writelines(block.tobytes() for block in stored.blocks())
            scratch.flush()
            images = np.asarray(np.memmap(scratch, stored.dtype, "r", shape=shape))
    return np.moveaxis(images, 1, 3) if channels_first else images


def _beside(arrays: dict[str, StoredArray], name: str, count: int) -> np.ndarray | None:
    """An array with a row for each image, as a matrix."""
    if name not in arrays:
        return None
    stored = arrays[name]
    if stored.shape[:1] != (count,) or len(stored.shape) > 2:
        raise InputError(f"{stored.origin} has the shape {stored.shape}, and there are {count:,} images.")
    values = stored.whole()
    return values[:, None] if values.ndim == 1 else values


def _text_at(values: np.ndarray | None, row: int) -> str | None:
    return None if values is None else "/".join(values[row].astype(str)) or None


def _label_names(labels: np.ndarray, classes: Sequence[str] | None, origin: str) -> list[tuple[str, ...]]:
    if labels.dtype.kind in "SU":
        return [tuple(filter(None, row)) for row in labels.astype(str).tolist()]
    is_matrix = labels.shape[1] > 1
    if not (np.isin(labels, (0, 1)) if is_matrix else (labels >= 0) & (labels == np.rint(labels))).all():
        raise InputError(f"{origin} must hold a class number from 0 for each image, or a column of 0 and 1 a class.")
    numbers = [np.flatnonzero(row).tolist() for row in labels] if is_matrix else labels.astype(int).tolist()
    if classes and any(number >= len(classes) for row in numbers for number in row):
        raise InputError(f"{origin} has more than this dataset's {len(classes)} classes. Is it another dataset's file?")
    return [tuple(classes[n] if classes else str(n) for n in row) or (NO_FINDING,) for row in numbers]


class Arrays(OwnDataset):
    def read(self, data_dir: Path | None = None, labelled: bool = True, needs_images: bool = True) -> Listing:
        self.refuse(data_dir)
        if self.layout != Layout():
            raise InputError(f"--columns and --class-level are for a sheet or a folder, and {self.path} holds arrays.")
        return read_medmnist(self.path, labelled=labelled)


@hookimpl
def open_dataset(path: Path, layout: Layout) -> Dataset | None:
    return Arrays(path, layout) if path.is_file() and path.suffix.lower() == ".npz" else None
