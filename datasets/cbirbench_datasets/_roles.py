"""Finding a sheet's columns of images, labels and masks, or else proposing the `--columns` that names them."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from cbirbench import Column, InputError, Layout, Sheet, image_id, read_sheet
from cbirbench_datasets._columns import letters_of, unit_of
from cbirbench_datasets._labels import holds_marks, level_of_classes

# Each pattern is for a column's letters. An evident name is used unasked, and a likely one is only proposed.
_FILE = "(file)?(name|path)|file"
_EVIDENT = {
    "image": re.compile(rf"((image|img)s?(id|index|{_FILE})?|(relative|full)?(file(name|path)?|path))s?"),
    "label": re.compile(r"(label|class|classlabel)(name|id)?(e?s)?"),
    "mask": re.compile(rf"masks?({_FILE})?s?"),
}
_LIKELY = {
    "image": re.compile(r"(file|sample|tile|patch|isic|dicom|photo|picture|scan)?(id|idcode|name)|photo|picture|scan"),
    "label": re.compile(
        r"(dx|diagnosis|category|target|finding(label)?|grade|level|pathology|disease|condition)(name)?s?"
    ),
}
_SAMPLE = 200
_MOST_CLASSES = 1000
_MOST_LISTED = 20


@dataclass(frozen=True)
class Roles:
    image: Column | None
    labels: Sequence[Column]  # one that holds the labels, or one for each class
    mask: Column | None
    site: Column | None

    @property
    def names(self) -> set[str]:
        return {column.name for column in (self.image, *self.labels, self.mask, self.site) if column}


def open_sheet(source: Any, chosen: Mapping[str, str]) -> Sheet:
    """Its header is the row that best names an image and a label."""
    return read_sheet(source, partial(_header_score, chosen))


def _header_score(chosen: Mapping[str, str], names: Sequence[str]) -> int:
    keys, letters = set(map(Sheet.key, names)), list(map(letters_of, names))
    score = 2 * len(keys & {Sheet.key(name) for names in chosen.values() for name in names.split("|")})
    for role, likely in _LIKELY.items():
        if role not in chosen:
            is_evident = role in keys or any(map(_EVIDENT[role].fullmatch, letters))
            score += 2 if is_evident else any(map(likely.fullmatch, letters))
    return score


def chosen_column(sheet: Sheet, role: str, name: str) -> Column | None:
    """The column that the user named. `none` says that no column has the role."""
    if (column := sheet.column(name)) or name == "none":
        return column
    raise InputError(f"--columns {role}={name}: {sheet.origin} has no such column. {_list_of_columns(sheet)}")


def column_for(sheet: Sheet, role: str, chosen: Mapping[str, str]) -> Column | None:
    """The column that the user named, or else the one with the role's own name."""
    if role in chosen:
        return chosen_column(sheet, role, chosen[role])
    column = sheet.column(role)
    return None if column is None or _is_chosen(column, chosen) else column


def find_roles(sheet: Sheet, layout: Layout, labelled: bool, needs_images: bool) -> Roles:
    chosen = layout.columns
    image = image_column(sheet, chosen)
    if layout.class_level and "label" in chosen:
        raise InputError("--class-level takes the classes from the images' folders. Leave out it or label=.")
    labels = [] if layout.class_level else _label_columns(sheet, chosen)
    lacks_image = image is None and (needs_images or bool(layout.class_level))
    lacks_label = labelled and not labels and not layout.class_level
    if lacks_image or lacks_label:
        raise _question(sheet, chosen, image, lacks_image, lacks_label)
    mask = column_for(sheet, "mask", chosen) or _only(_named(sheet, "mask", _EVIDENT, chosen))
    return Roles(image, labels, mask, column_for(sheet, "site", chosen))


def image_column(sheet: Sheet, chosen: Mapping[str, str]) -> Column | None:
    """Of several, such as `image_id` and `path`, the one that says most about where the files are."""
    if "image" in chosen:
        return chosen_column(sheet, "image", chosen["image"])
    usual, evident = column_for(sheet, "image", chosen), _named(sheet, "image", _EVIDENT, chosen)
    if usual and (_detail(usual)[0] or letters_of(usual.name) == "image" or not evident):
        return usual
    best = [column for column in evident if _detail(column) == max(map(_detail, evident))]
    return usual if usual in best else _only(best)


def _detail(column: Column) -> tuple[bool, bool]:
    """Whether its cells have an image's suffix, and whether they have folders."""
    cells = column.cells[:_SAMPLE]
    return any(image_id(cell) != cell for cell in cells), any("/" in cell or "\\" in cell for cell in cells)


