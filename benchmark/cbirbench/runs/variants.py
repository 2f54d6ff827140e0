"""From `--methods` and `--set` to recipes."""

from typing import Any

from cbirbench.api.errors import InputError
from cbirbench.api.method import Method
from cbirbench.registry.plugins import Registry
from cbirbench.registry.recipes import Recipe, resolve
from cbirbench.runs.experiment import Experiment


def recipes_for(experiment: Experiment, registry: Registry) -> list[Recipe]:
    """One for each distinct `METHOD[:PARAM=VALUE...]`. A variant's own values win over those of `--set`."""
    wanted: list[tuple[str, dict[str, Any]]] = []
    for method in experiment.methods:
        if isinstance(method, Method):
            wanted.append((method.name, {}))
        elif method == "all":
            wanted += [(name, {}) for name in registry.names("method")]
        else:
            wanted.append(_variant(method))
    shared: dict[str, dict[str, Any]] = {name: {} for name, _ in wanted}
    for key, value in experiment.set.items():
        name, _, parameter = key.rpartition(".")
        if name not in shared:
            registry.entry("method", name)
            raise InputError(f"--set {key} is for {name}, which is not among --methods. Add it there.")
        shared[name][parameter] = value
    recipes = [resolve(registry, name, shared[name] | changes) for name, changes in wanted]
    return list({recipe.label: recipe for recipe in recipes}.values())


def _variant(text: Any) -> tuple[str, dict[str, Any]]:
    if not isinstance(text, str):
        raise InputError(f"A method is a name or a cbirbench.Method, not {text!r}.")
    name, *changes = text.split(":")
    if not all("=" in change for change in changes):
        raise InputError(f"Write a variant as METHOD:PARAM=VALUE, with a colon before each change; got '{text}'.")
    return name, dict(change.split("=", 1) for change in changes)
