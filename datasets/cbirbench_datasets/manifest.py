"""`--dataset FILE.csv`."""

import os
import posixpath
import shlex
from collections.abc import Iterable
from functools import cache
from itertools import islice, repeat
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from cbirbench import (
    Dataset,
    Grouping,
    InputError,
    Item,
    Layout,
    Listing,
    NoHeader,
    Part,
    Spreadsheet,
    hookimpl,
    read_table,
)
from cbirbench_datasets._columns import Column, column_of_names, groupings_in, holds_parts, letters_of
from cbirbench_datasets._known_names import known_groupings
from cbirbench_datasets._levels import folders_below_labels
from cbirbench_datasets._names import check_one_spelling, part_named
from cbirbench_datasets._own import OwnDataset
from cbirbench_datasets._walking import composed, unique_ids

_MOST_NAMED = 20
_ROLES = ("image", "label", "mask", "split", "fold", "site")
_NO_IMAGE = np.empty((0, 0), np.uint8)


class Manifest(OwnDataset):
    _spellings: dict[Path, dict[str, list[str]]]  # the entries of each folder that was searched
    _missing: list[str]

    def listing_without_images(self, data_dir: Path | None) -> Listing:
        self.refuse(data_dir)
        return self.read(needs_images=False)

    def read(self, labelled: bool = True, needs_images: bool = True) -> Listing:
        if self.layout.class_level:
            raise InputError(f"--class-level is for a folder, and {self.path} is a sheet. Use --columns label=NAME.")
        table = self._table(labelled, needs_images)
        rows, notices = table.rows, []
        parts = self._column_of_parts(table)
        if labelled:
            self._check_cells(rows)
        missing = None if needs_images else self._first_missing(rows)
        has_images = missing is None
        if missing:
            notices.append(f"Not every file of the sheet is here ({missing}), so its images are not used.")
        if has_images:
            files = self._files(rows)
            ids = self._ids({line: self._relative(image) for line, (image, _) in files.items()})
            pictures: Iterable[Any] = files.values()
        else:
            ids, pictures = self._ids_without_files(table), repeat((_NO_IMAGE, None), len(rows))
        labels_in = cache(_labels_in)  # so that the rows of a class share one tuple
        items = [
            Item(
                id,
                image,
                labels_in(row.get("label", "")),
                mask,
                part=self._part(line, row),
                fold=row.get("fold") or None,
                site=row.get("site") or None,
            )
            for id, (line, row), (image, mask) in zip(ids, rows.items(), pictures, strict=True)
        ]
        for item, (line, row) in zip(items, rows.items(), strict=True):
            if row.get("label") and not item.labels:
                raise self._error(line, "`label` is empty. Fill it in, or delete the row")
        check_one_spelling((label for item in items for label in item.labels), "labels", self.path)
        groupings = groupings_in(table.others, ids, self.path, self.layout.columns.get("group"))
        self._check_groups(groupings, dict(zip(ids, rows, strict=True)), labelled)

        if parts:
            notices.append(f"The column {parts} gives the split.")
        used = {parts, *(grouping.column for grouping in groupings)}
        if (names := self._column_of_names(table)) and not has_images:
            used.add(names[0])
        if ignored := [name for name, _ in table.others if name not in used]:
            notices.append(f"Ignored columns: {', '.join(ignored)}. If one holds patients, give --columns group=NAME.")
        if not any(grouping.groups for grouping in groupings):
            groupings += folders_below_labels(items)
        columns = dict([names, *table.others] if names else table.others)
        distinct = [cells for cells in columns.values() if len(set(cells)) == len(cells)]
        return Listing(items, notices, [*groupings, *known_groupings(items)], has_images, ids, distinct)

    def _first_missing(self, rows: dict[int, dict[str, str]]) -> str | None:
        """The first image or mask that is not on disk. It is empty for a sheet that names none."""
        self._spellings, self._missing = {}, []
        for line, row in rows.items():
            for typed in filter(None, (row.get("image"), row.get("mask"))):
                self._file(line, typed)
            if self._missing or "image" not in row:
                return "".join(self._missing[:1]).strip()
        return None

    def _column_of_names(self, table: Spreadsheet) -> Column | None:
        if any("image" in row for row in islice(table.rows.values(), 1)):
            return "image", [row["image"] for row in table.rows.values()]
        group = letters_of(self.layout.columns.get("group", ""))
        return column_of_names([column for column in table.others if letters_of(column[0]) != group])

    def _ids_without_files(self, table: Spreadsheet) -> list[str]:
        """Those that the rows would have with their images, or else their numbers."""
        if (column := self._column_of_names(table)) is None:
            return [f"{number:07}" for number in range(len(table.rows))]
        name, cells = column
        if name != "image" and (not all(cells) or len(set(cells)) < len(cells)):
            raise InputError(
                f"In {self.path}, the column {name} has repeated or empty cells, so it does not name the rows. "
                f"If it holds patients, give --columns {shlex.quote(f'group={name}')}. If not, mend or rename it."
            )
        paths = (posixpath.normpath(cell.replace("\\", "/")) for cell in cells)
        return self._ids(dict(zip(table.rows, paths, strict=True)))

    def _table(self, labelled: bool, needs_images: bool) -> Spreadsheet:
        """With the cells of each row under their roles, whatever the columns are called."""
        names = {role: self.layout.columns.get(role, role) for role in _ROLES}
        is_needed = {"image": needs_images, "label": labelled} | dict.fromkeys(self.layout.columns, True)
        needed = [role for role in _ROLES if is_needed.get(role)]
        try:
            table = read_table(self.path, [names[role] for role in needed], list(names.values()))
        except NoHeader as error:
            raise InputError(f"{error} Say what they are called with --columns image=NAME,label=NAME.") from None
        for line, row in table.rows.items():
            table.rows[line] = {role: row[name] for role, name in names.items() if name in row}
        return table

    def _column_of_parts(self, table: Spreadsheet) -> str | None:
        """If no `split` or `fold` is filled in, copy any other column of parts into the rows, and return its name."""
        if any(row.get("split") or row.get("fold") for row in table.rows.values()):
            return None
        columns = list(filter(holds_parts, table.others))
        if len({tuple(map(part_named, cells)) for _, cells in columns}) > 1:
            names = ", ".join(name for name, _ in columns)
            raise InputError(f"{self.path} has several columns of parts ({names}). Choose with --columns split=NAME.")
        if not columns:
            return None
        name, cells = columns[0]
        for row, cell in zip(table.rows.values(), cells, strict=True):
            row["split"] = cell
        return name

    def _check_groups(self, groupings: list[Grouping], lines: dict[str, int], labelled: bool) -> None:
        """An empty cell may mean "the same as above", as merged cells do, and then a patient would be split."""
        if chosen := self.layout.columns.get("group"):
            if not any(grouping.chosen and grouping.groups for grouping in groupings):
                raise InputError(f"--columns group={chosen}: {self.path} has no such column, or it is empty.")
            return
        filled = [grouping for grouping in groupings if grouping.groups]
        if not labelled or not filled:
            return
        of_patients = [grouping for grouping in filled if grouping.unit == "patient"] or filled
        for id, line in lines.items():
            if not any(id in grouping.groups for grouping in of_patients):
                column = of_patients[0].column
                raise self._error(
                    line,
                    f"`{column}` is empty. Fill it in on every row. If an empty cell means that the image belongs "
                    f"with no other, give --columns {shlex.quote(f'group={column}')}",
                )

    def _files(self, rows: dict[int, dict[str, str]]) -> dict[int, tuple[Path, Path | None]]:
        """Each line's image and mask."""
        self._spellings, self._missing = {}, []
        files = {
            line: (self._file(line, row["image"]), self._file(line, row["mask"]) if row.get("mask") else None)
            for line, row in rows.items()
        }
        if self._missing:
            named = "".join(self._missing[:_MOST_NAMED])
            if len(self._missing) > _MOST_NAMED:
                named += "\n  ..."
            raise InputError(
                f"{self.path} names {len(self._missing)} file(s) that do not exist. Paths are relative to the "
                f"manifest's own folder:{named}"
            )
        return files

    def _ids(self, paths: dict[int, str]) -> list[str]:
        first_lines: dict[str, int] = {}
        for line, path in paths.items():
            if (first := first_lines.setdefault(path, line)) != line:
                raise self._error(line, f"this image is on line {first} too. List it once, with its labels joined by |")
        return unique_ids(list(first_lines))

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}.")

    def _check_cells(self, rows: dict[int, dict[str, str]]) -> None:
        used = {"image", "label"} | {name for row in rows.values() for name, cell in row.items() if cell}
        if {"split", "fold"} <= used:
            raise InputError(f"{self.path} gives both `split` and `fold`, so it is unclear which to use. Keep one.")
        for line, row in rows.items():
            for name, cell in row.items():
                if not cell and name in used and name not in ("mask", "site"):
                    raise self._error(line, f"`{name}` is empty. Fill it in on every row, or delete the row")

    def _part(self, line: int, row: dict[str, str]) -> Part | None:
        if not row.get("split"):
            return None
        if (part := part_named(row["split"])) is None:
            raise self._error(line, f"the split '{row['split']}' is not train, validation, test or database")
        return part

    def _relative(self, file: Path) -> str:
        inside = file.is_relative_to(self.path.parent)
        return composed((file.relative_to(self.path.parent) if inside else file).as_posix())

    def _file(self, line: int, typed: str) -> Path:
        """The file as Windows or macOS would find it: with either slash, and whatever the case."""
        file = self.path.parent / posixpath.normpath(typed.replace("\\", "/"))
        if os.path.isfile(file):  # noqa: PTH113, since Path.is_file raises on a name that is too long
            return file
        match = Path(file.anchor)
        for name in file.parts[1:]:
            if match not in self._spellings:
                self._spellings[match] = {}
                for entry in match.iterdir() if os.access(match, os.R_OK) and match.is_dir() else ():
                    self._spellings[match].setdefault(composed(entry.name).casefold(), []).append(entry.name)
            candidates = self._spellings[match].get(composed(name).casefold(), [])
            match /= candidates[0] if len(candidates) == 1 else name
        if not os.path.isfile(match):  # noqa: PTH113
            is_from_windows = PureWindowsPath(typed).drive and os.name != "nt"
            hint = " (a path on a Windows drive)" if is_from_windows else ""
            self._missing.append(f"\n  line {line}: {typed}{hint}")
        return match


def _labels_in(cell: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, cell.split("|"))))


@hookimpl
def open_dataset(path: Path, layout: Layout) -> Dataset | None:
    return Manifest(path, layout) if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt") else None
