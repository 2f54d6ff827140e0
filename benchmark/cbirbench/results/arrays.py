"""The arrays that are stored beside a record."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from os import SEEK_CUR
from pathlib import Path
from struct import Struct
from typing import IO, Any
from zipfile import ZIP_STORED, ZipFile

import numpy as np

from cbirbench.api.codes import LOADED_VALUES, BinaryCodes, Codes, PairedCodes, QuantisedCodes, RealCodes, UnloadedCodes
from cbirbench.api.quantiser_codes import ProductCodes, ScaledSignCodes
from cbirbench.data.embeddings import EmbeddingRows
from cbirbench.io.npz import read_npz, write_blocks

_KINDS = {
    kind.kind: kind for kind in (BinaryCodes, PairedCodes, RealCodes, QuantisedCodes, ProductCodes, ScaledSignCodes)
}
_SIDES = ("query_codes", "database_codes")
_ZIP_HEADER = Struct("<26x2H")  # it ends with the lengths of the two fields between it and a member's bytes


@dataclass(frozen=True)
class RunArrays:
    """Rows are those of the dataset sorted by id, and codes are in the order of their rows."""

    train_rows: np.ndarray
    database_rows: np.ndarray
    query_rows: np.ndarray
    database_codes: Codes
    query_codes: Codes

    def save(self, file: Path) -> None:
        arrays: dict[str, Any] = {name: value for name, value in vars(self).items() if name not in _SIDES}
        for side in _SIDES:
            codes = getattr(self, side)
            unloaded = {f"{side}.values": codes, f"{side}.kind": codes.kind}
            arrays |= unloaded if isinstance(codes, UnloadedCodes) else codes_to(codes, side)
        with ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write_array(member, array)

    @classmethod
    def load(cls, file: Path) -> "RunArrays":
        """Large real vectors stay in the file."""
        with ZipFile(file) as archive:
            found = {side: _left_in(file, archive, f"{side}.values.npy") for side in _SIDES}
            unloaded: dict[str, Any] = {side: codes for side, codes in found.items() if codes is not None}
            names = [name.removesuffix(".npy") for name in archive.namelist() if name.split(".")[0] not in unloaded]
        stored = read_npz(file, names)
        rows: dict[str, Any] = {f.name: stored[f.name] for f in fields(cls) if f.name not in _SIDES}
        return cls(**rows, **{side: codes_from(stored, side) for side in _SIDES if side not in unloaded}, **unloaded)

    def in_memory(self) -> "RunArrays":
        sides = {side: codes for side in _SIDES if isinstance(codes := getattr(self, side), UnloadedCodes)}
        loaded: dict[str, Any] = {side: RealCodes(codes.values) for side, codes in sides.items()}
        return replace(self, **loaded)


def _left_in(file: Path, archive: ZipFile, name: str) -> UnloadedCodes | None:
    """A member's vectors, if they are too large to load and can be read where they lie."""
    entry = archive.getinfo(name)
    if entry.file_size <= 4 * LOADED_VALUES or entry.compress_type != ZIP_STORED:
        return None
    archive.open(name).close()  # which checks the member's header
    with file.open("rb") as handle:
        handle.seek(entry.header_offset)
        handle.seek(sum(_ZIP_HEADER.unpack(handle.read(_ZIP_HEADER.size))), SEEK_CUR)
        np.lib.format.read_magic(handle)
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(handle)
        if by_column or dtype != "<f4":  # only real codes have this type
            return None
        return UnloadedCodes(EmbeddingRows(file, shape[1], np.arange(shape[0]), handle.tell()))


def _write_array(file: IO[bytes], array: Any) -> None:
    """Write one `.npy` file. Vectors that are not in memory are copied in blocks."""
    if isinstance(array, UnloadedCodes):
        write_blocks(file, (len(array), array.width), (values for _, values in array.blocks()))
    else:
        np.save(file, array, allow_pickle=False)


def codes_to(codes: Codes, side: str) -> dict[str, Any]:
    named = {field.name: getattr(codes, field.name) for field in fields(codes)}
    return {f"{side}.{name}": value for name, value in (named | {"kind": codes.kind}).items()}


def codes_from(stored: Mapping[str, np.ndarray], side: str) -> Any:
    kind: Any = _KINDS[str(stored[f"{side}.kind"])]
    arrays = {field.name: stored[f"{side}.{field.name}"] for field in fields(kind)}
    return kind(**{name: array if array.ndim else array.item() for name, array in arrays.items()})
