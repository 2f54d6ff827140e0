"""The usual spellings of parts, and names that are spelled two ways."""

import re
from collections.abc import Iterable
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
_FILLER = "set|data|dataset|images|imgs|split|patches|dir|folder|seg"


@lru_cache(maxsize=256)
def part_named(name: str) -> Part | None:
    """The part that a name such as `Train`, `val_set` or `2 Testing Data` stands for."""
    letters = re.sub(r"[\W\d_]", "", name.lower())
    for part, spellings in _SPELLINGS.items():
        if re.fullmatch(f"({_FILLER})?({spellings})({_FILLER})?", letters):
            return part
    return None


def check_one_spelling(names: Iterable[str], what: str, source: object) -> None:
    """Single letters may differ by case alone, as in a set of handwritten ones."""
    seen: dict[str, str] = {}
    for name in sorted(set(names)):
        other = seen.setdefault(" ".join(name.casefold().split()), name)
        if other != name and len(name) > 1:
            raise InputError(
                f"{source} has the {what} '{other}' and '{name}', which differ only in case or spacing. "
                "Spell them alike if they are the same, or else make them clearly different."
            )
