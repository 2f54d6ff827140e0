"""Declaring an option, and reading its value as it is typed or passed from Python."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec import inspect

from cbirbench.api.errors import InputError, unknown

# What an option decides.
BOARD = "which rows may be compared"
ROW = "a row's backbone, and how it is read"
RUN = "a run's result"
WORK = "only how the work is done"


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def is_frame(value: Any) -> bool:
    """Whether it is a pandas DataFrame. It is asked this way so that pandas need not be imported."""
    return hasattr(value, "iloc") and hasattr(value, "columns")


def listed(value: Any) -> list[Any]:
    """The values of a list, of a comma-separated string, or of a list of such strings."""
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    pieces = [piece for item in values for piece in (item.split(",") if isinstance(item, str) else [item])]
    return [piece.strip() if isinstance(piece, str) else piece for piece in pieces if str(piece).strip()]


def joined(value: Any) -> Any:
    """Names, from a list or from a comma-separated string, as one such string."""
    names = listed(value)
    return ",".join(names) if all(isinstance(name, str) for name in names) else value


def as_name(value: Any) -> Any:
    """A whole number as text, since a site may be named by one."""
    return str(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def named_values(given: Any) -> dict[str, Any]:
    """From `NAME=VALUE` strings or a mapping. The names of a mapping inside another are joined with a dot."""
    if not isinstance(given, Mapping):
        pairs = [str(text).split("=", 1) for text in as_list(given)]
        return {name.strip(): value.strip() for name, value in pairs}
    values: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, Mapping):
            values |= {f"{name}.{inner}": entry for inner, entry in value.items()}
        else:
            values[name.strip()] = value
    return values


@dataclass(frozen=True)
class Option:
    default: Any
    decides: str
    help: str
    metavar: str = ""  # what stands for its value in the help, if its type does not show that
    parse: Callable[[Any], Any] | None = None  # to its type's shape, if that takes more than splitting at commas
    in_title: str = ""  # how a board's title states it
    local: bool = False  # it names the user's own files, so a record says only that it was given
    shared: bool = False  # one value holds for all the experiments of a command
    repeatable: bool = False  # each of several values makes an experiment of its own
    name: str = ""
    type: Any = Any

    @staticmethod
    def all_of(config: Any) -> dict[str, "Option"]:
        """The options of a dataclass, with their fields' names and types."""
        options = {}
        for declared in fields(config):
            members = get_args(declared.type)
            kind = members[0] if NoneType in members else declared.type
            options[declared.name] = replace(declared.metadata["option"], name=declared.name, type=kind)
        return options

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def placeholder(self) -> str:
        if get_origin(self.type) is Literal:
            return "|".join(get_args(self.type))
        return self.metavar or ("NAME" if self.type is str else "N")

    def checked(self, value: Any) -> Any:
        if value is None:
            return copy(self.default)
        if get_origin(self.type) is list:
            (kind,) = get_args(self.type)
            values = (self.parse or listed)(value)
            return values if kind is Any else sorted({converted(self.flag, one, kind) for one in values or [""]})
        if get_origin(self.type) is dict:
            name_kind, kind = get_args(self.type)
            try:
                values = named_values(value if self.parse or isinstance(value, Mapping) else listed(value))
            except ValueError:
                raise InputError(f"{self.flag} takes {self.metavar}, not '{self.typed(value)}'.") from None
            return {converted(self.flag, name, name_kind): converted(self.flag, values[name], kind) for name in values}
        if self.type is Path:
            return Path(value if isinstance(value, Path) else converted(self.flag, value, str)).expanduser()
        return converted(self.flag, self.parse(value) if self.parse else value, self.type)

    @staticmethod
    def typed(value: Any) -> str:
        """A value as it would be written on the command line."""
        if isinstance(value, Mapping):
            return ",".join(f"{name}={entry}" for name, entry in value.items())
        return ",".join(map(str, as_list(value)))


def option(default: Any, decides: str, help: str, metavar: str = "", **more: Any) -> Any:
    """Declare a field of a dataclass as an option. `Option` explains the further keywords."""
    metadata = {"option": Option(default, decides, help, metavar, **more)}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


def converted(flag: str, value: Any, kind: Any) -> Any:
    """The value in that type, from text too, or else an error that says what the option takes."""
    if kind is Any:
        return value
    try:
        return msgspec.convert(value.item() if hasattr(value, "item") else value, kind, strict=False)
    except ValueError:
        match inspect.type_info(kind):
            case inspect.LiteralType():
                raise unknown(f"value of {flag}", str(value), get_args(kind)) from None
            case inspect.IntType(ge=low, le=high):
                wanted = f"whole numbers from {low} to {high:,}"
            case inspect.FloatType(ge=low, le=high):
                wanted = f"numbers from {low} to {high}"
            case inspect.BoolType():
                wanted = "true or false"
            case _:
                wanted = "text"
        raise InputError(f"{flag} takes {wanted}, not '{value}'.") from None
