"""Recognising a sheet's columns of patients, whatever they are called."""

import re
import shlex
from collections.abc import Collection, Sequence

from cbirbench import UNITS, Column, Grouping, InputError, Sheet
from cbirbench_datasets._names import check_one_spelling, has_lost_digits, whole_number

_ID = "id|no|nr|num|number|name|code|uid|key|identifier|barcode"
_FILLER = f"{_ID}|anon|anonymous|anonymi[sz]ed|deidentified|pseudo|pseudonym|hash|hashed|unique|instance|submitter"
_UNITS = UNITS | {"group": "group"} | dict.fromkeys(["medicalrecord", "rid", "ptid", "empi", "anonid"], "patient")
_GROUP_COLUMN = re.compile(rf"(?:{_FILLER})*(?P<word>{'|'.join(_UNITS)})s?(?:{_FILLER})*s?")
_PATIENT_COLUMN = re.compile(rf".*(patient|subject|participant)({_ID})")  # after any prefix
# Alone, these words more often head a description, such as the kind of lesion or of scan, than an id.
_NEED_AN_ID = {"study", "lesion", "specimen", "visit", "series", "scan", "volume"}
_ANY_ID = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[Dd]$")
_FEWEST_IDS = 10  # fewer are more likely to be scanners or hospitals
_NAME_COLUMN = re.compile(r"(image|img|file|sample|tile|patch)?(id|name|path|filename)|file|img")


def letters_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def unit_of(column: str) -> str | None:
    """The kind of group that a column of this name holds, if it holds any."""
    letters = letters_of(column)
    if _PATIENT_COLUMN.fullmatch(letters):
        return "patient"
    match = _GROUP_COLUMN.fullmatch(letters)
    if not match or (match["word"] in _NEED_AN_ID and letters.removesuffix("s") == match["word"].removesuffix("s")):
        return None
    return _UNITS[match["word"]]


def column_of_names(columns: Sequence[Column]) -> Column | None:
    """The column that names each row, in a sheet that has none called `image`. One without repeats comes first."""
    found = [column for column in columns if _NAME_COLUMN.fullmatch(letters_of(column.name))]
    return max(found, key=lambda column: len(set(column.cells)), default=None)


def is_group_column(column: Column, chosen: str) -> bool:
    return bool(unit_of(column.name)) or _is_chosen(column.name, chosen)


def _is_chosen(name: str, chosen: str) -> bool:
    return bool(chosen) and letters_of(name) == letters_of(chosen)


def groupings_in(columns: Sequence[Column], ids: Sequence[str], origin: object, chosen: str) -> list[Grouping]:
    """One for each column of groups, and for any that the user has `chosen`. Cells are in the order of `ids`."""
    groupings = []
    for name, cells in (column for column in columns if is_group_column(column, chosen)):
        spellings = one_spelling(cells)
        if rounded := next(filter(has_lost_digits, spellings), None):
            raise InputError(
                f"In {origin}, the column {name} holds '{rounded}', a number that a spreadsheet has rounded, so "
                "different ids may look the same. Export it again, with that column formatted as text."
            )
        groups = {id: spellings[cell] for id, cell in zip(ids, cells, strict=True) if cell}
        check_one_spelling(groups.values(), "groups", origin)
        unit = unit_of(name) or "group"
        groupings.append(Grouping("sheet", f"the column {name}", groups, unit, name, _is_chosen(name, chosen)))
    return groupings


def sheet_groupings(
    sheet: Sheet, free: Collection[str], ids: Sequence[str], chosen: str, labelled: bool
) -> list[Grouping]:
    """From the columns named in `free`, and the chosen one.

    An empty cell may mean "the same as above", as merged cells do, and then a patient would be split. So it is refused
    unless the user chose the column.
    """
    columns = [column for column in sheet.columns if column.name in free or _is_chosen(column.name, chosen)]
    groupings = groupings_in(columns, ids, sheet.origin, chosen)
    filled = [grouping for grouping in groupings if grouping.groups]
    if chosen and not any(grouping.chosen for grouping in filled):
        advice = " To split with no groups, give --group-from none." if chosen == "none" else ""
        raise InputError(f"--columns group={chosen}: {sheet.origin} has no such column, or it is empty.{advice}")
    if labelled and filled and not chosen:
        of_patients = [grouping for grouping in filled if grouping.unit == "patient"] or filled
        known, name = set[str]().union(*(grouping.groups for grouping in of_patients)), of_patients[0].column
        if len(known) < len(ids):
            raise sheet.error(
                next(row for row, id in enumerate(ids) if id not in known),
                f"`{name}` is empty. Fill it in on every row. If an empty cell means that the image belongs "
                f"with no other, give --columns {shlex.quote(f'group={name}')}",
            )
    return groupings


def doubtful_groupings(columns: Sequence[Column], ids: Sequence[str], labels: Sequence[object]) -> list[Grouping]:
    """Columns such as `ID` or `animal_id` whose ids repeat. They may be patients, so the user is asked."""
    groupings = []
    for name, cells in (column for column in columns if _ANY_ID.search(column.name)):
        groups = {id: cell for id, cell in zip(ids, cells, strict=True) if cell}
        if max(_FEWEST_IDS - 1, len(set(labels))) < len(set(groups.values())) < len(groups):
            doubt = (
                f"The column {name} has the same id on several rows. If those rows are of one patient or source, give "
                f"--columns {shlex.quote(f'group={name}')}. If not, give --group-from none, or name the right groups."
            )
            groupings.append(Grouping("sheet", f"the column {name}", groups, column=name, doubt=doubt))
    return groupings


def one_spelling(cells: Sequence[str]) -> dict[str, str]:
    """Merged sheets may write one id as 7, 7.0 and 007. A lone pair such as 7 and 007 is kept as two ids."""
    first: dict[str, str] = {}
    spellings = {}
    for cell in dict.fromkeys(cells):
        number = whole_number(cell)
        spellings[cell] = first.setdefault(number.lstrip("0") or "0" if number.isdecimal() else cell, cell)
    if len(spellings) - len(first) == 1 and all(whole_number(cell) == cell for cell in spellings):
        return {cell: cell for cell in spellings}
    return spellings
