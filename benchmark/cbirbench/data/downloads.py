"""Fetching datasets into the cache. A folder there exists only once it is whole and checked."""

import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cbirbench.api.errors import InputError
from cbirbench.data.cache import section_folder
from cbirbench.data.console import tell
from cbirbench.data.files import made_once, remove


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # "sha256:..." or "md5:..."
    filename: str  # a .zip is unpacked


def download(name: str, files: Sequence[Download]) -> Path:
    """The cached folder with these files in it."""

    def fetch(folder: Path) -> None:
        import pooch

        # Archives wait beside the folder, so that a second try does not fetch the finished ones again.
        archives = folder.with_name(f".{name}.archives")
        folder.mkdir()
        fetched = [
            Path(pooch.retrieve(file.url, file.checksum, file.filename, archives, progressbar=True)) for file in files
        ]
        for path in fetched:
            if path.suffix == ".zip":
                with zipfile.ZipFile(path) as archive:
                    archive.extractall(folder)
            else:
                path.replace(folder / path.name)
        remove(archives)

    return _fetched(name, fetch, ", ".join(file.url for file in files))


def download_from_kaggle(name: str, handle: str) -> Path:
    """The cached folder with a Kaggle dataset, such as `owner/slug`, in it."""

    def fetch(folder: Path) -> None:
        import kagglehub

        kagglehub.dataset_download(handle, output_dir=str(folder))

    return _fetched(name, fetch, f"https://www.kaggle.com/datasets/{handle}")


def _fetched(name: str, fetch: Callable[[Path], None], source: str) -> Path:
    def announced(folder: Path) -> None:
        tell(f"Downloading {name}")
        by_hand = f"Get it from {source}, unpack it, and pass that folder with --data-dir."
        try:
            fetch(folder)
        except ModuleNotFoundError as error:
            raise InputError(f"To download {name}, run: pip install {error.name}. Or: {by_hand}") from None
        except Exception as error:  # HTTP clients, checksums and archives each fail in their own way
            raise InputError(f"{name} could not be downloaded ({error}). {by_hand}") from error

    return made_once(section_folder("downloads") / name, announced)
