"""Reading arrays in blocks, from .npy, .npz, .h5, .pt and parquet files or from memory. No file can run code."""

import math
import pickle
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from cbirbench.api.errors import InputError
from cbirbench.api.tensors import as_array

_VALUES_IN_A_BLOCK = 1 << 22


@dataclass(frozen=True)
class StoredArray:
    """An array that has not been read yet."""

    origin: str  # for messages, such as "features in slides.h5"
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int], Iterator[np.ndarray]]  # all its rows in order, so many at a time

    def blocks(self) -> Iterator[np.ndarray]:
        if self.dtype.hasobject:
            raise InputError(
                f"{self.origin} holds Python objects, which are never unpickled. "
                "Save it as numbers or strings, for example with .astype(str)."
            )
        with _reading(self.origin):
            yield from self.read(max(1, _VALUES_IN_A_BLOCK // max(1, math.prod(self.shape[1:]))))

    def squeezed(self) -> "StoredArray":
        """As a matrix, if each row is a vector with further axes of length 1, as a batch of one or a pooled map is."""
        width = math.prod(self.shape[1:])
        if len(self.shape) < 3 or width not in self.shape[1:]:
            return self

        def read(step: int) -> Iterator[np.ndarray]:
            return (block.reshape(len(block), -1) for block in self.read(step))

        return StoredArray(self.origin, (self.shape[0], width), self.dtype, read)

    def whole(self) -> np.ndarray:
        blocks = list(self.blocks())
        return np.concatenate(blocks).reshape(self.shape) if blocks else np.empty(self.shape, self.dtype)


def arrays_in(source: Any) -> dict[str, StoredArray]:
    """By name, from a path, an array, a tensor, or a mapping of those two. A lone array has the name ""."""
    if not isinstance(source, str | Path):
        return _in_memory(source, "the given array")
    file = Path(source).expanduser()
    if not file.is_file():
        advice = " For several files, repeat the option." if "," in str(file) else ""
        raise InputError(f"There is no file {file}.{advice}")
    if file.suffix.lower() not in _READERS:
        raise InputError(f"{file} is not a file of arrays. These can be read: {', '.join(_READERS)}.")
    with _reading(str(file)):
        return _READERS[file.suffix.lower()](file)


@contextmanager
def _reading(origin: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the libraries' errors share no base
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"{origin} is damaged ({cause}). Save it again.") from None


def _extra(module: str, file: Path) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f'Reading {file} needs {package}. Run: pip install "cbirbench[embeddings]"') from None


def _origin(name: str, source: object) -> str:
    return f"{name} in {source}" if name else str(source)


def _slices(values: Any, step: int) -> Iterator[np.ndarray]:
    return (as_array(values[start : start + step]) for start in range(0, len(values), step))


def _in_memory(content: Any, source: object, name: str = "") -> dict[str, StoredArray]:
    if isinstance(content, Mapping):
        inner = (_in_memory(value, source, f"{name}/{key}".lstrip("/")) for key, value in content.items())
        return {key: array for arrays in inner for key, array in arrays.items()}
    if not hasattr(content, "detach"):
        with _reading(_origin(name, source)):
            content = np.asarray(content)
        if content.dtype.hasobject and all(isinstance(value, str | Path) for value in content.flat):
            content = content.astype(str)
    rows = content if content.ndim else content[None]
    dtype = next(_slices(rows, 1), np.empty(0)).dtype
    return {name: StoredArray(_origin(name, source), tuple(content.shape), dtype, partial(_slices, rows))}


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether it is stored column by column, and the type."""
    return (npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0)(stream)


def _numpy_blocks(file: Path, member: str | None, step: int) -> Iterator[np.ndarray]:
    with zipfile.ZipFile(file).open(member) if member else file.open("rb") as stream:
        shape, by_column, dtype = _header(stream)
        count, row_bytes = (shape or [1])[0], dtype.itemsize * math.prod(shape[1:])
        if by_column and member:
            yield from _slices(np.frombuffer(stream.read(), dtype).reshape(shape, order="F"), step)
            return
        for start in range(0, count, step):
            rows = min(step, count - start)
            if by_column:  # it is mapped afresh for each block, so that no page stays in memory
                yield np.array(np.memmap(file, dtype, "r", stream.tell(), shape, "F")[start : start + rows])
            elif len(content := stream.read(rows * row_bytes)) == rows * row_bytes:
                yield np.frombuffer(content, dtype).reshape(rows, *shape[1:])
            else:
                raise EOFError("it was cut short")


def _npy(file: Path) -> dict[str, StoredArray]:
    with file.open("rb") as stream:
        shape, _, dtype = _header(stream)
    return {"": StoredArray(str(file), shape, dtype, partial(_numpy_blocks, file, None))}


def npz_arrays(file: Path) -> dict[str, StoredArray]:
    arrays = {}
    with _reading(str(file)), zipfile.ZipFile(file) as archive:
        for member in (member for member in archive.namelist() if member.endswith(".npy")):
            name = member.removesuffix(".npy")
            with _reading(_origin(name, file)), archive.open(member) as stream:
                shape, _, dtype = _header(stream)
            arrays[name] = StoredArray(_origin(name, file), shape, dtype, partial(_numpy_blocks, file, member))
    return arrays


def _hdf5(file: Path) -> dict[str, StoredArray]:
    h5py, arrays = _extra("h5py", file), {}

    def read(name: str, is_text: bool, step: int) -> Iterator[np.ndarray]:
        with h5py.File(file, "r") as opened:
            for block in _slices(opened[name].asstr("utf-8") if is_text else opened[name], step):
                yield block.astype(str) if is_text else block

    def add(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape:
            is_text = h5py.check_string_dtype(node.dtype) is not None
            dtype = np.dtype(str) if is_text else node.dtype
            arrays[name] = StoredArray(_origin(name, file), node.shape, dtype, partial(read, name, is_text))

    with h5py.File(file, "r") as opened:
        opened.visititems(add)
    return arrays


def _torch(file: Path) -> dict[str, StoredArray]:
    import torch

    try:
        content = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except pickle.UnpicklingError:
        raise InputError(
            f"{file} is damaged, or holds Python objects, which are never unpickled. "
            "Save only tensors and lists of strings; torch.from_numpy turns an array into a tensor."
        ) from None
    if isinstance(content, Mapping) and len(content) > 1:
        shapes = {value.squeeze().shape if isinstance(value, torch.Tensor) else () for value in content.values()}
        if list(map(len, shapes)) == [1]:  # a vector under each id, perhaps as a batch of one
            vectors = [value.squeeze() for value in content.values()]
            content = {"features": torch.stack(vectors), "ids": list(map(str, content))}
    return _in_memory(content, file)


def _parquet(file: Path) -> dict[str, StoredArray]:
    """A column of lists is a matrix. So are the columns of one numbered series, such as f0, f1, ..., named `f*`."""
    parquet = _extra("pyarrow.parquet", file)

    def read(columns: list[str], step: int) -> Iterator[np.ndarray]:
        with parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False) as opened:
            for batch in opened.iter_batches(step, columns=columns, use_threads=False):
                parts = [_from_arrow(batch[column], _origin(column, file)) for column in columns]
                yield np.column_stack(parts) if len(parts) > 1 else parts[0]

    with parquet.ParquetFile(file) as opened:
        count, names = opened.metadata.num_rows, opened.schema_arrow.names
        first = next(opened.iter_batches(1), None)
    if first is None:
        raise InputError(f"{file} has no rows.")
    samples = {name: _from_arrow(first[name], _origin(name, file)) for name in names}
    series, arrays = defaultdict(list), {}
    for name, sample in samples.items():
        is_number = sample.ndim == 1 and sample.dtype.kind in "biuf"
        series[re.sub(r"\d+$", "*", name) if is_number else name].append(name)
    for pattern, columns in series.items():
        name, sample = columns[0] if len(columns) == 1 else pattern, samples[columns[0]]
        shape = (count, *sample.shape[1:]) if len(columns) == 1 else (count, len(columns))
        arrays[name] = StoredArray(_origin(name, file), shape, sample.dtype, partial(read, columns))
    return arrays


def _from_arrow(column: Any, origin: str) -> np.ndarray:
    if not hasattr(column, "value_lengths"):
        values = column.to_numpy(zero_copy_only=False)
        return values.astype(str) if values.dtype.hasobject else values
    if column.null_count or len(column.value_lengths().unique()) > 1:
        raise InputError(f"The lists of {origin} differ in length, or some are missing.")
    values = _from_arrow(column.flatten(), origin)
    return values.reshape(len(column), len(values) // len(column), *values.shape[1:])


_READERS = {
    ".npy": _npy,
    ".npz": npz_arrays,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".pt": _torch,
    ".pth": _torch,
    ".parquet": _parquet,
}
