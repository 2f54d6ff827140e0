"""`--dataset FILE.csv` or `FILE.xlsx`, and a DataFrame from Python."""

from pathlib import Path
from typing import Any

from cbirbench import Dataset, Layout, Listing, hookimpl
from cbirbench_datasets._list_files import is_list, list_lists
from cbirbench_datasets._own import OwnDataset
from cbirbench_datasets._roles import open_sheet
from cbirbench_datasets._sheet_listing import list_sheet

_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm")


class Manifest(OwnDataset):
    """Its images are looked for from `data_dir`, or else from the sheet's own folder."""

    def read(self, data_dir: Path | None = None, labelled: bool = True, needs_images: bool = True) -> Listing:
        root = (data_dir or self.path.parent).resolve()
        if is_list(self.path):
            return list_lists({None: self.path}, self.layout, root, needs_images)
        return list_sheet(open_sheet(self.path, self.layout.columns), self.layout, root, labelled, needs_images)


class Table(OwnDataset):
    """A DataFrame. Its images are looked for from `data_dir`, or else from the working folder."""

    def __init__(self, table: Any, layout: Layout) -> None:
        super().__init__(Path.cwd() / "DataFrame", layout)
        self.sheet = open_sheet(table, layout.columns)

    def read(self, data_dir: Path | None = None, labelled: bool = True, needs_images: bool = True) -> Listing:
        return list_sheet(self.sheet, self.layout, (data_dir or self.path.parent).resolve(), labelled, needs_images)


@hookimpl
def open_dataset(path: Path, layout: Layout) -> Dataset | None:
    return Manifest(path, layout) if path.is_file() and path.suffix.lower() in _SUFFIXES else None


@hookimpl
def open_table(table: Any, layout: Layout) -> Dataset:
    return Table(table, layout)
