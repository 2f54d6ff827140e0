"""Reading a sheet as spreadsheets save it. Cells stay text, as typed."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from cbirbench.api.errors import InputError
from cbirbench.api.limits import MAX_IMAGES
from cbirbench.data.text_files import read_text
from cbirbench.data.workbooks import WORKBOOKS, frame_columns, worksheets

_HEADER_WITHIN = 50
_LINES_OF_A_HEADER = 20  # since its cells may be wrapped
_DELIMITERS = ",;\t|"
_OPEN_QUOTE = "Is a quote left open?"

HeaderScore = Callable[[Sequence[str]], int]
"""How much a row looks like the header. The first row with the highest score is taken."""


class Column(NamedTuple):
    name: str
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    origin: str  # for messages
    lines: Sequence[int | str]  # where each row is
    columns: Sequence[Column]

    @staticmethod
    def key(name: str) -> str:
        """A column's name without case, spacing, a plural or a closing "id" or "no"."""
        letters = re.sub(r"[\W_]", "", name.casefold())
        return re.sub(r"(id|no|nr|number)?s?$", "", letters) or letters

    def column(self, name: str) -> Column | None:
        """The column with this name, or else with its key."""
        for spelling in (str.casefold, self.key):
            found = [column for column in self.columns if spelling(column.name) == spelling(name)]
            if len(found) > 1 and len(name) == 1:
                found = [column for column in found if column.name == name] or found
            if len(found) > 1:
                raise InputError(f"{self.origin} has {len(found)} columns for `{name}`. Keep one, and rename the rest.")
            if found:
                return found[0]
        return None

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.origin}, line {self.lines[row]}: {problem}.")

    def only(self, rows: Sequence[int]) -> "Sheet":
        columns = [Column(name, [cells[row] for row in rows]) for name, cells in self.columns]
        return Sheet(self.origin, [self.lines[row] for row in rows], columns)


def read_sheet(source: Any, score: HeaderScore) -> Sheet:
    """From the path of a text file or an Excel workbook, or from a DataFrame, whose lines are its index."""
    if not isinstance(source, Path):
        return Sheet("The DataFrame", list(map(str, source.index)), [Column(*c) for c in frame_columns(source)])
    return _from_workbook(source, score) if source.suffix.lower() in WORKBOOKS else _from_text(source, score)


def read_table(file: Path, required: Sequence[str], optional: Sequence[str] = ()) -> dict[int | str, dict[str, str]]:
    """By line, each row's cells in these columns. Their names may be in any case, plural, or followed by "id"."""
    sheet = read_sheet(file, lambda names: len(set(map(Sheet.key, names)) & set(map(Sheet.key, required))))
    found = {name: column.cells for name in (*required, *optional) if (column := sheet.column(name))}
    if missing := [name for name in required if name not in found]:
        raise InputError(f"{file} has no header row with the columns {', '.join(required)}. It lacks {missing[0]}.")
    return {line: {name: cells[row] for name, cells in found.items()} for row, line in enumerate(sheet.lines)}


def _rank(cells: Sequence[str], number: int, score: HeaderScore) -> tuple[int, int, int, int]:
    """Of rows with equal scores, a title loses to a row with several cells, and otherwise the first wins."""
    names = [cell.strip() for cell in cells if cell.strip()]
    return score(names), min(len(names), 2), -number, len(names)


def _from_text(file: Path, score: HeaderScore) -> Sheet:
    lines = [f"{line}\n" for line in read_text(file).split("\n")]

    def rank(start: tuple[int, str]) -> tuple[int, ...]:
        number, delimiter = start
        some = [line[:100_000] for line in lines[number : number + _LINES_OF_A_HEADER]]
        try:
            return _rank(next(csv.reader(some, delimiter=delimiter, skipinitialspace=True)), number, score)
        except csv.Error:
            return ()

    starts = [(number, delimiter) for number in range(min(len(lines), _HEADER_WITHIN)) for delimiter in _DELIMITERS]
    return _sheet(str(file), _records(file, lines, *max(starts, key=rank)))


def _records(file: Path, lines: list[str], skip: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The header and each row below it, with the number of its first line."""
    reader = csv.reader(islice(lines, skip, None), delimiter=delimiter, skipinitialspace=True)
    start, width = skip, 0
    try:
        for record in reader:
            end, cells = skip + reader.line_num, list(map(str.strip, record))
            if end > start + 1:  # a stray quote would swallow the rows below it
                next(csv.reader(lines[start:end], delimiter=delimiter, skipinitialspace=True, strict=True))
            width = width or max((place for place, name in enumerate(cells, 1) if name), default=0)
            if any(cells[width:]):
                raise InputError(
                    f"{file}, line {start + 1}: there are more cells than columns. Put quotes round a cell that "
                    f"holds {delimiter!r}, or separate its values with |."
                )
            yield start + 1, cells
            start = end
    except csv.Error as error:
        raise InputError(f"{file}, line {start + 1}: {error}. {_OPEN_QUOTE}") from None


def _from_workbook(file: Path, score: HeaderScore) -> Sheet:
    with worksheets(file) as found:
        tops = {name: list(islice(rows, _HEADER_WITHIN)) for name, rows in found.items()}
        ranks = {name: max(_rank(row, n, score) for n, row in enumerate(top)) for name, top in tops.items() if top}
        if not ranks:
            return Sheet(str(file), [], [])
        best = [name for name, rank in ranks.items() if rank[0] == max(ranks.values())[0]]
        best_score, _, header, _ = ranks[best[0]]
        if len(best) > 1 and best_score:
            raise InputError(
                f"{file} has several worksheets with such a table ({', '.join(best)}). "
                "Join them into one, or hide the others."
            )
        rows = enumerate(chain(tops[best[0]], found[best[0]]), 1)
        return _sheet(str(file), islice(rows, -header, None))


def _sheet(origin: str, records: Iterable[tuple[int, list[str]]]) -> Sheet:
    """Blank rows are left out, and so is the header where it is repeated."""
    filled = ((line, cells) for line, cells in records if any(cells))
    _, header = next(filled, (0, []))
    names = {place: " ".join(name.split()) for place, name in enumerate(header) if name}
    keys = {place: Sheet.key(name) for place, name in names.items()}
    first = min(names, default=0)
    start, lines, rows = header[first][:1].casefold() if header else "", [], []
    for line, cells in filled:
        cells += [""] * (len(header) - len(cells))
        if cells[first][:1].casefold() == start and all(Sheet.key(cells[at]) == key for at, key in keys.items()):
            continue
        lines.append(line)
        rows.append(cells)
        if len(rows) > MAX_IMAGES:
            raise InputError(f"{origin} lists more than the limit of {MAX_IMAGES:,} rows.")
    return Sheet(origin, lines, [Column(name, list(map(itemgetter(place), rows))) for place, name in names.items()])
