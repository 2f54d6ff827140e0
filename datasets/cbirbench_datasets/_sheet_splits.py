"""The split that a sheet gives: a column of parts, columns such as `is_test`, a column of folds, or parts by fold."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cbirbench import Column, InputError, Part, Sheet
from cbirbench_datasets._columns import letters_of, one_spelling
from cbirbench_datasets._labels import check_filled, holds_marks, mark_in
from cbirbench_datasets._names import check_one_spelling, part_named
from cbirbench_datasets._roles import column_for

_PART_COLUMNS = ("set", "subset", "partition")
_FLAG = re.compile(r"(?P<prefix>is|in|for)?(?P<part>.+?)(image|sample)?(?P<suffix>flag)?")
_FOLD = re.compile(r"(cv|strat|stratified|group|test|val|valid|validation)*(k|\d+)?folds?(id|idx|index|no|num\w*)?|cv")
_PERHAPS_A_SPLIT = re.compile(r".*(split|partition|holdout|heldout).*|folds?\d+|subset")
_MOST_FOLDS = 20


@dataclass(frozen=True)
class GivenSplit:
    """Each list has an entry for each row of the sheet, or none at all."""

    columns: Sequence[str] = ()
    parts: Sequence[Part] = ()
    folds: Sequence[str] = ()

    def of_row(self, row: int) -> dict[str, Any]:
        """The fields of that row's item."""
        return {"part": self.parts[row] if self.parts else None, "fold": self.folds[row] if self.folds else None}

    @property
    def notices(self) -> list[str]:
        if len(self.columns) > 1:
            return [f"The columns {' and '.join(self.columns)} give the split."]
        return [f"The column {name} gives the split." for name in self.columns if name not in ("split", "fold")]


def given_split(sheet: Sheet, chosen: Mapping[str, str], used: Collection[str], repeats_images: bool) -> GivenSplit:
    """`used` names the columns that have other roles. Only a sheet that repeats its images may give parts and folds."""
    split, fold = (_if_filled(column_for(sheet, role, chosen)) for role in ("split", "fold"))
    if fold and "fold" not in chosen and not split and _holds_parts(fold):
        split, fold = fold, None
    free = [c for c in sheet.columns if c.name not in used and c is not split and c is not fold and any(c.cells)]
    parts = [split] if split else []
    if not repeats_images and (split or fold):
        if split and fold and ("split" in chosen) != ("fold" in chosen):
            parts, fold = (parts, None) if "split" in chosen else ([], fold)
    else:
        if not split and "split" not in chosen:
            parts = _columns_of_parts(sheet, free)
        if not fold and "fold" not in chosen:
            fold = _column_of_folds(sheet, [column for column in free if column not in parts])
    if parts and fold and not repeats_images:
        raise InputError(
            f"{sheet.origin} gives both `{parts[0].name}` and `{fold.name}`, so it is unclear which to use. "
            "Leave one out, with --columns split=none or --columns fold=none."
        )
    if not parts and not fold and "split" not in chosen and "fold" not in chosen:
        _ask_about_others(sheet, free)
    names = [column.name for column in (*parts, fold) if column]
    return GivenSplit(names, _parts_in(sheet, parts) if parts else (), _folds_in(sheet, fold) if fold else ())


def _if_filled(column: Column | None) -> Column | None:
    return column if column and any(column.cells) else None


def _holds_parts(column: Column) -> bool:
    """Whether it says which images train and which test: by most of its cells, or by its name and some of them."""
    cells = Counter(filter(None, column.cells))
    if len(cells) > 100:
        return False
    counts: Counter[Part | None] = Counter()
    for cell, count in cells.items():
        counts[part_named(cell)] += count
    others = counts.pop(None, 0)
    if letters_of(column.name) in _PART_COLUMNS:
        return bool(counts)
    return "train" in counts and len(counts) > 1 and counts.total() > others


def _flagged_part(column: Column, evident: bool = False) -> Part | None:
    """The part that a column of 0 and 1 marks. `is_test` is evident, and `test` may as well be a test's result."""
    match = _FLAG.fullmatch(letters_of(column.name))
    if not match or (evident and not match["prefix"] and not match["suffix"]):
        return None
    part = part_named(match["part"])
    return part if part and holds_marks(column) else None


