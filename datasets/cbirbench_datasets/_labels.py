"""A sheet's labels: from one column, from a column for each class, or from the folders of its paths."""

import re
from collections.abc import Sequence
from functools import cache

from cbirbench import Column, Sheet
from cbirbench_datasets._names import NO_FINDING, part_named, whole_number, without_decimals

Labels = list[tuple[str, ...]]

_MARKS = {
    **dict.fromkeys(["1", "true", "yes", "y", "x", "wahr", "vrai"], 1),
    **dict.fromkeys(["0", "false", "no", "n", "", "na", "n/a", "nan", "null", "falsch", "faux"], 0),
    "-1": -1,
}
# What a failed formula leaves, and a terminal's colour codes.
_NO_LABEL = re.compile(r"^#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)$|\x1b")


def mark_in(cell: str) -> int | None:
    """1 for present, 0 for absent, and -1 for uncertain."""
    return _MARKS.get(whole_number(cell.removeprefix("+").replace("\N{MINUS SIGN}", "-")).casefold())


def holds_marks(column: Column) -> bool:
    return any(column.cells) and all(mark_in(cell) is not None for cell in set(column.cells))


def check_filled(sheet: Sheet, column: Column) -> None:
    if "" in column.cells:
        problem = f"`{column.name}` is empty. Fill it in on every row, or delete the row"
        raise sheet.error(column.cells.index(""), problem)


def labels_in(sheet: Sheet, column: Column, labelled: bool) -> Labels:
    """Several are joined with |. The rows of a class share one tuple."""
    if labelled:
        check_filled(sheet, column)
    parted = {cell: list(filter(None, map(str.strip, cell.split("|")))) for cell in dict.fromkeys(column.cells)}
    spellings = without_decimals(name for names in parted.values() for name in names)
    for cell, names in parted.items():
        if cell and (not names or _NO_LABEL.search(cell)):
            problem = f"`{column.name}` holds {cell!r}, which is no label. Fill it in, or delete the row"
            raise sheet.error(column.cells.index(cell), problem)
    labels = {cell: tuple(spellings[name] for name in names) for cell, names in parted.items()}
    return [labels[cell] for cell in column.cells]


def labels_from_marks(sheet: Sheet, columns: Sequence[Column], notices: list[str]) -> Labels:
    """An image has each class whose column says 1. Uncertain findings count as absent."""
    marks = []
    for name, cells in columns:
        meanings = {cell: mark_in(cell) for cell in dict.fromkeys(cells)}
        if strange := [cell for cell, mark in meanings.items() if mark is None]:
            problem = f"`{name}` holds '{strange[0]}', and the column of a class may hold only 1, 0, -1 or nothing"
            raise sheet.error(cells.index(strange[0]), problem)
        marks.append([meanings[cell] for cell in cells])

    @cache
    def labels_of(row: tuple[int, ...]) -> tuple[str, ...]:
        return tuple(column.name for column, mark in zip(columns, row, strict=True) if mark == 1)

    if uncertain := sum(-1 in row for row in zip(*marks, strict=True)):
        notices.append(f"A finding that is marked -1 counts as absent. Rows with such a finding: {uncertain:,}.")
    return with_no_finding(list(map(labels_of, zip(*marks, strict=True))), notices)


def with_no_finding(labels: Labels, notices: list[str]) -> Labels:
    if count := labels.count(()):
        notices.append(f"Rows with a 1 for no class, which form the class '{NO_FINDING}': {count:,}.")
    return [own or (NO_FINDING,) for own in labels]


def labels_from_folders(sheet: Sheet, paths: Column, level: int) -> Labels:
    labels: Labels = []
    for row, path in enumerate(paths.cells):
        if len(folders := _folders_of(path)) < level:
            raise sheet.error(row, f"--class-level {level} is too deep for '{path}'")
        labels.append((folders[level - 1],))
    return labels


def level_of_classes(paths: Sequence[str]) -> tuple[int, str] | None:
    """The first level at which the paths' folders differ, and some of those folders."""
    for level, folders in enumerate(zip(*set(map(_folders_of, paths)), strict=False), 1):
        names = sorted(set(folders))
        if len(names) > 1 and not all(map(part_named, names)):
            return level, ", ".join([*names[:4], "..."] if len(names) > 4 else names)
    return None


def _folders_of(path: str) -> tuple[str, ...]:
    return tuple(name for name in path.replace("\\", "/").split("/")[:-1] if name not in ("", "."))
