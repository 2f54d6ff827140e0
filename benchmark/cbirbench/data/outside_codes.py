"""Reading codes that were made elsewhere, and giving each split only the array that was made for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cbirbench.api.codes import Codes, PairedCodes
from cbirbench.api.dataset import Item, Listing
from cbirbench.api.errors import InputError
from cbirbench.data.array_files import arrays_in
from cbirbench.data.array_names import ARRAY_NAME, array_names, exported_order
from cbirbench.data.matrices import Matrix, open_matrix
from cbirbench.data.split import Split
from cbirbench.io.console import counted, listed_briefly, log
from cbirbench.io.digests import array_digest, digest
from cbirbench.scoring.packing import as_codes

_UNNAMED = ""
_HOW = (
    "Export the splits with `bench splits` and this command's data options. Train once for each of its repeat_ "
    "columns, and save each array under its column's name."
)
_LABEL_FREE = "If the codes were made without any of these labels, give them with --label-free-codes."


@dataclass(frozen=True)
class Reading:
    """What the user said about a file's codes."""

    name: str
    label_free: bool
    kinds: tuple[str, ...]  # those that its index takes
    packed: bool  # whether each byte holds eight bits


@dataclass(frozen=True, eq=False)
class OutsideCodes:
    reading: Reading
    arrays: Mapping[str, Codes]  # by the name of their split, with rows in the order of the dataset's items
    exported: Sequence[Item]

    @cached_property
    def digests(self) -> dict[str, str]:
        return {name: digest([codes.width, array_digest(_as_given(codes))]) for name, codes in self.arrays.items()}

    def for_splits(self, splits: Sequence[Split], given: bool) -> list[Codes]:
        """One array a repeat. A split is `given` if the dataset states it, so that it is known without an export."""
        name = self.reading.name
        if _UNNAMED not in self.arrays:
            return [self.arrays[key] for key in self._keys(splits)]
        distinct = len({split.digest for split in splits})
        if distinct > 1 and not self.reading.label_free:
            raise InputError(
                f"The codes {name} are one array for {distinct} splits. That would leak, since one split trains on "
                f"another's queries. {_HOW} {_LABEL_FREE}"
            )
        if not given and not self.reading.label_free:
            raise InputError(
                f"The codes {name} do not name the split that they were trained for, so they may have been trained "
                f"on its queries. {_HOW} {_LABEL_FREE}"
            )
        return [self.arrays[_UNNAMED]] * len(splits)

    def _keys(self, splits: Sequence[Split]) -> list[str]:
        name, wanted = self.reading.name, array_names(self.exported, splits)
        for number, key in enumerate(wanted, 1):
            if key in self.arrays:
                continue
            # The wanted name is not shown, since renaming an array would not mend it.
            if theirs := [other for other in self.arrays if other.startswith(f"repeat_{number}_")]:
                raise InputError(
                    f"In the codes {name}, {theirs[0]} was made for another split than this command's repeat "
                    f"{number}, or for other images, labels or order. Give `bench run` the options that `bench "
                    "splits` had, or export the splits again and train on those."
                )
            raise InputError(
                f"The codes {name} have no array for repeat {number} of {len(splits)}; they have "
                f"{listed_briefly(list(self.arrays))}. Add it, or give fewer --repeats."
            )
        if unused := len(self.arrays) - len(wanted):
            log(f"The codes {name} have {counted(unused, 'more array')} than this command has --repeats.")
        return wanted


def _as_given(codes: Codes) -> np.ndarray:
    return codes.vectors if isinstance(codes, PairedCodes) else codes.values


def read_outside_codes(source: Any, reading: Reading, listing: Listing) -> OutsideCodes:
    """From a file, an array, or a mapping from names to arrays. `listing.row_names` are what its ids may be."""
    matrices = _matrices(source, reading)
    rows = next(iter(matrices.values())).rows_of(listing)
    arrays = {key: _codes(matrix, reading)[rows] for key, matrix in matrices.items()}
    found = OutsideCodes(reading, arrays, [listing.items[place] for place in exported_order(listing)])
    first_with: dict[str, str] = {}
    for key, content in found.digests.items():
        first = first_with.setdefault(content, key)
        if first.rpartition("_")[2] != key.rpartition("_")[2] and not reading.label_free:
            raise InputError(
                f"In the codes {reading.name}, {first} and {key} are one array for two splits. That would leak, since "
                f"one split trains on another's queries. Train once for each split. {_LABEL_FREE}"
            )
    return found


def _matrices(source: Any, reading: Reading) -> dict[str, Matrix]:
    stored = arrays_in(source)
    named = {key: array for key, array in stored.items() if ARRAY_NAME.fullmatch(key)}
    if not named:
        if sum(len(array.shape) == 2 for array in stored.values()) > 1 or any(a.shape[2:] for a in stored.values()):
            shapes = listed_briefly([f"{key} {array.shape}".strip() for key, array in stored.items()])
            raise InputError(
                f"The codes {reading.name} hold several arrays, but none names its split: {shapes}. {_HOW}"
            )
        return {_UNNAMED: open_matrix(source)}
    shape = next(iter(named.values())).shape
    for array in named.values():
        if len(array.shape) != 2 or array.shape != shape or array.dtype.kind not in "biuf":
            raise InputError(
                f"{array.origin} has the shape {array.shape} and the type {array.dtype}. The arrays of one file "
                f"must be matrices of numbers with one shape and one row for each image; the first has {shape}."
            )
    beside = {key: array for key, array in stored.items() if array.shape == shape[:1]}
    return {key: Matrix(reading.name, array, beside) for key, array in named.items()}


def _codes(matrix: Matrix, reading: Reading) -> Codes:
    name, origin = reading.name, matrix.values.origin
    if reading.packed and matrix.values.dtype != np.uint8:
        raise InputError(f"Packed bits must be bytes (uint8), but {origin} holds {matrix.values.dtype}.")
    values = np.concatenate(list(matrix.blocks()))
    try:
        return as_codes(np.unpackbits(values, axis=1) if reading.packed else values, reading.kinds)
    except InputError as error:
        if "paired" in reading.kinds:
            raise InputError(f"{origin}: {error}") from None
        raise InputError(
            f"{origin}: {error} For real vectors, add --set {name}.index=cosine. "
            f"For packed bytes, add --set {name}.packed=true."
        ) from None
