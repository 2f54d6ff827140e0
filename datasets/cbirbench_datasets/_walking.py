"""Finding the image files under a folder."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from cbirbench import MAX_IMAGES, InputError, image_id, is_image

_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "$recycle.bin", "@eadir"}


def composed(text: str) -> str:
    """One spelling of accents, since macOS stores them apart from their letters."""
    return unicodedata.normalize("NFC", text)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


def image_files(root: Path, skipped: Counter[str]) -> dict[str, Path]:
    """Files by their relative path. Whatever else is found is counted in `skipped`."""
    files = {}
    for relative, path in _walk(root, "", (root.resolve(),), skipped):
        files[relative] = path
        if len(files) > 3 * MAX_IMAGES:  # with room for masks
            raise InputError(f"{root} holds more than the limit of {MAX_IMAGES:,} images.")
    return files


def _walk(folder: Path, prefix: str, above: tuple[Path, ...], skipped: Counter[str]) -> Iterator[tuple[str, Path]]:
    try:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        for entry in entries:
            path, relative = folder / entry.name, prefix + composed(entry.name)
            if is_hidden(entry.name):
                skipped["hidden or system files and folders"] += 1
            elif not entry.is_dir():
                if is_image(path):
                    yield relative, path
                else:
                    skipped[f"files that are not images ({path.suffix.lower() or 'no suffix'})"] += 1
            elif path.resolve() in above:
                skipped["links back to a folder above them"] += 1
            else:
                yield from _walk(path, relative + "/", (*above, path.resolve()), skipped)
    except PermissionError as error:
        raise InputError(f"{error.filename} cannot be read: permission is denied.") from None


def unique_ids(relative_paths: Sequence[str]) -> list[str]:
    """Paths without their suffixes, except where two would then be the same."""
    ids = [image_id(path) for path in relative_paths]
    counts = Counter(ids)
    return [short if counts[short] == 1 else path for short, path in zip(ids, relative_paths, strict=True)]


def folders_with(root: Path, marker: str) -> list[Path]:
    """The shallowest folders that hold the pattern `marker`. Archives often unpack into wrapping folders."""
    for depth in range(4):
        found = {path.parents[marker.count("/")] for path in root.glob("*/" * depth + marker)}
        if visible := sorted(f for f in found if "__MACOSX" not in f.relative_to(root).parts):
            return visible
    return []


def own_folder(name: str, root: Path) -> Path:
    """One folder may hold several built-in datasets, each under its own name."""
    return root / name if (root / name).is_dir() else root


def not_this_dataset(name: str, root: Path, expected: str) -> InputError:
    return InputError(
        f"{root} is not the {name} dataset, which holds {expected}. Point --data-dir at its unpacked "
        "download, or use --dataset FOLDER for other images."
    )
