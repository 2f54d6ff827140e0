"""The `kimia-path24c` dataset."""

from dataclasses import replace
from pathlib import Path

from cbirbench import Dataset, InputError, Item, Listing, Part, hookimpl
from cbirbench_datasets._layout import read_class_folders
from cbirbench_datasets._walking import folders_with, not_this_dataset, own_folder

_PATTERNS: dict[Part, str] = {"train": "*[Tt][Rr][Aa][Ii][Nn]*", "test": "*[Tt][Ee][Ss][Tt]*"}
_EXPECTED = "a training folder and a test folder, with those words in their names, each holding s0 to s23"


class KimiaPath24C(Dataset):
    """22,591 training and 1,325 test patches of 1000 x 1000, from 24 slides, which are the classes."""

    name = "kimia-path24c"
    citation = "Shafiei et al., Colored Kimia Path24 Dataset: Configurations and Benchmarks with Deep Embeddings, 2021"
    licence = "KIMIA Lab's terms, which forbid passing it on"
    image_size = 224
    augment = "flip-turn"
    official_size = 22_591 + 1_325

    def is_present(self, data_dir: Path | None) -> bool:
        return data_dir is not None and bool(folders_with(own_folder(self.name, data_dir), "s23"))

    def how_to_get(self) -> str:
        return (
            "KIMIA Lab gives out Kimia Path24C itself, under its own terms. "
            f"Get it from them, and pass --data-dir with a folder that holds {_EXPECTED}."
        )

    def listing(self, data_dir: Path | None) -> Listing:
        if data_dir is None:
            raise InputError(f"{self.name} cannot be downloaded for you: {self.how_to_get()}")
        data_dir = own_folder(self.name, data_dir)
        items: list[Item] = []
        for part, pattern in _PATTERNS.items():
            named = [match for root in folders_with(data_dir, pattern) for match in root.glob(pattern)]
            roots = [root for folder in named if folder.is_dir() for root in folders_with(folder, "s23")]
            if len(roots) != 1:
                raise not_this_dataset(self.name, data_dir, _EXPECTED)
            items += [replace(item, id=f"{part}/{item.id}", part=part) for item in read_class_folders(roots[0]).items]
        return Listing(items)


@hookimpl
def register() -> list:
    return [KimiaPath24C]
