"""`--dataset FILE.zip`."""

from pathlib import Path

from cbirbench import Dataset, InputError, Layout, Listing, hookimpl, unpacked
from cbirbench_datasets._own import OwnDataset
from cbirbench_datasets._sheets_beside import sheets_in
from cbirbench_datasets._walking import is_hidden
from cbirbench_datasets.folder import Folder
from cbirbench_datasets.manifest import Manifest


class Archive(OwnDataset):
    """It is read as its folder would be. If that has no classes but has one sheet, it is read by the sheet."""

    def read(self, data_dir: Path | None = None, labelled: bool = True, needs_images: bool = True) -> Listing:
        self.refuse(data_dir)
        root = unpacked(self.path)
        try:
            return Folder(_only_folder(root) or root, self.layout).read(None, labelled, needs_images)
        except InputError as error:
            problem = str(error)
        while not sheets_in(root) and (inner := _only_folder(root)):
            root = inner
        if len(sheets := sheets_in(root)) != 1:
            raise InputError(f"{self.path} was unpacked, but: {problem}")
        try:
            return Manifest(sheets[0], self.layout).read(None, labelled, needs_images)
        except InputError as error:
            raise InputError(f"{self.path} cannot be read as a folder: {problem}\nNor by its sheet: {error}") from None


def _only_folder(root: Path) -> Path | None:
    entries = [entry for entry in root.iterdir() if not is_hidden(entry.name)]
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else None


@hookimpl
def open_dataset(path: Path, layout: Layout) -> Dataset | None:
    return Archive(path, layout) if path.is_file() and path.suffix.lower() == ".zip" else None
