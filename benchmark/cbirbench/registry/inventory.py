"""What is installed, as `bench list` shows it."""

import inspect
from collections.abc import Callable
from typing import Any

from cbirbench.api.component import Param
from cbirbench.api.config import OPTIONS
from cbirbench.api.errors import InputError
from cbirbench.io.console import log
from cbirbench.registry.parameters import type_of
from cbirbench.registry.plugins import Registered, Registry
from cbirbench.registry.recipes import resolve
from cbirbench.registry.suites import find_suite

SECTIONS = {
    "encoders": "encoder",
    "losses": "loss",
    "attention": "attention",
    "hash_layers": "hash_layer",
    "augmentations": "augmentation",
    "indexes": "index",
    "backbones": "backbone",
    "datasets": "dataset",
}


def inventory(registry: Registry) -> dict[str, list[dict[str, Any]]]:
    broken = dict(registry.broken)
    found = {"methods": _usable(registry, "method", _method, broken)}
    for section, kind in SECTIONS.items():
        found[section] = [_component(entry) for entry in registry.entries(kind)]
    found["suites"] = _usable(registry, "suite", _suite, broken)
    return found | {"broken": [{"plugin": plugin, "error": error} for plugin, error in broken.items()]}


def _usable(
    registry: Registry, kind: str, describe: Callable[[Registry, Registered], dict[str, Any]], broken: dict[str, str]
) -> list[dict[str, Any]]:
    """Those that cannot be described are added to `broken`."""
    found = []
    for entry in registry.entries(kind):
        try:
            found.append(describe(registry, entry))
        except InputError as error:
            broken[f"{entry.value.name} ({entry.origin})"] = str(error)
            log(f"The {kind} {entry.value.name} ({entry.origin}) cannot be used: {error}")
    return found


def _method(registry: Registry, entry: Registered) -> dict[str, Any]:
    method = entry.value
    recipe = resolve(registry, method.name)
    return {
        "name": method.name,
        "summary": method.summary,
        "origin": entry.origin,
        "citation": method.citation,
        "departures": list(method.departures),
        "encoder": method.encoder.name,
        "parameters": {
            name: _parameter(param, recipe.settings.get(name, param.default)) for name, param in recipe.declared.items()
        },
    }


def _component(entry: Registered) -> dict[str, Any]:
    cls = entry.value
    described = {"name": cls.name, "summary": inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]}
    if cls.kind == "dataset":
        described |= {key: getattr(cls, key) for key in ("citation", "licence", "image_size", "augment", "epochs")}
        described |= {"variant_of": cls.variant_of} if cls.variant_of else {}
    elif cls.kind == "backbone":
        described |= {key: getattr(cls, key) for key in ("family", "readout", "image_size")}
    elif cls.kind != "suite":
        described["parameters"] = {name: _parameter(param, param.default) for name, param in cls.declared().items()}
    return described | {"origin": entry.origin}


def _suite(registry: Registry, entry: Registered) -> dict[str, Any]:
    suite = find_suite(entry.value.name, registry)
    tasks = [
        {"kind": task.kind, "dataset": task.dataset.name, "split": task.split, "test_site": task.test_site}
        | {name: value for name, value in task.dataset.options.items() if value != OPTIONS[name].default}
        for task in suite.tasks
    ]
    return _component(entry) | {"version": suite.version, "repeats": suite.repeats, "tasks": tasks}


def _parameter(param: Param, default: Any) -> dict[str, Any]:
    """A default that depends on the task is given as None."""
    default = None if callable(default) else default
    return {"default": default, "type": type_of(param).__name__, "help": param.help, "tune": param.tune}
