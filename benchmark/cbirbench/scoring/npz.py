"""Reading the file that `bench score` is given."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from cbirbench.api.errors import InputError

ARRAYS = ("query_codes", "query_labels", "database_codes", "database_labels")


def read_arrays(file: Path) -> list[np.ndarray]:
    advice = f"Save it with numpy.savez(FILE, {', '.join(f'{name}=...' for name in ARRAYS)})."
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    if not zipfile.is_zipfile(file):
        raise InputError(f"{file} is not a whole .npz file. {advice}")
    arrays = []
    with np.load(file, allow_pickle=False) as stored:
        if missing := [name for name in ARRAYS if name not in stored]:
            raise InputError(f"{file} lacks {', '.join(missing)}; it holds {', '.join(stored) or 'nothing'}. {advice}")
        for name in ARRAYS:
            try:
                arrays.append(stored[name])
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                if "pickle" in str(error):
                    raise InputError(
                        f"{name} in {file} holds Python objects, which are never unpickled. "
                        "Save it as numbers or strings, for example with .astype(str)."
                    ) from None
                raise InputError(f"{name} in {file} is damaged ({error}). {advice}") from None
    return arrays
