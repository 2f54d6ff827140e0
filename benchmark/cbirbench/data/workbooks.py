"""Reading the cells of an Excel workbook or a DataFrame as the text that a CSV file would hold."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from pathlib import Path
from typing import Any

import numpy as np

from cbirbench.api.errors import InputError
from cbirbench.data.archives import opened_archive
from cbirbench.data.text_files import plain

WORKBOOKS = (".xlsx", ".xlsm")


@contextmanager
def worksheets(file: Path) -> Iterator[dict[str, Iterator[list[str]]]]:
    """The rows of each visible worksheet, by its name. A formula gives the value that was saved with it."""
    import openpyxl

    try:
        opened_archive(file).close()  # which refuses one that would expand without limit
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions that it does not know
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as book:
                yield {sheet.title: _rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except InputError:
        raise
    except Exception as error:  # the archive, the XML and openpyxl each fail in their own way
        raise InputError(f"{file} cannot be read as a workbook ({error}). Save it as .xlsx or 'CSV UTF-8'.") from None


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs state too few rows, and openpyxl would stop there
    for cells in sheet.iter_rows():
        yield [_shown(cell) for cell in cells]


def _shown(cell: Any) -> str:
    """A format such as 000 shows the number 7 as 007, which is how its file is then named."""
    text = _as_text(cell.value)
    if cell.data_type == "n" and text.isdecimal() and set(cell.number_format) == {"0"}:
        return text.zfill(len(cell.number_format))
    return text


def frame_columns(frame: Any) -> list[tuple[str, list[str]]]:
    """Each column's name and cells. A named index is a column too."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for name, values in frame.items():
        cells = zip(values.tolist(), values.isna().tolist(), strict=True)
        columns.append((_as_text(name), ["" if is_missing else _as_text(value) for value, is_missing in cells]))
    return columns


def _as_text(value: Any) -> str:
    match value:
        case str():
            return plain(value).strip()
        case None:
            return ""
        case float() if value.is_integer():
            return str(int(value))
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case np.ndarray() if value.ndim != 1 or value.dtype.kind == "f":
            return "<array>"
        case list() | tuple() | np.ndarray():
            return "|".join(map(_as_text, value))
        case set() | frozenset():
            return "|".join(sorted(map(_as_text, value)))
    return str(value)
