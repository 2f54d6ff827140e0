"""`--dataset FOLDER`."""

from dataclasses import replace
from pathlib import Path

from cbirbench import Dataset, InputError, Layout, Listing, hookimpl
from cbirbench_datasets._known_names import known_groupings
from cbirbench_datasets._layout import read_class_folders
from cbirbench_datasets._list_files import list_lists, lists_in
from cbirbench_datasets._own import OwnDataset
from cbirbench_datasets._sheets_beside import sheets_in, with_sheets_beside


class Folder(OwnDataset):
    def read(self, data_dir: Path | None = None, labelled: bool = True, needs_images: bool = True) -> Listing:
        if not self.layout.class_level and (lists := lists_in(self.path)):
            return list_lists(lists, self.layout, (data_dir or self.path).resolve(), needs_images)
        self.refuse(data_dir)
        if self.layout.columns.keys() - {"group", "split", "fold"}:
            sheet = next(iter(sheets_in(self.path)), "FILE.csv")
            raise InputError(f"--columns is for a sheet, and {self.path} is a folder. Give --dataset {sheet}.")
        listing = read_class_folders(self.path, labelled, self.layout.class_level)
        listing = replace(listing, groupings=[*listing.groupings, *known_groupings(listing.items)])
        return with_sheets_beside(self.path, listing, self.layout, labelled)


@hookimpl
def open_dataset(path: Path, layout: Layout) -> Dataset | None:
    return Folder(path, layout) if path.is_dir() else None
