"""The base of built-in datasets: finding one in a folder, or else downloading it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from cbirbench import Dataset, Download, Listing, download, download_from_kaggle, is_downloaded
from cbirbench_datasets._copies import Copy, note_on_copy
from cbirbench_datasets._reference import shipped
from cbirbench_datasets._walking import folders_with, not_this_dataset, own_folder


class PublicDataset(Dataset):
    downloads: ClassVar[Sequence[Download]] = ()
    kaggle: ClassVar[str] = ""
    """Its handle on Kaggle, in place of `downloads`."""
    page: ClassVar[str] = ""
    """Where a person gets it, if not from those addresses."""
    markers: ClassVar[tuple[str, ...]] = ()
    """Patterns of paths. Its folder is the one that holds the first of them that is found."""
    contents: ClassVar[str] = ""
    """What its folder holds, in words."""
    copies: ClassVar[tuple[Copy, ...]] = ()
    """Public copies that boards name."""

    def root(self, data_dir: Path | None) -> Path:
        """Its folder, at or under `data_dir`. Without one it is downloaded, unless it is in the cache."""
        folder = data_dir or self._downloaded()
        if (found := self._find(folder)) is None:
            raise not_this_dataset(self.name, folder, self.contents)
        return found

    def is_present(self, data_dir: Path | None) -> bool:
        if data_dir is None:
            return is_downloaded(self.name, self.kaggle or self.downloads)
        return self._find(data_dir) is not None

    def how_to_get(self) -> str:
        if self.kaggle:
            needs, address = ", which needs kagglehub", f"https://www.kaggle.com/datasets/{self.kaggle}"
        else:
            needs, address = "", ", ".join(file.url for file in self.downloads)
        return (
            f"Run `bench cache fill --dataset {self.name}`{needs}. Or get it from {self.page or address}, "
            f"and unpack it into a folder named {self.name} inside --data-dir."
        )

    def identified(self, listing: Listing, data_dir: Path | None) -> Listing:
        """For a dataset with no `reference`: the listing with a note on which copy it is, unless it was downloaded."""
        if data_dir is None:
            return listing
        return replace(listing, notes=[note_on_copy(self.name, listing.items, self.copies), *listing.notes])

    def reference_checksums(self) -> dict[str, Any] | None:
        return shipped(self.name)["key"] if self.reference else None

    @classmethod
    def checksums_of_copies(cls) -> dict[str, Any]:
        return shipped(cls.name)["copies"] if cls.copies else {}

    def _downloaded(self) -> Path:
        return download_from_kaggle(self.name, self.kaggle) if self.kaggle else download(self.name, self.downloads)

    def _find(self, folder: Path) -> Path | None:
        folder = own_folder(self.name, folder)
        return next((found for marker in self.markers for found in folders_with(folder, marker)), None)
