"""Where the cache is, and what it holds."""

import os
from pathlib import Path

import platformdirs

SECTIONS = {
    "downloads": "built-in datasets, as downloaded",
    "weights": "backbone weights",
    "images": "decoded and resized images",
    "features": "the frozen backbone's output",
}


def cache_root() -> Path:
    root = os.environ.get("CBIRBENCH_CACHE") or platformdirs.user_cache_dir("cbirbench", appauthor=False)
    return Path(root).expanduser().absolute()


def section_bytes(section: str) -> int:
    return sum(file.stat().st_size for file in (cache_root() / section).rglob("*") if file.is_file())
