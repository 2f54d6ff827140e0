"""The hooks that a plugin module can implement."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pluggy

from cbirbench.api.component import Component
from cbirbench.api.dataset import Dataset, Layout
from cbirbench.api.method import Method

hookimpl = pluggy.HookimplMarker("cbirbench")
_hookspec = pluggy.HookspecMarker("cbirbench")


@_hookspec
def register() -> Iterable[Method | type[Component]]:
    """The methods and classes that this module adds. A method brings its encoder and loss along."""
    raise NotImplementedError


@_hookspec(firstresult=True)
def open_dataset(path: Path, layout: Layout) -> Dataset | None:
    """The dataset that `--dataset PATH` stands for, or None if this module does not read such a path.

    An implementation may leave out the argument `layout`.
    """
    raise NotImplementedError


@_hookspec(firstresult=True)
def open_table(table: Any, layout: Layout) -> Dataset | None:
    """The dataset that a pandas DataFrame stands for, when Python passes one as `dataset`."""
    raise NotImplementedError
