"""MedMNIST's twelve 2-D datasets. splits/medmnist.json holds their classes and checksums, as of version 3.0.2."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from cbirbench import Download, Listing, hookimpl
from cbirbench_datasets._public import PublicDataset
from cbirbench_datasets._reference import shipped
from cbirbench_datasets.npz import read_medmnist

_PLAIN_SIZE = 28
_REFERENCES = {"breastmnist": ("70cc617fb91ae7aa4f7cfca9",)}
_SMALLEST_INPUT = 64  # a backbone reduces an image 32 times


class MedMnist(PublicDataset):
    citation = (
        "Yang et al., MedMNIST v2 - A large-scale lightweight benchmark for 2D and 3D biomedical image "
        "classification, Scientific Data, 2023"
    )
    classes: ClassVar[list[str]]

    def listing(self, data_dir: Path | None) -> Listing:
        official = self.downloads[0]
        file = self.root(data_dir) / official.filename
        listing = read_medmnist(file, self.classes)
        if data_dir is None or _checksum(file) == official.checksum:
            return listing
        return replace(listing, notes=[f"Not the official dataset: this {file.name} has another checksum."])


def _checksum(file: Path) -> str:
    with file.open("rb") as handle:
        return f"md5:{hashlib.file_digest(handle, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()}"


def _dataset(plain_name: str, size: int, facts: dict[str, Any]) -> type[MedMnist]:
    is_plain = size == _PLAIN_SIZE
    name = plain_name if is_plain else f"{plain_name}-{size}"
    file = f"{name.replace('-', '_')}.npz"
    address = f"https://zenodo.org/records/10519652/files/{file}?download=1"
    larger = " Add -64, -128 or -224 for larger ones." if is_plain else ""
    attributes = {
        "__doc__": f"{facts['images']:,} {facts['shows']} in {len(facts['classes'])} classes, at {size} px.{larger}",
        "__module__": __name__,
        "name": name,
        "variant_of": "" if is_plain else plain_name,
        "licence": facts["licence"],
        "reference": _REFERENCES.get(name, ()),
        "classes": facts["classes"],
        "image_size": max(size, _SMALLEST_INPUT),
        "augment": facts["augment"],
        "official_size": facts["images"],
        "downloads": (Download(address, f"md5:{facts['md5'][str(size)]}", file),),
        "markers": (file,),
        "contents": f"the file {file}",
    }
    return type(name, (MedMnist,), attributes)


_DATASETS = [_dataset(name, int(size), facts) for name, facts in shipped("medmnist").items() for size in facts["md5"]]


@hookimpl
def register() -> list:
    return _DATASETS
