"""Reading a user's text file."""

import re
import unicodedata
from pathlib import Path

import chardet

from cbirbench.api.errors import InputError
from cbirbench.io.console import log

# With more candidates, a short file is often taken for another code page, which may join two bytes into one letter.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\x1a\0]")  # what pasting, padding and joining files leave


def read_text(file: Path) -> str:
    """With lines that end in \\n, and one spelling of each accent."""
    try:
        data = file.read_bytes()
        encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
        text = data.decode(encoding or "utf-8")
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{file} is not UTF-8, UTF-16 or Windows-1252 text (line {line}). Save it as 'CSV UTF-8'."
        ) from None
    if encoding == "Windows-1252" and (word := re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text)):
        log(f"{file.name} is read as Windows-1252. If '{word[0]}' looks wrong, save the file as 'CSV UTF-8'.")
    return plain(text).replace("\r\n", "\n").replace("\r", "\n")


def plain(text: str) -> str:
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
