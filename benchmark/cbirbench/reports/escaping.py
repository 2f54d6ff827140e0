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


_LATEX = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\^{}",
    "~": r"\~{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, a bracket or a star would be read as its option
    "*": "{*}",
    "±": r"$\pm$",
    "≈": r"$\approx$",
}


def latex(text: str) -> str:
    """Text that plain pdfLaTeX can set. A character that it has no glyph for becomes its code point."""

    def piece(character: str) -> str:
        settable = character.isascii() or (character.isalpha() and "À" <= character <= "ÿ" and character not in "ÐðÞþ")
        return _LATEX.get(character) or (character if settable else f"{{[}}U+{ord(character):04X}]")

    return "".join(map(piece, one_line(text))).replace("--", "-{}-")