def _columns_of_parts(sheet: Sheet, columns: Sequence[Column]) -> list[Column]:
    """One that names the parts, or else those that each mark one."""
    named = list(filter(_holds_parts, columns))
    if len({tuple(map(part_named, cells)) for _, cells in named}) > 1:
        raise _several(sheet, named, "parts", "split")
    flags = [column for column in columns if _flagged_part(column)]
    is_evident = len(flags) > 1 or any(_flagged_part(column, evident=True) for column in flags)
    return named[:1] or (flags if is_evident else [])


def _column_of_folds(sheet: Sheet, columns: Sequence[Column]) -> Column | None:
    found = [column for column in columns if _FOLD.fullmatch(letters_of(column.name))]
    found = [column for column in found if 1 < len(set(column.cells)) <= _MOST_FOLDS]
    if len(found) > 1:
        raise _several(sheet, found, "folds", "fold")
    return next(iter(found), None)


def _several(sheet: Sheet, columns: Sequence[Column], what: str, role: str) -> InputError:
    names = ", ".join(column.name for column in columns)
    return InputError(f"{sheet.origin} has several columns of {what} ({names}). Choose with --columns {role}=NAME.")


def _ask_about_others(sheet: Sheet, columns: Sequence[Column]) -> None:
    """A split that went unnoticed would be replaced by a random one."""
    for column in columns:
        is_flag = _flagged_part(column)
        if (is_flag or _PERHAPS_A_SPLIT.fullmatch(letters_of(column.name))) and 1 < len(set(column.cells)) <= 20:
            option = shlex.quote(f"{'split' if is_flag else 'fold'}={column.name}")
            meaning = f"1 marks the {is_flag} part" if is_flag else "each of its values is a fold"
            raise InputError(
                f"In {sheet.origin}, the column {column.name} may give a split. If {meaning}, give --columns {option}. "
                "If it names parts, write them as train, validation and test. If neither, give --columns split=none."
            )


def _parts_in(sheet: Sheet, columns: Sequence[Column]) -> list[Part]:
    if _flagged_part(columns[0]):
        return _parts_from_flags(sheet, columns)
    check_filled(sheet, columns[0])
    name, cells = columns[0]
    parts: dict[str, Part] = {}
    for cell in dict.fromkeys(cells):
        if (part := part_named(cell)) is None:
            advice = f"If the column holds folds, give --columns {shlex.quote(f'fold={name}')}"
            raise sheet.error(
                cells.index(cell), f"the split '{cell}' is not train, validation, test or database. {advice}"
            )
        parts[cell] = part
    return [parts[cell] for cell in cells]


def _parts_from_flags(sheet: Sheet, columns: Sequence[Column]) -> list[Part]:
    """A row with no flag is in training. If training has a flag of its own, such a row is in the test part."""
    flagged = [part for column in columns if (part := _flagged_part(column))]
    rest: list[Part] = [] if {"train", "test"} <= set(flagged) else ["test" if "train" in flagged else "train"]
    rows = list(zip(*(column.cells for column in columns), strict=True))
    parts: dict[tuple[str, ...], Part] = {}
    for cells in dict.fromkeys(rows):
        own = {part for part, cell in zip(flagged, cells, strict=True) if mark_in(cell) == 1} or set(rest)
        if (part := joined_part(own)) is None:
            names = ", ".join(column.name for column in columns)
            raise sheet.error(rows.index(cells), f"{names} put this image in {len(own)} parts, and it must be in one")
        parts[cells] = part
    return [parts[cells] for cells in rows]


def joined_part(parts: Collection[Part]) -> Part | None:
    """The part of an image that is in all of these. Only training and the database may share one."""
    if set(parts) == {"train", "database"}:
        return "train+database"
    return next(iter(parts)) if len(parts) == 1 else None


def _folds_in(sheet: Sheet, column: Column) -> list[str]:
    check_filled(sheet, column)
    spellings = one_spelling(column.cells)
    check_one_spelling(spellings.values(), "folds", sheet.origin)
    return [spellings[cell] for cell in column.cells]
