"""The options under which `--test-dataset` is read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cbirbench.api.config import OPTIONS, READING_OPTIONS, Config
from cbirbench.api.errors import InputError
from cbirbench.registry.plugins import Registry

_FLAGS = re.compile("|".join(OPTIONS[name].flag for name in READING_OPTIONS))


def config_of_test(config: Config, registry: Registry) -> Config:
    """With the test dataset as its dataset, whole. If both are the user's own, they are read alike by default."""
    own = not any(_is_named(source, registry) for source in (config.dataset, config.test_dataset))
    inherited = []
    if own:
        is_folder = isinstance(config.test_dataset, str | Path) and Path(config.test_dataset).expanduser().is_dir()
        inherited = ["group_from", "class_level" if is_folder else "columns"]
    values: dict[str, Any] = {"dataset": config.test_dataset, "test_dataset": None, "sample": None}
    for name in READING_OPTIONS:
        values[name] = getattr(config, f"test_{name}")
        if not values[name] and name in inherited:
            values[name] = getattr(config, name)
        values[f"test_{name}"] = OPTIONS[name].checked(None)
    return replace(config, **values)


@contextmanager
def about_the_test_dataset() -> Iterator[None]:
    """An error then says which dataset it is about, and names the options that are for that one."""
    try:
        yield
    except InputError as error:
        message = _FLAGS.sub(lambda flag: flag[0].replace("--", "--test-"), str(error))
        raise InputError(f"In --test-dataset: {message}") from error


def _is_named(source: Any, registry: Registry) -> bool:
    if isinstance(source, str):
        return source in registry.names("dataset")
    return source is None or isinstance(source, type)
