"""Finding out whether a module in memory came from the text that its file has now.

Python keeps no copy of the text that it ran. A file may be edited after its import, and cached bytecode misses
an edit of equal length within the same second. So the text of each author's module is recorded as it is imported, and
a module that was imported before this one is compared with its file.
"""

import marshal
import os
import re
import struct
import sys
import sysconfig
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from weakref import WeakKeyDictionary

from cbirbench.io.syntax import syntax_of

_STARTED = time.time()
_HEADER_BYTES = 16
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

# A module's spec, which a reload replaces, and the text that the module was loaded from. None if that is not known.
_loaded: WeakKeyDictionary[ModuleType, tuple[object, bytes | None]] = WeakKeyDictionary()
_versions: defaultdict[Path, set[object]] = defaultdict(set)
_recorded: dict[str, tuple[ModuleSpec, bytes]] = {}


class ImportRecorder:
    """Finds modules just as Python's own PathFinder does, and records the text of those that are not in a library."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and spec.origin.endswith(".py") and not is_installed(spec.origin):
            with suppress(OSError):
                _recorded[name] = spec, Path(spec.origin).read_bytes()
        return spec


def is_installed(file: str) -> bool:
    path = Path(file)
    if file.startswith(_LIBRARIES) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return True
    return any(child.name in _installed_in(child.parent) for child in (path, *path.parents))


@cache
def _installed_in(folder: Path) -> set[str]:
    """The packages and modules that an installer has put in a folder, as `pip install --target` does."""
    records = [record.read_text("utf-8", "replace") for record in folder.glob("*.dist-info/RECORD")]
    return {re.split("[/,]", line)[0] for record in records for line in record.splitlines()}


def note_loaded(module: ModuleType, text: bytes | None) -> None:
    _loaded[module] = module.__spec__, text
    _versions[Path(str(module.__file__))].add(text and syntax_of(text).digest)


def versions_loaded(file: Path) -> int:
    """How many different versions of the file this process is known to have run."""
    return len(_versions[file])


def is_loaded_from(module: ModuleType, file: Path, text: bytes) -> bool:
    """Whether the module ran this text, or one that differs from it only in comments, docstrings and layout."""
    if module not in _loaded or _loaded[module][0] is not module.__spec__:
        spec, recorded = _recorded.get(module.__name__, (None, None))
        if spec is not None and spec is module.__spec__:
            note_loaded(module, None if has_stale_bytecode(file, text) else recorded)
        else:
            note_loaded(module, text if _evidently_ran(module, file, text) else None)
    loaded = _loaded[module][1]
    return loaded is not None and syntax_of(loaded).digest == syntax_of(text).digest


def _is_recent(file: Path) -> bool:
    """Whether the file has been written while cbirbench was loaded."""
    return file.stat().st_ctime > _STARTED or _STARTED < file.stat().st_mtime <= time.time()


def has_stale_bytecode(file: Path, text: bytes) -> bool:
    """Whether importing the file would run cached bytecode of another text."""
    header, cached = _bytecode(file)
    status = file.stat()
    stamp = struct.pack("<II", int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)
    return header.endswith(stamp) and cached != _compiled(file, text)


def _evidently_ran(module: ModuleType, file: Path, text: bytes) -> bool:
    if file.suffix != ".py" or type(module.__loader__) is not SourceFileLoader:
        return not _is_recent(file)
    code = _compiled(file, text)
    if code is None or _has_other_functions(module, code):
        return False
    cached = _bytecode(file)[1] if module.__spec__ else None  # a script has no spec, and uses no bytecode
    if cached is None:
        return not _is_recent(file)
    if cached == code:
        return True
    import_would_have_cached_it = not sys.dont_write_bytecode and os.access(file.parent, os.W_OK)
    return not (import_would_have_cached_it or has_stale_bytecode(file, text) or _is_recent(file))


def _compiled(file: Path, text: bytes) -> CodeType | None:
    try:
        return compile(text, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return None


def _bytecode(file: Path) -> tuple[bytes, object]:
    """The header and the code of the file's cached bytecode. The code is compared, and never run."""
    try:
        data = Path(cache_from_source(str(file))).read_bytes()
        return data[:_HEADER_BYTES], marshal.loads(data[_HEADER_BYTES:])
    except (OSError, EOFError, ValueError, TypeError):
        return b"", None


def _has_other_functions(module: ModuleType, code: CodeType) -> bool:
    """Whether a function or method in memory differs from those of its name in `code`."""
    written = set(_nested(code))
    names = {function.co_qualname for function in written}
    values = list(vars(module).values())
    values += [member for value in values if issubclass(type(value), type) for member in vars(value).values()]
    loaded = [value.__code__ for value in values if type(value) is FunctionType]
    return any(f.co_filename == code.co_filename and f.co_qualname in names and f not in written for f in loaded)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


if PathFinder in sys.meta_path:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), ImportRecorder())
