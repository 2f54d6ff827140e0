"""The usual spellings of parts, and names that are spelled two ways."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from cbirbench import InputError, Part

NO_FINDING = "none"
"""The class of an image that has 0 in the column of every class."""

_SPELLINGS: dict[Part, str] = {
    "train": "train|training",
    "validation": "val|valid|validation|validate|validating|dev",
    "test": "test|testing|tests|query|queries",
    "database": "database|db|gallery",
}
_WITH_DECIMALS = re.compile(r"(-?\d+)[.,]0+")
_WITH_EXPONENT = re.compile(r"(\d)[.,]?(\d*)E\+(\d\d)")
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")
_FILLER = "set|data|dataset|images|imgs|split|patches|dir|folder|seg"


@lru_cache(maxsize=256)
def part_named(name: str) -> Part | None:
    """The part that a name such as `Train`, `val_set` or `2 Testing Data` stands for."""
    letters = re.sub(r"[\W\d_]", "", name.lower())
    for part, spellings in _SPELLINGS.items():
        if re.fullmatch(f"({_FILLER})?({spellings})({_FILLER})?", letters):
            return part
    return None


def whole_number(cell: str) -> str:
    """1008 for the 1008.0 or 1.008E+03 that pandas and spreadsheets write. Any other cell stays as it is."""
    if match := _WITH_DECIMALS.fullmatch(cell):
        return match[1]
    if (match := _WITH_EXPONENT.fullmatch(cell)) and len(match[2].rstrip("0")) <= int(match[3]) <= len(match[2]):
        return match[1] + match[2][: int(match[3])]
    return cell


def has_lost_digits(cell: str) -> bool:
    """Whether it is a long number that a spreadsheet has rounded, such as 1.23457E+11."""
    match = _WITH_EXPONENT.fullmatch(cell)
    return match is not None and len(match[2]) < int(match[3])


def without_decimals(names: Iterable[str]) -> dict[str, str]:
    """Each name's spelling. Merged sheets may write one label as both 1 and 1.0."""
    known = set(names)
    return {name: whole if (whole := whole_number(name)) in known else name for name in known}


def check_one_spelling(names: Iterable[str], what: str, source: object) -> None:
    """Single letters may differ by case alone, as in a set of handwritten ones."""
    seen: dict[str, str] = {}
    for name in sorted(set(names)):
        plain = name if name.isascii() else unicodedata.normalize("NFKC", _ungarbled(name)).translate(_STRAIGHT)
        other = seen.setdefault(" ".join(plain.casefold().split()), name)
        if other != name and _ungarbled(other) == _ungarbled(name):
            raise InputError(
                f"{source} has the {what} '{other}' and '{name}', which are one word in two encodings. "
                "Spell them alike, and save it as 'CSV UTF-8'."
            )
        if other != name and len(name) > 1:
            raise InputError(
                f"{source} has the {what} '{other}' and '{name}', which differ only in case, spacing or typography. "
                "Spell them alike if they are the same, or else make them clearly different."
            )


def _ungarbled(name: str) -> str:
    """The word that a name stands for if it is UTF-8 that was once read as Windows-1252, as in joined files."""
    if not name.isascii():
        for cut in ("", "\N{NO-BREAK SPACE}"):  # the second byte of "à" is a space there, which cells lose
            with suppress(UnicodeError):
                return (name + cut).encode("cp1252").decode("utf-8")
    return name
