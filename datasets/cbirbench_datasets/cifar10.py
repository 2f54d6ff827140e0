"""The `cifar10` dataset, from its binary version, since the other one is pickled."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbirbench import Download, InputError, Item, Listing, Part, Side, hookimpl
from cbirbench_datasets._public import PublicDataset

_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_FILES: dict[Part, list[str]] = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}
_RECORD = np.dtype([("label", np.uint8), ("planes", np.uint8, (3, 32, 32))])
_CLASS_SIZE = 6000
_REPEATS = 10


@dataclass(frozen=True)
class _Protocol:
    """How many of a class's images are on each side. The rest are only in the database."""

    queries: int
    training: int
    training_side: Side


# These have the names that DeepHash-pytorch gives them.
_PROTOCOLS = {
    "cifar10": _Protocol(100, 500, Side.TRAINING),
    "cifar10-1": _Protocol(100, 500, Side.BOTH),
    "cifar10-2": _Protocol(1000, 5000, Side.BOTH),
}


def _read_batch(file: Path) -> np.ndarray:
    try:
        records = np.frombuffer(file.read_bytes(), _RECORD)
        if records["label"].max() >= len(_CLASSES):
            raise ValueError("it has a label over 9")
    except (OSError, ValueError) as error:
        raise InputError(f"{file} is missing or damaged ({error}). Download it again.") from None
    return records


def _sides(classes: Sequence[np.ndarray], protocol: _Protocol, repeat: int) -> np.ndarray:
    random = np.random.RandomState(repeat)  # NumPy promises never to change this generator's numbers
    sides = np.full(sum(map(len, classes)), Side.DATABASE, np.uint8)
    for rows in map(random.permutation, classes):
        queries, training = (count * len(rows) // _CLASS_SIZE for count in (protocol.queries, protocol.training))
        sides[rows[:queries]] = Side.QUERY
        sides[rows[queries : queries + training]] = protocol.training_side
    return sides


class Cifar10(PublicDataset):
    """60,000 photographs of 32 x 32 in 10 classes: not medical, but the hashing papers' usual test."""

    citation = "Krizhevsky, Learning Multiple Layers of Features from Tiny Images, 2009"
    licence = "none is known"
    reference = ("8ae51904077e375e401339f9",)
    image_size = 64
    augment = "flip"
    official_size = 60_000
    published_splits = tuple(_PROTOCOLS)
    downloads = (
        Download(
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
            "md5:c32a1d4ab5d03f1284b67883e8d87530",
            "cifar-10-binary.tar.gz",
        ),
    )
    markers = ("data_batch_1.bin",)
    contents = "data_batch_1.bin to data_batch_5.bin and test_batch.bin (the Python version is pickled, and not read)"

    def listing(self, data_dir: Path | None) -> Listing:
        root, items = self.root(data_dir), []
        for part, names in _FILES.items():
            records = np.concatenate([_read_batch(root / name) for name in names])
            images = np.ascontiguousarray(np.moveaxis(records["planes"], 1, 3))
            for number, (image, label) in enumerate(zip(images, records["label"].tolist(), strict=True)):
                items.append(Item(f"{part}/{number:05}", image, (_CLASSES[label],), part=part))
        return Listing(items)

    def splits(self, items: Sequence[Item]) -> dict[str, list[np.ndarray]]:
        labels = np.array([item.labels[0] for item in items])
        classes = [np.flatnonzero(labels == name) for name in _CLASSES]
        return {
            name: [_sides(classes, protocol, repeat) for repeat in range(_REPEATS)]
            for name, protocol in _PROTOCOLS.items()
        }


@hookimpl
def register() -> list:
    return [Cifar10]
