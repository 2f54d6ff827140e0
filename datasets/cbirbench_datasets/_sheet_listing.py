"""From a sheet to a listing of its images."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbirbench import Column, InputError, Item, Layout, Listing, Sheet
from cbirbench_datasets._columns import (
    column_of_names,
    doubtful_groupings,
    is_group_column,
    letters_of,
    sheet_groupings,
)
from cbirbench_datasets._known_names import known_groupings
from cbirbench_datasets._labels import Labels, check_filled, labels_from_folders, labels_from_marks, labels_in
from cbirbench_datasets._levels import folders_below_labels
from cbirbench_datasets._locating import Ambiguous, Locator, tidy
from cbirbench_datasets._names import check_one_spelling
from cbirbench_datasets._repeated_rows import with_several_rows
from cbirbench_datasets._roles import Roles, find_roles
from cbirbench_datasets._sheet_splits import GivenSplit, given_split
from cbirbench_datasets._walking import unique_ids

_MOST_NAMED = 20
_NO_IMAGE = np.empty((0, 0), np.uint8)


class _Missing(InputError):
    def __init__(self, sheet: Sheet, column: Column, rows: Sequence[int], root: Path) -> None:
        named = [f"line {sheet.lines[row]}: {column.cells[row]}" for row in rows[:_MOST_NAMED]]
        self.first, more = named[0], ["..."] if len(rows) > _MOST_NAMED else []
        problem = f"{sheet.origin} names {len(rows):,} file(s) that are not found from {root}"
        super().__init__("\n  ".join([f"{problem}. If they are elsewhere, give --data-dir:", *named, *more]))


@dataclass(frozen=True)
class _Files:
    """For each row, the path that gives its id. The image and the mask are there only if all files were found."""

    paths: Sequence[str]
    images: Sequence[str | None] = ()
    masks: Sequence[str | None] = ()


def list_sheet(sheet: Sheet, layout: Layout, root: Path, labelled: bool = True, needs_images: bool = True) -> Listing:
    """`root` is where the images are looked for."""
    if not sheet.lines:
        raise InputError(f"{sheet.origin} has no rows below a header row.")
    roles, notices = find_roles(sheet, layout, labelled, needs_images), list[str]()
    group = layout.columns.get("group", "")
    others = [column for column in sheet.columns if column.name not in roles.names]
    names = roles.image or column_of_names([c for c in others if letters_of(c.name) != letters_of(group)])
    labels = _labels(sheet, roles, layout.class_level, labelled, notices)
    files = _files(sheet, roles, labels, root, needs_images, notices) or _without_files(sheet, names, roles)

    rows_by_path = defaultdict(list)
    for row, path in enumerate(files.paths):
        rows_by_path[path].append(row)
    repeats = len(rows_by_path) < len(files.paths)
    split = given_split(sheet, layout.columns, roles.names, repeats)
    ids = unique_ids(list(rows_by_path))
    items = [
        _item(id, rows[0], labels, files, roles, split) for id, rows in zip(ids, rows_by_path.values(), strict=True)
    ]
    others = [column for column in others if column.name not in split.columns]
    if repeats:
        alike = [*roles.labels, *(column for column in sheet.columns if is_group_column(column, group))]
        items = with_several_rows(sheet, items, list(rows_by_path.values()), split, alike)
        sheet = sheet.only([rows[0] for rows in rows_by_path.values()])
    groupings = sheet_groupings(sheet, {column.name for column in others}, ids, group, labelled)

    used = {grouping.column for grouping in groupings} | {names.name if names and not files.images else ""}
    notices += split.notices
    if ignored := [column.name for column in others if column.name not in used]:
        notices.append(f"Ignored columns: {', '.join(ignored)}. If one holds patients, give --columns group=NAME.")
    if not any(grouping.groups for grouping in groupings):
        groupings += folders_below_labels(items)
        if labelled:
            groupings += doubtful_groupings([c for c in sheet.columns if c.name in ignored], ids, labels)
    naming = [name for name, _ in filter(None, (names, *others))]
    columns = {column.name: column.cells for column in sheet.columns}
    distinct = [columns[name] for name in dict.fromkeys(naming) if len(set(columns[name])) == len(ids)]
    return Listing(items, notices, [*groupings, *known_groupings(items)], bool(files.images), ids, distinct)


def _labels(sheet: Sheet, roles: Roles, class_level: int | None, labelled: bool, notices: list[str]) -> Labels:
    if roles.image:
        check_filled(sheet, roles.image)
    if class_level and roles.image:
        labels = labels_from_folders(sheet, roles.image, class_level)
    elif len(roles.labels) > 1:
        labels = labels_from_marks(sheet, roles.labels, notices)
    else:
        labels = labels_in(sheet, roles.labels[0], labelled) if roles.labels else [()] * len(sheet.lines)
    check_one_spelling((label for own in set(labels) for label in own), "labels", sheet.origin)
    if roles.site:
        check_one_spelling(roles.site.cells, "sites", sheet.origin)
    return labels


def _files(sheet: Sheet, roles: Roles, labels: Labels, root: Path, needed: bool, notices: list[str]) -> _Files | None:
    if roles.image is None:
        return None
    try:
        locator, images = _located(sheet, roles.image, labels, root, of_masks=False)
        masks = _located(sheet, roles.mask, labels, root, of_masks=True)[1] if roles.mask else ()
    except _Missing as missing:
        if needed:
            raise InputError(str(missing)) from None
        notices.append(f"Not every file of the sheet is here ({missing.first}), so its images are not used.")
        return None
    notices += filter(None, [locator.notice])
    return _Files([locator.relative(image) for image in images if image], images, masks)


def _located(
    sheet: Sheet, column: Column, labels: Labels, root: Path, of_masks: bool
) -> tuple[Locator, list[str | None]]:
    paths = [cell and tidy(cell) for cell in column.cells]
    locator, files = Locator(root, list(filter(None, paths)), of_masks), []
    for row, path in enumerate(paths):
        try:
            files.append(locator.file(path, labels[row]) if path else None)
        except Ambiguous as error:
            problem = f"'{column.cells[row]}' may be {' or '.join(error.args[:3])}"
            raise sheet.error(row, f"{problem}. Give --data-dir the right folder, or write whole paths") from None
    if missing := [row for row, file in enumerate(files) if paths[row] and not file]:
        raise _Missing(sheet, column, missing, root)
    return locator, files


def _without_files(sheet: Sheet, names: Column | None, roles: Roles) -> _Files:
    """The rows get the ids that they would have with their images, or else their numbers."""
    if names is None:
        return _Files([f"{number:07}" for number in range(len(sheet.lines))])
    if roles.image is None and (not all(names.cells) or len(set(names.cells)) < len(names.cells)):
        raise InputError(
            f"In {sheet.origin}, the column {names.name} has repeated or empty cells, so it does not name the rows. "
            f"If it holds patients, give --columns {shlex.quote(f'group={names.name}')}. If not, mend or rename it."
        )
    return _Files(list(map(tidy, names.cells)))


def _item(id: str, row: int, labels: Labels, files: _Files, roles: Roles, split: GivenSplit) -> Item:
    image, mask = files.images and files.images[row], files.masks and files.masks[row]
    return Item(
        id,
        Path(image) if isinstance(image, str) else _NO_IMAGE,
        labels[row],
        Path(mask) if isinstance(mask, str) else None,
        site=(roles.site.cells[row] or None) if roles.site else None,
        **split.of_row(row),
    )
