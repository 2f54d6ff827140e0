"""Sheets that lie among the class folders may give patients and parts, or show that the folders are not the classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from posixpath import basename

from cbirbench import Column, InputError, Item, Layout, Listing, Sheet, image_id
from cbirbench_datasets._columns import groupings_in, letters_of
from cbirbench_datasets._roles import image_column, likely_image, open_sheet
from cbirbench_datasets._sheet_splits import given_split
from cbirbench_datasets._walking import is_hidden

_SUFFIXES = (".csv", ".tsv", ".xlsx")
_LABEL_COLUMN = re.compile(r"(label|class|dx|diagnosis|category|target|findinglabel)(e?s|name)?")
_MOST_INSIDE = 64  # more sheets than this inside the folders are each about one image

Cells = dict[str, dict[str, str]]
"""By column, and then by the id of the image that the row names."""


def sheets_in(root: Path, pattern: str = "[!.]*") -> list[Path]:
    files = root.glob(f"{pattern}.[cCtTxX][sSlL][vVsS]*")
    return sorted(file for file in files if file.suffix.lower() in _SUFFIXES and not is_hidden(file.name))


def with_sheets_beside(root: Path, listing: Listing, layout: Layout, labelled: bool) -> Listing:
    items, inside = listing.items, sheets_in(root, "[!.]*/[!.]*")
    sheets = [*sheets_in(root), *(inside if len(inside) <= _MOST_INSIDE else ())]
    if not sheets and not layout.columns:
        return listing
    may_ask, known = labelled and not layout.class_level, _by_every_name(items)
    cells: Cells = defaultdict(dict)
    for sheet in sheets:
        own = _cells_of(sheet, known, may_ask)
        if may_ask:
            _check_classes(root, sheet, own, items)
        for name, column in own.items():
            cells[next((seen for seen in cells if letters_of(seen) == letters_of(name)), name)] |= column
    columns = [Column(name, [column.get(item.id, "") for item in items]) for name, column in cells.items()]

    chosen = layout.columns.get("group", "")
    groupings = groupings_in(columns, [item.id for item in items], root, chosen)
    if chosen and not any(grouping.chosen for grouping in groupings):
        raise InputError(f"--columns group={chosen}: no sheet in {root} lists these images and has that column.")
    listing = replace(listing, groupings=[*listing.groupings, *groupings])
    if any(item.part or item.fold for item in items):
        if layout.columns.keys() & {"split", "fold"}:
            raise InputError(f"The folders of {root} give its split. To use a sheet's, give that sheet as --dataset.")
        return listing
    return _with_given_split(root, listing, columns, layout) if labelled else listing


def _with_given_split(root: Path, listing: Listing, columns: Sequence[Column], layout: Layout) -> Listing:
    lines = [f"of {item.id}" for item in listing.items]
    try:
        split = given_split(Sheet(f"A sheet in {root}", lines, columns), layout.columns, (), repeats_images=False)
    except InputError as error:
        raise InputError(f"{error} To use no split of the sheet's, give --columns split=none,fold=none.") from None
    items = [replace(item, **split.of_row(row)) for row, item in enumerate(listing.items)]
    return replace(listing, items=items, notices=[*listing.notices, *split.notices])


def _by_every_name(items: Sequence[Item]) -> dict[str, str]:
    """Ids by what a sheet may call them: the path, or the file's name with or without the class, if that is unique."""
    names = [
        (name, item.id) for item in items for name in {basename(item.id), "/".join([*item.labels, basename(item.id)])}
    ]
    counts = Counter(name for name, _ in names)
    return {name: id for name, id in names if counts[name] == 1} | {item.id: item.id for item in items}


def _cells_of(file: Path, known: dict[str, str], may_ask: bool) -> Cells:
    try:
        sheet = open_sheet(file, {})
        image = image_column(sheet, {}) or likely_image(sheet, {})
    except InputError as error:
        if not may_ask:
            return {}
        raise InputError(
            f"A sheet among the images may name their patients, but cannot be read: {error} "
            "To do without it, give --class-level 1."
        ) from None
    if image is None:
        return {}
    others, ids = [column for column in sheet.columns if column is not image], []
    for row, path in enumerate(image.cells):
        names = image_id(path.replace("\\", "/")).split("/")
        guesses = ["/".join(names[start:]) for start in range(len(names))]
        guesses += [f"{label}/{names[-1]}" for label in (file.parent.name, *(column.cells[row] for column in others))]
        ids.append(next((known[guess] for guess in guesses if guess in known), None))
    return {name: {id: cell for id, cell in zip(ids, cells, strict=True) if id} for name, cells in others}


def _check_classes(root: Path, sheet: Path, cells: Cells, items: Sequence[Item]) -> None:
    def gives_the_folders(column: dict[str, str]) -> bool:
        pairs = {(column[item.id], item.labels) for item in items if item.id in column}
        return len(pairs) == len({cell for cell, _ in pairs}) == len({labels for _, labels in pairs})

    labels = [name for name in cells if _LABEL_COLUMN.fullmatch(letters_of(name))]
    if labels and sheet.parent == root and not any(map(gives_the_folders, cells.values())):
        raise InputError(
            f"The folders in {root} are not the classes that the column {labels[0]} of {sheet.name} gives the same "
            f"images. To use the sheet, give --dataset {sheet}. To use the folders, give --class-level 1."
        )
