"""Keeping users' text as text."""

import re
from typing import Any


def one_line(text: str) -> str:
    """With no line breaks, and no control characters for a terminal to obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", text)


def markdown(text: str) -> str:
    entities = one_line(text).translate({ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;"})
    # An underscore between two letters or digits cannot start emphasis.
    return re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", entities)


def spreadsheet(value: Any) -> Any:
    """A cell that a spreadsheet will not take for a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
