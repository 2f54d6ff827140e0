"""Fetching datasets into the cache. A folder there exists only once it is whole and checked.

The sizes of its files are listed beside it, so that a missing or cut-off file is noticed without reading any.
"""

import json
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from math import ceil
from pathlib import Path

from cbirbench.api.errors import InputError
from cbirbench.io.cache import section_folder
from cbirbench.io.checksums import ReadOnlyCache
from cbirbench.io.console import log, tracked
from cbirbench.io.files import is_read_only, lock_for, remove, replacing

_CHUNK_BYTES = 1 << 16

Fetch = Callable[[Path], Path]
"""Given a folder to fill, it returns where the files are."""


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # "sha256:..." or "md5:..."
    filename: str  # a .zip or a .tar.gz is unpacked
    only: str = ""  # if given, only the members whose paths hold this text are unpacked


def download(name: str, files: Sequence[Download]) -> Path:
    """The cached folder with these files in it."""

    def fetch(folder: Path) -> Path:
        # Archives wait beside the folder, so that a second try does not fetch the finished ones again.
        archives = folder.with_name(f".{name}.archives")
        folder.mkdir()
        for file, path in [(file, _retrieve(file, archives)) for file in files]:
            _unpack(path, folder, file.only)
        remove(archives)
        return folder

    return _cached(name, _edition(files), fetch, ", ".join(file.url for file in files))


def download_from_kaggle(name: str, handle: str) -> Path:
    """The folder with a Kaggle dataset in it. The handle is `owner/slug`, or better `owner/slug/versions/3`.

    In Kaggle and Colab notebooks it is the notebook's own read-only copy, and nothing is cached.
    """

    def fetch(folder: Path) -> Path:
        import kagglehub

        return Path(kagglehub.dataset_download(handle, output_dir=str(folder)))

    return _cached(name, handle, fetch, f"https://www.kaggle.com/datasets/{handle}")


def is_downloaded(name: str, source: Sequence[Download] | str) -> bool:
    """Whether the cache holds these files, or this Kaggle handle's, whole."""
    folder = section_folder("downloads") / name
    if folder.is_dir() and not _inventory_of(folder).exists():
        return True
    return not _fault(folder, source if isinstance(source, str) else _edition(source))


def _edition(files: Sequence[Download]) -> str:
    return ", ".join(f"{file.filename} {file.checksum}" for file in files)


def _unpack(path: Path, folder: Path, only: str) -> None:
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as zipped:
            zipped.extractall(folder, [name for name in zipped.namelist() if only in name])
    elif path.name.endswith(".tar.gz"):
        with tarfile.open(path) as tarred:
            tarred.extractall(folder, (member for member in tarred if only in member.name), filter="data")
    else:
        path.replace(folder / path.name)


def _retrieve(file: Download, folder: Path) -> Path:
    import pooch
    import requests

    def over_http(url: str, target: str, _: object) -> None:
        headers = {"User-Agent": f"cbirbench/{version('cbirbench')}"}  # Zenodo has refused the library's default
        with requests.get(url, headers=headers, stream=True, timeout=30) as response, Path(target).open("wb") as handle:
            response.raise_for_status()
            chunks = ceil(int(response.headers.get("content-length", 0)) / _CHUNK_BYTES) or None
            handle.writelines(tracked(response.iter_content(_CHUNK_BYTES), f"Fetching {file.filename}", chunks))

    downloader = over_http if file.url.startswith(("http:", "https:")) else None  # pooch has others for ftp: and doi:
    return Path(pooch.retrieve(file.url, file.checksum, file.filename, folder, downloader=downloader))


def _cached(name: str, edition: str, fetch: Fetch, source: str) -> Path:
    """`edition` says what is wanted. A folder that was filled with another is filled again."""
    folder = section_folder("downloads") / name
    if folder.is_dir() and not _inventory_of(folder).exists():
        # Earlier releases kept no inventory. In a read-only cache, the folder is used without one.
        with suppress(OSError), lock_for(folder):
            if not _inventory_of(folder).exists():
                _write_inventory(folder, edition, files_in=folder)
        return folder
    if not (fault := _fault(folder, edition)):
        return folder
    try:
        with lock_for(folder):
            if not (fault := _fault(folder, edition)):  # another process fetched it while this one waited
                return folder
            reason = f" again, since its cached copy {fault}" if folder.exists() else ""
            log(f"Downloading {name}{reason}")
            return _fill(folder, edition, fetch, source)
    except OSError as error:
        if not is_read_only(error, folder.parent):
            raise
        raise ReadOnlyCache(
            f"{folder} {fault}, and the cache is read-only. Set CBIRBENCH_CACHE to a folder that you can write to, "
            f"or pass a copy of {name} with --data-dir."
        ) from None


def _fill(folder: Path, edition: str, fetch: Fetch, source: str) -> Path:
    """Any copy that is there stays until the new one is whole. The caller holds the lock."""
    name, draft = folder.name, folder.with_name(f".{folder.name}.partial")
    by_hand = f"Get it from {source}, unpack it, and pass that folder with --data-dir."
    remove(draft)
    try:
        try:
            found = fetch(draft)
        except ModuleNotFoundError as error:
            raise InputError(f"To download {name}, run: pip install {error.name}. Or: {by_hand}") from None
        except Exception as error:  # HTTP clients, checksums and archives each fail in their own way
            raise InputError(f"{name} could not be downloaded ({error}). {by_hand}") from error
        if found.resolve() != draft.resolve():
            return found
        remove(folder)
        _write_inventory(folder, edition, files_in=draft)
        draft.rename(folder)
        return folder
    finally:
        remove(draft)


def _inventory_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.inventory.json")


def _write_inventory(folder: Path, edition: str, files_in: Path) -> None:
    sizes = {}
    for file in filter(Path.is_file, files_in.rglob("*")):
        relative = file.relative_to(files_in)
        if not any(part.startswith(".") for part in relative.parts):  # copying a cache may lose hidden files
            sizes[relative.as_posix()] = file.stat().st_size
    with replacing(_inventory_of(folder)) as draft:
        draft.write_text(json.dumps({"edition": edition, "sizes": sizes}))


def _fault(folder: Path, edition: str) -> str | None:
    """Why the folder cannot be used, as the rest of a sentence about it."""
    if not folder.is_dir():
        return "does not exist"
    try:
        inventory = json.loads(_inventory_of(folder).read_bytes())
        cached_edition, sizes = inventory["edition"], inventory["sizes"].items()
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return "has a damaged list of its files"
    if cached_edition != edition:
        return "is of another version"
    for relative, size in sizes:
        try:
            if (folder / relative).stat().st_size != size:
                return f"has a damaged file, {relative}"
        except (FileNotFoundError, NotADirectoryError):
            return f"lacks {relative}"
    return None
