"""Reading the TOML files that users write."""

import tomllib
from pathlib import Path
from typing import Any

from cbirbench.api.errors import InputError


def read_toml(file: Path, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"There is no {what} {file}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{file} is not valid TOML: {error}. Text goes in straight quotes, and a Windows path in single ones."
        ) from None
