"""Experiment files: the options of `bench run`, in TOML."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

from cbirbench.api.config import OPTIONS, Config, checked
from cbirbench.api.errors import InputError
from cbirbench.api.options import ROW, as_list, is_frame, listed
from cbirbench.io.toml_files import read_toml
from cbirbench.runner.suites import suite_options

_NAMED = ("dataset", "test_dataset", "suite")  # a name, or else a path


def experiments_from(given: Mapping[str, Any]) -> list[Config]:
    """One for each dataset and backbone of each `[[experiment]]` in the file that `config` names. Given options win."""
    options = {name: value for name, value in given.items() if value is not None}
    file = options.pop("config", None)
    experiments = []
    for table in _read(Path(file).expanduser()) if file else [{}]:
        merged = table | options
        if "suite" in merged:
            merged = suite_options(merged)
        merged["set"] = checked("set", table.get("set")) | checked("set", options.get("set"))
        datasets = [dataset] if is_frame(dataset := merged.get("dataset")) else as_list(dataset or None)
        backbones = dict.fromkeys(listed(as_list(merged.get("backbone", ()))) or [merged.get("backbone")])
        rows = [merged | {"backbone": backbone} for backbone in backbones]
        if checked("embeddings", merged.get("embeddings")):
            rows = _with_embeddings(rows)
        experiments += [Config.of(**row | {"dataset": dataset}) for dataset, row in product(datasets, rows)]
    return experiments


def _with_embeddings(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The options for all the embeddings, then those of each backbone that was named. All are frozen."""
    given, frozen = rows[0], {"protocol": "frozen"}
    if checked("protocol", given.get("protocol", "frozen")) != "frozen":
        raise InputError("Embeddings cannot be fine-tuned, since they come with no model. Leave out --protocol.")
    of_models = [name for name, option in OPTIONS.items() if option.decides == ROW and name != "embeddings"]
    named = [row | frozen | {"embeddings": None} for row in rows if row["backbone"] is not None]
    if not named and (unused := [OPTIONS[name].flag for name in of_models if given.get(name) is not None]):
        raise InputError(f"{unused[0]} is for a model, and embeddings are already computed. Leave it out.")
    return [given | frozen | dict.fromkeys(of_models), *named]


def _read(file: Path) -> list[dict[str, Any]]:
    top = _options(read_toml(file, "experiment file"), file)
    tables = top.pop("experiment", [{}])
    if not isinstance(tables, list) or not tables or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"In {file}, start each experiment with [[experiment]], in double brackets.")
    tables = [_options(table, file) for table in tables]
    if misplaced := [name for table in tables for name in table if name in OPTIONS and OPTIONS[name].shared]:
        raise InputError(f"In {file}, `{misplaced[0]}` is for the whole file. Put it above the first [[experiment]].")
    return [top | table for table in tables]


def _options(table: dict[str, Any], file: Path) -> dict[str, Any]:
    """Names as in Python, and paths that are relative to the file."""

    def located(value: Any, always: bool = True) -> Any:
        if isinstance(value, list):
            return [located(entry, always) for entry in value]
        if not isinstance(value, str):
            return value
        path = file.parent / Path(value.replace("\\", "/")).expanduser()
        return path if always or path.name != value or path.exists() else value

    plurals = {"datasets": "dataset", "plugins": "plugin", "method": "methods"}
    options = {plurals.get(name.lower(), name.lower()).replace("-", "_"): value for name, value in table.items()}
    if len(options) < len(table):
        raise InputError(f"{file} gives one option twice, in two spellings. Keep one.")
    for name in options.keys() & OPTIONS.keys():
        if OPTIONS[name].type is Path or OPTIONS[name].local or name in _NAMED:
            options[name] = located(options[name], always=name not in _NAMED)
    return options
