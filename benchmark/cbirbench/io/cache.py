"""Where the cache is, and what it holds."""

import os
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from cbirbench.api.errors import InputError, unknown
from cbirbench.io.files import remove

SECTIONS = {
    "downloads": "built-in datasets, as downloaded",
    "archives": "your .zip files, unpacked",
    "weights": "backbone weights",
    "images": "decoded and resized images",
    "features": "the frozen backbone's output",
}


def cache_root() -> Path:
    root = os.environ.get("CBIRBENCH_CACHE") or platformdirs.user_cache_dir("cbirbench", appauthor=False)
    return Path(root).expanduser().absolute()


def section_folder(section: str) -> Path:
    """The name has a prefix, since CBIRBENCH_CACHE may be a folder with the user's own `images` or `weights`."""
    return cache_root() / f"cbirbench-{section}"


def section_bytes(section: str) -> int:
    return sum(file.stat().st_size for file in section_folder(section).rglob("*") if file.is_file())


def clear_sections(sections: Sequence[str]) -> int:
    """Delete these sections, and return the number of bytes freed."""
    for section in sections:
        if section not in SECTIONS:
            raise unknown("section of the cache", section, SECTIONS)
        if (folder := section_folder(section)).is_symlink():
            raise InputError(
                f"{folder} is a link to {folder.resolve()}, which may hold other files, so nothing was cleared. "
                "Empty that folder yourself, and name the other sections to clear them."
            )
    freed = sum(map(section_bytes, set(sections)))
    for folder in filter(Path.exists, map(section_folder, sections)):
        renamed = folder.with_name(f".{folder.name}.cleared")  # so that an interruption leaves nothing half deleted
        remove(renamed)
        remove(folder.rename(renamed))
    return freed
