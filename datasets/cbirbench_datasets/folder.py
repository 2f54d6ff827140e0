"""`--dataset FOLDER`."""

from pathlib import Path

from cbirbench import Dataset, Listing, hookimpl
from cbirbench_datasets._layout import read_class_folders
from cbirbench_datasets._own import OwnDataset


class Folder(OwnDataset):
    def read(self) -> Listing:
        return read_class_folders(self.path)

    def listing_for_search(self) -> Listing:
        return read_class_folders(self.path, labelled=False)


@hookimpl
def open_dataset(path: Path) -> Dataset | None:
    return Folder(path) if path.is_dir() else None
