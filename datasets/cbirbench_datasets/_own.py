"""The base of datasets that are given by a path."""

from abc import abstractmethod
from pathlib import Path

from cbirbench import Dataset, InputError, Layout, Listing


class OwnDataset(Dataset):
    private = True

    def __init__(self, path: Path, layout: Layout | None = None) -> None:
        self.path, self.layout = path, layout or Layout()

    @property
    def title(self) -> str:
        """It always holds a slash, so that it cannot be mistaken for a built-in dataset's name."""
        return f"{self.path.name}/" if self.path.is_dir() else f"{self.path.parent.name}/{self.path.name}"

    def listing(self, data_dir: Path | None) -> Listing:
        return self.read(data_dir)

    def listing_without_images(self, data_dir: Path | None) -> Listing:
        return self.read(data_dir, needs_images=False)

    def listing_for_search(self, data_dir: Path | None = None) -> Listing:
        return self.read(data_dir, labelled=False)

    @abstractmethod
    def read(self, data_dir: Path | None = None, labelled: bool = True, needs_images: bool = True) -> Listing: ...

    def refuse(self, data_dir: Path | None) -> None:
        if data_dir is not None:
            raise InputError(f"--data-dir is for a sheet or a named dataset. {self.path} holds its own images.")
