"""A user's matrix with one row an image: finding it in a file, and matching its rows to a dataset's items."""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cbirbench.api.dataset import Listing
from cbirbench.api.errors import InputError, unknown
from cbirbench.data.array_files import StoredArray, arrays_in
from cbirbench.data.formats import image_id
from cbirbench.io.console import listed_briefly, log

_ID_NAME = re.compile(r"(image|img|file|sample|tile|patch)?(id|name|path|filename|key)s?|(image|file)s?")


@dataclass(frozen=True)
class Matrix:
    name: str  # the file's, without its folder and suffix; empty for an array in memory
    values: StoredArray  # (rows, columns)
    beside: Mapping[str, StoredArray]  # the file's lists with one entry a row, which may be its ids

    def blocks(self) -> Iterator[np.ndarray]:
        """Its rows in order. NaN and infinity are refused."""
        start = 0
        for block in self.values.blocks():
            if block.shape[1:] != self.values.shape[1:]:
                raise InputError(f"The rows of {self.values.origin} differ in length.")
            if (bad := np.flatnonzero(~np.isfinite(block).all(axis=1))).size:
                raise InputError(
                    f"{self.values.origin} holds NaN or infinity, first in row {start + bad[0]} (counted from 0). "
                    "Compute those rows again, or remove them from it and from the sheet."
                )
            start += len(block)
            yield block

    def rows_of(self, listing: Listing) -> np.ndarray:
        """The row that belongs to each item of the listing: by the file's ids, or else by the order of the sheet."""
        origin, count = self.values.origin, self.values.shape[0]
        if count != len(listing.items):
            raise InputError(f"{origin} has {count:,} rows, but the dataset has {len(listing.items):,}.")
        ids = [item.id for item in listing.items]
        places = _places(ids, listing.row_ids) if listing.row_ids else np.arange(count)
        columns: list[Sequence[str]] = list(listing.row_names) if listing.row_ids else [ids]
        if listing.row_ids and listing.has_images:
            columns.append(listing.row_ids)
        rows = self._rows_by_id(columns)
        if rows is None and not listing.row_ids:
            raise InputError(
                f"{origin} has no ids, and the dataset is not a sheet, so its images have no order. Give a sheet as "
                f"--dataset, or save an array `ids` in the same .npz file, with ids such as '{ids[0]}'."
            )
        return places if rows is None else rows[places]

    def _rows_by_id(self, columns: Sequence[Sequence[str]]) -> np.ndarray | None:
        """The row for each entry of the first column that holds the file's ids. None if the file has no ids."""
        named = [name for name in self.beside if _ID_NAME.fullmatch(re.sub(r"[\W_]", "", name.split("/")[-1].lower()))]
        if named and not columns:
            log(f"The sheet has no ids to check those of {self.values.origin} by, so rows are matched in order.")
            return None
        texts = [name for name, array in self.beside.items() if array.dtype.kind in "US"]
        for name in dict.fromkeys([*named, *texts]):
            theirs = self._texts(name)
            for spelling in _SPELLINGS:
                row_of = {spelling(id): row for row, id in enumerate(theirs)}
                for column in columns if len(row_of) == len(theirs) else ():
                    rows = [row_of.get(spelling(id), -1) for id in column]
                    if -1 not in rows and len(set(rows)) == len(rows):
                        return np.array(rows)
        for name in dict.fromkeys([*named, *texts]) if columns else ():
            theirs = self._texts(name)
            given = set(map(_as_path, theirs))
            shared = [len(given.intersection(map(_as_path, column))) for column in columns]
            if name in named or 2 * max(shared) > len(theirs):  # whatever it is called, it then holds ids
                raise _mismatch(self.beside[name].origin, theirs, columns[shared.index(max(shared))])
        return None

    def _texts(self, name: str) -> list[str]:
        values = self.beside[name].whole().tolist()
        return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values]


def open_matrix(source: Any) -> Matrix:
    """From FILE, or FILE:NAME for one of its several arrays, or from an array, a tensor or a mapping of those."""
    name, chosen = "", None
    if isinstance(source, str | Path):
        source = Path(source).expanduser()
        if not source.exists() and (match := re.fullmatch(r"(.+\.\w+):(.+)", str(source))):
            source, chosen = Path(match[1]), match[2].replace("\\", "/")
        name = source.stem if chosen is None else f"{source.stem}.{chosen.replace('/', '.')}"
    arrays = {key: array.squeezed() for key, array in arrays_in(source).items()}
    if chosen is not None and chosen not in arrays:
        raise unknown(f"array of {source}", chosen, arrays)
    values = _only_matrix(arrays, source if name else "What was given") if chosen is None else arrays[chosen]
    if values.dtype.hasobject:
        next(values.blocks())  # which refuses it
    if not _is_matrix(values):
        raise InputError(
            f"{values.origin} has the shape {values.shape} and the type {values.dtype}. "
            "It must be a matrix of numbers, with one row for each image."
        )
    return Matrix(name, values, {key: array for key, array in arrays.items() if array.shape == values.shape[:1]})


def _is_matrix(array: StoredArray) -> bool:
    return len(array.shape) == 2 and array.shape[1] > 0 and array.dtype.kind in "biuf"


def _only_matrix(arrays: Mapping[str, StoredArray], source: object) -> StoredArray:
    """Whole numbers beside real ones are taken for coordinates or labels."""
    matrices = [name for name, array in arrays.items() if _is_matrix(array)]
    names = [name for name in matrices if arrays[name].dtype.kind == "f"] or matrices or list(arrays)
    if len(names) == 1:
        return arrays[names[0]]
    if not matrices:
        raise InputError(f"{source} holds no matrix of numbers. It holds {listed_briefly(names) or 'nothing'}.")
    advice = f"Name one, as in {source}:{names[0]}" if isinstance(source, Path) else "Give one"
    raise InputError(f"{source} holds several matrices ({listed_briefly(names)}). {advice}")


def _places(ids: Sequence[str], among: Sequence[str]) -> np.ndarray:
    place_of = {id: place for place, id in enumerate(among)}
    return np.fromiter((place_of[id] for id in ids), np.int64, len(ids))


def _as_path(id: str) -> str:
    return image_id(posixpath.normpath(unicodedata.normalize("NFC", id).strip().replace("\\", "/")))


# From the strictest to the loosest. One is used only if it pairs every row with exactly one item.
_SPELLINGS: list[Callable[[str], str]] = [
    str,
    _as_path,
    lambda id: re.sub(r"^0*(\d+)(\.0)?$", r"\1", _as_path(id).rpartition("/")[2]),
    lambda id: "/".join(_as_path(id).split("/")[-2:]),
    lambda id: "/".join(_as_path(id).split("/")[-3:]),
]


def _mismatch(origin: str, theirs: Sequence[str], ours: Sequence[str]) -> InputError:
    known, given = set(map(_as_path, ours)), set(map(_as_path, theirs))
    missing = [id for id in ours if _as_path(id) not in given]
    problem = f"It lacks {len(missing):,} of the dataset's {len(ours):,} ids: {listed_briefly(missing)}."
    if strange := [id for id in theirs if _as_path(id) not in known]:
        problem += f" The dataset has none of these: {listed_briefly(strange)}."
    if len(given) < len(theirs):
        problem += " It also holds an id twice."
    return InputError(f"{origin} does not match the dataset. {problem}")
