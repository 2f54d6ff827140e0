"""Figures that a paper reports, which are shown beside a board and never ranked."""

from pathlib import Path
from typing import Any

from cbirbench.api.errors import InputError
from cbirbench.data.spreadsheets import read_table


def read_reported(file: Path) -> list[dict[str, Any]]:
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    figures = []
    for line, row in read_table(file, ("dataset", "method", "map", "source"), ("bits",)).items():
        if empty := [name for name, cell in row.items() if not cell and name != "bits"]:
            raise InputError(f"{file}, line {line}: `{empty[0]}` is empty. Fill it in, or delete the row.")
        score, bits = _number(row["map"]), _number(row["bits"]) if row.get("bits") else None
        if not 0 <= score <= 1:
            raise InputError(f"{file}, line {line}: '{row['map']}' is not a MAP. Write it as 0.9894 or 98.94%.")
        if bits is not None and not (bits.is_integer() and bits > 0):
            raise InputError(f"{file}, line {line}: '{row['bits']}' is not a number of bits.")
        figures.append(row | {"map": round(score, 8), "bits": bits and int(bits)})
    return figures


def _number(text: str) -> float:
    """A comma can only be a decimal one, since no figure here has thousands."""
    try:
        return float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return float("nan")
