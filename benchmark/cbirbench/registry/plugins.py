"""Finding plugins: installed ones by entry point, and others by path or as objects."""

import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from cbirbench.api import hooks
from cbirbench.api.component import Component
from cbirbench.api.dataset import Dataset, Layout
from cbirbench.api.errors import InputError, unknown
from cbirbench.api.failures import explain
from cbirbench.api.method import Method
from cbirbench.api.options import is_frame
from cbirbench.io.console import log
from cbirbench.io.digests import digest
from cbirbench.registry.plugin_files import load_file

# Several groups, so that searching codes or auditing a folder does not wait for torch to be imported.
GROUPS = tuple(f"cbirbench.{group}" for group in ("augmentations", "methods", "indexes", "datasets", "backbones"))
FILE_MODULE = "cbirbench_plugin_"  # how the module of a --plugin file is named

Plugin = str | Path | Method | type[Component]


@dataclass(frozen=True)
class Registered:
    value: Any
    origin: str
    module: ModuleType | None


class Registry:
    """A plugin that fails to load is reported, and stops no other."""

    def __init__(self, plugins: Iterable[Plugin] = (), groups: Sequence[str] = GROUPS) -> None:
        self.broken: dict[str, str] = {}
        self._entries: dict[str, dict[str, list[Registered]]] = defaultdict(dict)
        self._manager = pluggy.PluginManager("cbirbench")
        self._manager.add_hookspecs(hooks)
        installed = entry_points()
        for point in (point for group in groups for point in installed.select(group=group)):
            origin = f"{point.dist.name} {point.dist.version}" if point.dist else point.value
            self._guarded(f"{point.value} ({origin})", partial(self._add_entry_point, point, origin))
        for plugin in dict.fromkeys(Path(p).resolve() for p in plugins if isinstance(p, str | Path)):
            if not plugin.is_file():
                raise InputError(f"--plugin {plugin} is not a file. Give the path of a .py file.")
            self._guarded(str(plugin), partial(self._add_file, plugin))
        for value in plugins:
            if not isinstance(value, str | Path):
                self.add(value, "passed from Python", None)

    def entries(self, kind: str) -> list[Registered]:
        return [entry for _, entries in sorted(self._entries[kind].items()) for entry in entries]

    def names(self, kind: str) -> list[str]:
        return sorted(self._entries[kind])

    def entry(self, kind: str, name: str) -> Registered:
        found = self._entries[kind].get(name)
        if not found:
            others = [other for other, names in self._entries.items() if name in names]
            if self.broken:
                hint = f"It may be in a plugin that failed to load: {', '.join(self.broken)}."
            elif kind == "method" and others and others[0] != "dataset":
                hint = f"There is a part of that name, which a method takes as METHOD:{others[0]}={name}."
            else:
                hint = "If it is in a file of your own, add --plugin FILE.py."
            raise InputError(f"{unknown(kind.replace('_', ' '), name, self._entries[kind])} {hint}")
        if len(found) > 1:
            origins = " and ".join(entry.origin for entry in found)
            raise InputError(f"The {kind} '{name}' is defined more than once, by {origins}. Rename one.")
        return found[0]

    def get(self, kind: str, name: str) -> Any:
        return self.entry(kind, name).value

    def dataset(self, source: Any, layout: Layout | None = None) -> Dataset:
        """A dataset by its name or class, or else whatever a plugin makes of the path or the DataFrame."""
        layout = layout or Layout()
        if is_frame(source) and (dataset := self._manager.hook.open_table(table=source, layout=layout)):
            dataset.private = True
            return dataset
        is_path = isinstance(source, Path) or (isinstance(source, str) and source not in self._entries["dataset"])
        if layout != Layout() and not is_path:
            raise InputError("--columns and --class-level are for your own sheet or folder, not for a named dataset.")
        if source is None:
            defaults = [entry.value for entry in self.entries("dataset") if vars(entry.value).get("default")]
            if len(defaults) != 1:
                raise InputError("There is no single default dataset. Name one with --dataset.")
            return defaults[0]()
        if isinstance(source, type) and issubclass(source, Dataset):
            return source()
        if not isinstance(source, str | Path):
            raise InputError(f"A dataset is a name, a path, a pandas DataFrame or a Dataset class; not {source!r}.")
        path = Path(source).expanduser()
        if isinstance(source, str) and source in self._entries["dataset"]:
            if path.exists():
                log(f"Using the dataset named {source}. For the folder of that name, write ./{source}")
            return self.get("dataset", source)()
        if not path.exists():
            if isinstance(source, Path) or path.suffix or path.name != source:
                raise InputError(f"There is no folder or file {path}.")
            names = {entry.value.variant_of or entry.value.name for entry in self.entries("dataset")}
            raise InputError(f"{unknown('dataset', source, names)} No folder or file has that name.")
        if (dataset := self._manager.hook.open_dataset(path=path.resolve(), layout=layout)) is None:
            raise InputError(
                f"{path} is not a folder, nor a .csv, .xlsx, .npz or .zip file. Unpack it, or save it as CSV."
            )
        dataset.private = True
        return dataset

    def add(self, value: Any, origin: str, module: ModuleType | None) -> None:
        if not isinstance(value, Method) and not (isinstance(value, type) and issubclass(value, Component)):
            raise InputError(f"{value!r} is neither a Method nor a plugin class such as a Loss or an Index.")
        if not value.name or set(value.name) & set(",:") or value.name != value.name.strip():
            raise InputError(f"The name '{value.name}' cannot be typed in a list: leave out commas and colons.")
        entries = self._entries[value.kind].setdefault(value.name, [])
        if all(entry.value is not value for entry in entries):
            entries.append(Registered(value, origin, module))
        if isinstance(value, Method):
            for part in filter(None, (value.encoder, value.loss)):
                self.add(part, origin, module)

    def _guarded(self, what: str, load: Callable[[], None]) -> None:
        try:
            load()
        except (Exception, SystemExit) as error:
            self.broken[what] = explain(error)
            log(f"The plugin {what} failed to load, and is left out: {self.broken[what]}")

    def _add_entry_point(self, point: EntryPoint, origin: str) -> None:
        """A package with no hook of its own stands for its modules."""
        module = point.load()
        if not hasattr(module, "__path__") or hasattr(module, "register") or hasattr(module, "open_dataset"):
            self._add_module(module, origin)
            return
        for found in pkgutil.iter_modules(module.__path__):
            if not found.name.startswith("_"):
                name = f"{module.__name__}.{found.name}"
                self._guarded(f"{name} ({origin})", partial(self._add_imported, name, origin))

    def _add_imported(self, name: str, origin: str) -> None:
        self._add_module(import_module(name), origin)

    def _add_file(self, file: Path) -> None:
        self._add_module(load_file(file, FILE_MODULE + digest(str(file))), str(file))

    def _add_module(self, module: ModuleType, origin: str) -> None:
        if self._manager.is_registered(module):
            return
        self._manager.register(module)
        if not self._manager.get_hookcallers(module):
            raise InputError("it has no hook. Add `@cbirbench.hookimpl` to a `register()` that returns its methods.")
        for implementation in self._manager.hook.register.get_hookimpls():
            if implementation.plugin is module:
                values: Any = implementation.function()
                for value in list(values) if isinstance(values, Iterable) else [values]:
                    self.add(value, origin, module)