def _label_columns(sheet: Sheet, chosen: Mapping[str, str]) -> list[Column]:
    if "label" in chosen:
        is_one = any(column.name == chosen["label"] for column in sheet.columns)
        names = [chosen["label"]] if is_one else dict.fromkeys(map(str.strip, chosen["label"].split("|")))
        return [column for name in names if (column := chosen_column(sheet, "label", name))]
    if column := column_for(sheet, "label", chosen):
        return [column]
    evident = _named(sheet, "label", _EVIDENT, chosen)
    return evident if len(evident) == 1 and not _named(sheet, "label", _LIKELY, chosen) else []


def _named(sheet: Sheet, role: str, names: Mapping[str, re.Pattern[str]], chosen: Mapping[str, str]) -> list[Column]:
    found = [column for column in sheet.columns if names[role].fullmatch(letters_of(column.name))]
    return [] if role in chosen else [column for column in found if not _is_chosen(column, chosen)]


def _is_chosen(column: Column, chosen: Mapping[str, str]) -> bool:
    """Whether the user gave it another role. A column of groups or sites may have a second one."""
    names = [name for role, names in chosen.items() if role not in ("group", "site") for name in names.split("|")]
    return letters_of(column.name) in map(letters_of, names)


def _only(columns: Sequence[Column]) -> Column | None:
    return columns[0] if len(columns) == 1 else None


def _question(
    sheet: Sheet, chosen: Mapping[str, str], image: Column | None, lacks_image: bool, lacks_label: bool
) -> InputError:
    image = image or likely_image(sheet, chosen)
    proposed, more = {"image": image.name if image else "NAME"} if image or lacks_image else {}, ""
    label = _likely_label(sheet, chosen, image)
    level = level_of_classes(image.cells) if image and lacks_label and not label else None
    if level:
        more = f" --class-level {level[0]} if the classes are the folders {level[1]}"
    elif label or lacks_label:
        proposed["label"] = label or "NAME"
    groups = [column.name for column in sheet.columns if unit_of(column.name) and column is not image]
    if len(groups) == 1 and "group" not in chosen:
        proposed["group"] = groups[0]
    proposed |= {role: name for role, name in chosen.items() if name != "none" or role not in proposed}
    option = shlex.quote(",".join(f"{role}={name}" for role, name in proposed.items()))
    lacking = " and the ".join(what for what, lacks in (("images", lacks_image), ("labels", lacks_label)) if lacks)
    return InputError(
        f"In {sheet.origin}, it is not evident where the {lacking} are. {_list_of_columns(sheet)} "
        f"Name them, as in --columns {option}{more}"
    )


def likely_image(sheet: Sheet, chosen: Mapping[str, str]) -> Column | None:
    named = [*_named(sheet, "image", _EVIDENT, chosen), *_named(sheet, "image", _LIKELY, chosen)]

    def likelihood(column: Column) -> tuple[bool, ...]:
        is_distinct = len(set(column.cells)) == len(column.cells)
        return _detail(column)[0], is_distinct and column in named, is_distinct, column in named

    best = max(sheet.columns, key=likelihood, default=None)
    return best if best and any(likelihood(best)) else None


def _likely_label(sheet: Sheet, chosen: Mapping[str, str], image: Column | None) -> str | None:
    """By its name, or else the columns of marks, or else the only column that is left."""
    if named := [*_named(sheet, "label", _EVIDENT, chosen), *_named(sheet, "label", _LIKELY, chosen)]:
        return named[0].name
    left = [column for column in sheet.columns if column is not image and not _is_chosen(column, chosen)]
    left = [column for column in left if not unit_of(column.name) and not _has_another_meaning(column.name)]
    if len(marks := [column.name for column in left if holds_marks(column)]) > 1:
        return "|".join(marks)
    left = [column for column in left if 1 < len(set(column.cells)) <= _MOST_CLASSES]
    is_from_folders = image and level_of_classes(image.cells)
    return left[0].name if len(left) == 1 and not is_from_folders else None


def _has_another_meaning(name: str) -> bool:
    return bool(re.search(r"fold|split|^(is)?(train|test|val)|^(sex|gender|age|site|mask)$", letters_of(name)))


def _list_of_columns(sheet: Sheet) -> str:
    names = [column.name[:40] for column in sheet.columns[:_MOST_LISTED]]
    more = ", ..." if len(sheet.columns) > _MOST_LISTED else ""
    return f"Going by its header row, its columns are {', '.join(names)}{more}."
