"""Cache entries that are checked when they are read back, and made again if they are damaged."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from cbirbench.api.errors import InputError
from cbirbench.io.console import log
from cbirbench.io.files import is_read_only, lock_for, remove, replacing

CHECKSUMS = "checksums.json"
_VALUE = "value.json"

# Files that this process has already read in full, with their size and times at that moment.
_checked: dict[tuple[Path, int, int, int], str] = {}


class ReadOnlyCache(InputError):
    """An entry has to be made, and the cache cannot be written."""


def checksum(file: Path) -> str:
    status = file.stat()
    state = (file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if state not in _checked:
        with file.open("rb") as handle:
            _checked[state] = hashlib.file_digest(handle, xxhash.xxh3_128).hexdigest()
    return _checked[state]


def write_checksums(folder: Path) -> None:
    files = [file for file in sorted(folder.iterdir()) if file.is_file() and file.name != CHECKSUMS]
    (folder / CHECKSUMS).write_text(json.dumps({file.name: checksum(file) for file in files}))


def is_intact(folder: Path, names: Sequence[str] | None = None) -> bool:
    """Whether the named files, or else all of them, are as they were when `write_checksums` was called."""
    try:
        expected = json.loads((folder / CHECKSUMS).read_bytes())
        return all(checksum(folder / name) == expected[name] for name in (expected if names is None else names))
    except (OSError, ValueError, KeyError, TypeError):
        return False


def cached_folder(folder: Path, fill: Callable[[Path], object], needed: Sequence[str] | None = None) -> Path:
    """`folder`, after `fill` has written its files, unless they are already there and intact.

    `fill` is given an empty folder. Only the `needed` files are checked, so that reading a small one stays fast.
    """
    if is_intact(folder, needed):
        return folder
    with writing_cache(folder):
        if is_intact(folder, needed):  # another process made it while this one waited
            return folder
        if folder.exists():
            log(f"The cached {folder} is damaged or has no checksums, so it is being made again")
            remove(folder)
        with replacing(folder) as draft:
            draft.mkdir()
            fill(draft)
            write_checksums(draft)
    return folder


def cached_value(folder: Path, work_out: Callable[[Path | None], Any]) -> Any:
    """A value that JSON can hold. `work_out` is given a folder for temporary files, unless the cache is read-only."""
    with suppress(ReadOnlyCache):
        cached_folder(folder, lambda draft: (draft / _VALUE).write_text(json.dumps(work_out(draft))))
        return json.loads((folder / _VALUE).read_bytes())
    return work_out(None)


@contextmanager
def writing_cache(folder: Path) -> Iterator[None]:
    """Hold the lock of a cache entry. Raises `ReadOnlyCache` if it cannot be written."""
    try:
        with lock_for(folder):
            yield
    except OSError as error:
        if not is_read_only(error, folder.parent):
            raise
        raise ReadOnlyCache(
            f"{folder} is missing or damaged, and the cache is read-only. "
            "Set CBIRBENCH_CACHE to a folder that you can write to."
        ) from None
