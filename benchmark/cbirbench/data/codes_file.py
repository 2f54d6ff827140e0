"""Reading the file that `bench score` is given."""

import zipfile
from pathlib import Path

import numpy as np

from cbirbench.api.errors import InputError
from cbirbench.data.array_files import npz_arrays

ARRAYS = ("query_codes", "query_labels", "database_codes", "database_labels")
_OPTIONAL = ("own_rows", "query_groups", "database_groups", "query_sites", "database_sites")


def read_codes_file(file: Path) -> dict[str, np.ndarray]:
    """The arguments of `score` that it holds, by name. Its other arrays are not read."""
    advice = f"Save it with numpy.savez(FILE, {', '.join(f'{name}=...' for name in ARRAYS)})."
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    if not zipfile.is_zipfile(file):
        raise InputError(f"{file} is not a whole .npz file. {advice}")
    present = npz_arrays(file)
    if missing := [name for name in ARRAYS if name not in present]:
        raise InputError(f"{file} lacks {', '.join(missing)}; it holds {', '.join(present) or 'nothing'}. {advice}")
    return {name: present[name].whole() for name in (*ARRAYS, *_OPTIONAL) if name in present}
