"""Reading a manifest's rows, as spreadsheets save them."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from cbirbench import MAX_IMAGES, InputError
from cbirbench_datasets._walking import composed

COLUMNS = ("image", "label", "mask", "group", "split", "fold")
# Ignoring such a column would put a patient on both sides. The first in this list wins.
_GROUP_NAMES = ("patient", "subject", "case", "slide")
_HEADER_WITHIN = 50


@dataclass(frozen=True)
class Table:
    rows: dict[int, dict[str, str]]  # by line number
    notices: list[str]


def read_table(file: Path) -> Table:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file} is not UTF-8 text (line {line}). Save it as 'CSV UTF-8'.") from None
    delimiter, skip, header = _find_header(file, text)
    places, notices = _places(file, header)
    reader = csv.reader(islice(io.StringIO(text), skip, None), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    try:
        for cells in reader:
            line, cells = skip + reader.line_num, [composed(cell).strip() for cell in cells]
            if not any(cells) or [_plain(cell) for cell in cells] == [_plain(name) for name in header]:
                continue
            if any(cells[len(header) :]):
                raise InputError(
                    f"{file}, line {line}: there are more cells than columns. Put quotes round a cell that "
                    f"holds {delimiter!r}, and separate an image's labels with |."
                )
            row = {name: cells[place] if place < len(cells) else "" for name, place in places.items()}
            if any("\n" in cell for cell in row.values()):
                raise InputError(f"{file}, line {line}: a cell runs over several lines. Is a quote left open?")
            rows[line] = row
            if len(rows) > MAX_IMAGES:
                raise InputError(f"{file} lists more than the limit of {MAX_IMAGES:,} images.")
    except csv.Error as error:
        raise InputError(f"{file}, line {skip + reader.line_num}: {error}. Is a quote left open?") from None
    return Table(rows, notices)


def _plain(name: str) -> str:
    """A column's name without case, spacing, a plural or a closing "id"."""
    return re.sub(r"(id)?s?$", "", re.sub(r"[\W_]", "", name.casefold()))


def _find_header(file: Path, text: str) -> tuple[str, int, list[str]]:
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN), 1):
        for delimiter in ",;\t":
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            if {"image", "label"} <= set(map(_plain, cells)):
                while not cells[-1].strip():
                    cells.pop()
                return delimiter, number, cells
    start = text.lstrip().partition("\n")[0][:80]
    raise InputError(
        f"{file} has no header row with the columns `image` and `label`, separated by commas, semicolons or "
        f"tabs. It starts with {start!r}."
    )


def _places(file: Path, header: list[str]) -> tuple[dict[str, int], list[str]]:
    places, notices = {}, []
    for column in (*COLUMNS, *_GROUP_NAMES):
        alike = [place for place, name in enumerate(header) if _plain(name) == column]
        exact = [place for place in alike if header[place].strip().casefold() == column] or alike
        if not exact or (column in _GROUP_NAMES and "group" in places):
            continue
        if len(exact) > 1:
            raise InputError(f"{file} has {len(exact)} columns for `{column}`. Keep one, and rename the rest.")
        if column in _GROUP_NAMES:
            notices.append(f"The column '{header[exact[0]].strip()}' gives the groups.")
        places["group" if column in _GROUP_NAMES else column] = exact[0]
    if ignored := [name.strip() for place, name in enumerate(header) if place not in places.values() and name.strip()]:
        notices.append(f"Ignored columns: {', '.join(ignored)}. Those that are read: {', '.join(COLUMNS)}.")
    return places, notices
