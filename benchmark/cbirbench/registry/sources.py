"""Hashing the source that a method's result depends on."""

import sys
import sysconfig
import uuid
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType

from cbirbench.api.component import Component
from cbirbench.data.digests import digest

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def source_digest(classes: Iterable[type], modules: Iterable[ModuleType] = ()) -> str:
    """Of the files that define these classes and their bases, and the author's own files that those import.

    The core is left out: its version stands for it. Source that cannot be read gives a new value every time,
    so its results are never reused.
    """
    names = {base.__module__ for cls in classes for base in cls.__mro__ if issubclass(base, Component)}
    found = with_own_imports([*modules, *(sys.modules.get(name) or ModuleType(name) for name in names)])
    return digest(sorted(text_digest(module) or uuid.uuid4().hex for module in found))


def with_own_imports(modules: Iterable[ModuleType]) -> set[ModuleType]:
    waiting, found = list(modules), set()
    while waiting:
        module = waiting.pop()
        if module not in found and _package(module) != "cbirbench":
            found.add(module)
            waiting += _own_imports(module)
    return found


@cache
def text_digest(module: ModuleType) -> str | None:
    """Remembered from first sight, since a later edit does not change the code that was loaded."""
    try:
        return digest(Path(module.__file__ or "").read_bytes().replace(b"\r\n", b"\n").hex())
    except (AttributeError, OSError):
        return None


def _package(module: ModuleType) -> str:
    return module.__name__.partition(".")[0]


def _own_imports(module: ModuleType) -> Iterator[ModuleType]:
    """Modules that this one takes something from, if they are of its package or are no installed library."""
    for value in list(vars(module).values()):
        other = sys.modules.get(value.__module__) if isinstance(value, type | FunctionType) else value
        file = vars(other).get("__file__") if isinstance(other, ModuleType) else None
        if other and file and (_package(other) == _package(module) or not _is_installed(file)):
            yield other


def _is_installed(file: str) -> bool:
    return file.startswith(_LIBRARIES) or not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
