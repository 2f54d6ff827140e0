"""The `fashion-mnist` dataset."""

import gzip
import zlib
from pathlib import Path

import numpy as np

from cbirbench import Download, InputError, Item, Listing, Part, hookimpl
from cbirbench_datasets._public import PublicDataset

_CLASSES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_PREFIXES: dict[Part, str] = {"train": "train", "test": "t10k"}
_FILES = {
    "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
}


def _read_idx(file: Path) -> np.ndarray:
    try:
        data = gzip.decompress(file.read_bytes())
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise InputError(f"{file} is missing or damaged ({error}). Download it again.") from None


class FashionMnist(PublicDataset):
    """70,000 grey pictures of clothes, 28 x 28, in 10 classes: not medical, but large."""

    name = "fashion-mnist"
    citation = "Xiao, Rasul and Vollgraf, Fashion-MNIST: a Novel Image Dataset for Benchmarking Machine Learning, 2017"
    licence = "MIT"
    reference = ("abe8e51d1c58026e49ef1a52",)
    image_size = 64
    augment = "flip"
    epochs = 12
    official_size = 70_000
    downloads = tuple(
        Download(f"http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/{name}", f"md5:{md5}", name)
        for name, md5 in _FILES.items()
    )
    markers = (next(iter(_FILES)),)
    contents = ", ".join(_FILES)

    def listing(self, data_dir: Path | None) -> Listing:
        root = self.root(data_dir)
        items = []
        for part, prefix in _PREFIXES.items():
            images, labels = (_read_idx(root / name) for name in _FILES if name.startswith(prefix))
            for number, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
                items.append(Item(f"{part}/{number:05}", image, (_CLASSES[label],), part=part))
        return Listing(items)


@hookimpl
def register() -> list:
    return [FashionMnist]
