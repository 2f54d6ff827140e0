"""The `brain-cheng` dataset."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from cbirbench import Download, Embedded, InputError, Item, Listing, hookimpl, image_id
from cbirbench_datasets._copies import Copy
from cbirbench_datasets._public import PublicDataset
from cbirbench_datasets._reference import shipped
from cbirbench_datasets._walking import image_files, not_this_dataset

_CLASSES = {1: "meningioma", 2: "glioma", 3: "pituitary"}
_FILES = {
    3381290: ("74b949ad33f042e6e103523091cd1428", "part-1.zip"),
    3381296: ("7e8a875500d2c8a346f270538e29890e", "part-2.zip"),
    3381293: ("8227bf6080cb71f15a88be8d25c79ae7", "part-3.zip"),
    3381302: ("b378a80d6174e5317d59eb28430c6652", "part-4.zip"),
    7005344: ("5ea82eb3212c9fcb84290ccf0beb486d", "cvind.mat"),
}
_EXPORTED = (
    "This copy of brain-cheng is not the official MATLAB files, and has no patient ids. Its labels and folds are "
    "those of the authors' retrieval code. The folds are meant to be by patient, but that cannot be checked."
)


def _read(path: Path, *fields: str) -> list[Any]:
    """Arrays from a MATLAB 7.3 file, which is HDF5 with its axes reversed."""
    try:
        import h5py
    except ImportError:
        raise InputError("brain-cheng is stored as HDF5, which needs h5py. Run: pip install h5py") from None
    try:
        with h5py.File(path, "r") as file:
            return [file[field][()].T for field in fields]
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is not one of brain-cheng's files, or is damaged ({error}).") from None


def read_image(path: Path) -> np.ndarray:
    return _read(path, "cjdata/image")[0]


def read_mask(path: Path) -> np.ndarray:
    return _read(path, "cjdata/tumorMask")[0]


def patient_of(id: str) -> str:
    """Some ids differ only in a closing letter, as MR040240 and MR040240B do, and are taken for one patient."""
    return re.sub(r"(?<=\d)[A-Za-z]+$", "", id.strip("\0 "))


class BrainCheng(PublicDataset):
    """3,064 T1 slices with 3 kinds of tumour, with masks and the authors' 5 folds."""

    name = "brain-cheng"
    citation = (
        "Cheng et al., Retrieval of Brain Tumors by Adaptive Spatial Pooling and Fisher Vector Representation, 2016"
    )
    licence = "CC BY 4.0"
    image_size = 224
    augment = "flip"
    official_size = 3064
    group_unit = "patient"
    downloads = tuple(
        Download(f"https://ndownloader.figshare.com/files/{number}", f"md5:{md5}", name)
        for number, (md5, name) in _FILES.items()
    )
    markers = ("cvind.mat", "masks/3064.*")
    contents = "the files 1.mat to 3064.mat, and cvind.mat"
    copies = (
        Copy(
            "1b7c1c34d1dd49122196bdb7",
            "RahulDhaka29/DLMI_CS328_Projects_AD23B1044-",
            "51f93df",
            "its slices are 8-bit PNG files",
        ),
    )

    def listing(self, data_dir: Path | None) -> Listing:
        root = self.root(data_dir)
        listing = self._slices(root) if (root / "cvind.mat").exists() else self._exported_slices(root)
        return self.identified(listing, data_dir)

    def _exported_slices(self, root: Path) -> Listing:
        """Copies as image files keep the slices' numbers, by which the authors' retrieval code lists the rest."""
        stored = shipped(self.name)
        files = {image_id(path): file for path, file in image_files(root, Counter()).items()}
        items = []
        for number, (label, fold) in enumerate(zip(stored["labels"], stored["folds"], strict=True), 1):
            image, mask = files.get(f"images/{number}"), files.get(f"masks/{number}")
            if image is None or mask is None:
                raise not_this_dataset(self.name, root, f"{self.contents}; or else images and masks named 1 to 3064")
            items.append(Item(str(number), image, (_CLASSES[int(label)],), mask, fold=fold))
        return Listing(items, notes=[_EXPORTED])

    def _slices(self, root: Path) -> Listing:
        files = {path.stem: path for path in sorted(root.rglob("[!.]*.mat"))}
        slices = {int(stem): path for stem, path in files.items() if stem.isdecimal()}
        folds = _read(files["cvind"], "cvind")[0].ravel()
        if not slices or not 1 <= min(slices) <= max(slices) <= len(folds):
            raise not_this_dataset(self.name, root, self.contents)
        items = []
        for number, path in slices.items():
            label, letters = _read(path, "cjdata/label", "cjdata/PID")
            image, mask = Embedded(path, read_image), Embedded(path, read_mask)
            patient, fold = patient_of("".join(map(chr, letters.ravel()))), str(int(folds[number - 1]))
            items.append(Item(str(number), image, (_CLASSES[int(label.item())],), mask, patient, fold=fold))
        return Listing(items)


@hookimpl
def register() -> list:
    return [BrainCheng]
