"""A method with its components looked up and its parameters settled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cbirbench.api.component import Component, Param, Value
from cbirbench.api.encoder import Encoder
from cbirbench.api.errors import InputError, unknown
from cbirbench.api.index import Index
from cbirbench.api.method import Method
from cbirbench.api.task import Task
from cbirbench.io.code_identity import code_digest
from cbirbench.registry.augmentations import Augmentations, code_behind, own_augmentations
from cbirbench.registry.code_kinds import require_match
from cbirbench.registry.parameters import checked_value, shown
from cbirbench.registry.plugins import FILE_MODULE, Registry


@dataclass(frozen=True, eq=False)
class Recipe:
    """All components share one set of parameter names. The choice of a component is a parameter too."""

    method: Method
    components: Mapping[str, type[Component]]  # by the name of the parameter that chose each
    declared: Mapping[str, Param]
    settings: Mapping[str, Value]  # the method's own, then the user's
    changes: Mapping[str, Value]  # the user's that differ from the defaults
    source: str
    origin: str
    exact_index: Any  # the class that an approximate index is measured against
    fixed: frozenset[str]  # the parameters that the user set, which tuning leaves alone
    augmentations: Augmentations  # those that its components name, apart from the board's
    swept: str = ""

    @property
    def variant(self) -> str:
        return ":".join(f"{name}={shown(value)}" for name, value in sorted(self.changes.items()))

    @property
    def label(self) -> str:
        return ":".join(filter(None, (self.method.name, self.variant)))

    @property
    def needs_a_file(self) -> bool:
        """Whether any of it came from `--plugin`."""
        modules = [component.__module__ for component in self.components.values()]
        return self.origin.endswith(".py") or any(module.startswith(FILE_MODULE) for module in modules)

    def parameters(self, task: Task) -> dict[str, Value]:
        values: dict[str, Value] = {"index": self.settings["index"]}
        for component, its_task in self._components_and_tasks(task):
            values |= self._values(component, its_task)
        for name, param in self.declared.items():
            if param.optional and values[name] == param.default and not param.tune and name not in self.changes:
                del values[name]
        return dict(sorted(values.items()))

    def configure(self, task: Task) -> tuple[type[Encoder], type[Index]]:
        """The encoder's class and the index's, ready to be called."""
        values = self.parameters(task)
        return self._configured(self.method.encoder, values), self._configured(self.components["index"], values)

    @property
    def needs_labels(self) -> bool:
        """A subclass may read labels where its base does not, so only a class's own word counts."""
        losses = [component for component in self.components.values() if component.kind == "loss"]
        return any(vars(component).get("needs_labels", True) for component in losses or [self.method.encoder])

    def declines(self, task: Task) -> str | None:
        if self.needs_labels and not task.has_labels:
            return "it learns from labels, and this split has no training part. Give it --split held-out"
        reasons = (component.declines(its_task) for component, its_task in self._configured_components(task))
        return next(filter(None, reasons), None)

    def remarks(self, task: Task) -> list[str]:
        remarks = [self.method.remark]
        for component, its_task in self._configured_components(task):
            remarks += component.remarks(its_task)
        return list(filter(None, remarks))

    def _components_and_tasks(self, task: Task) -> list[tuple[type[Component], Task]]:
        """Each component, with the task that it is given. A loss is given its encoder's `loss_task`."""
        found: list[tuple[type[Component], Task]] = [(self.method.encoder, task), (self.components["index"], task)]
        for component, its_task in found:
            for name, param in component.declared().items():
                if param.part == "loss" and issubclass(component, Encoder):
                    encoder = component.configured(**self._values(component, its_task))
                    found.append((self.components[name], encoder.loss_task(its_task)))
                elif param.part:
                    found.append((self.components[name], its_task))
        return found

    def _values(self, component: type[Component], task: Task) -> dict[str, Any]:
        values = {name: self.settings.get(name, param.default) for name, param in self._own(component).items()}
        return {name: float(value(task)) if callable(value) else value for name, value in values.items()}

    def _configured(self, component: type[Component], values: Mapping[str, Value]) -> Any:
        return component.configured(
            **{
                name: self._configured(self.components[name], values) if param.part else values[name]
                for name, param in self._own(component).items()
                if name in values
            }
        )

    def _own(self, component: type[Component]) -> dict[str, Param]:
        """Its parameters, but for optional ones whose name another component has taken."""
        declared = component.declared().items()
        return {name: param for name, param in declared if not param.optional or self.declared[name].optional}

    def _configured_components(self, task: Task) -> list[tuple[type[Component], Task]]:
        values = self.parameters(task)
        return [(self._configured(cls, values), its_task) for cls, its_task in self._components_and_tasks(task)]


def resolve(
    registry: Registry, name: str, changes: Mapping[str, Any] | None = None, swept: Sequence[str] = ()
) -> Recipe:
    changes = changes or {}
    entry = registry.entry("method", name)
    method: Method = entry.value
    defaults: dict[str, Value] = {"index": method.index}
    if method.loss:
        defaults["loss"] = method.loss.name
    defaults.update(method.settings)
    wanted = defaults | dict(changes)
    components: dict[str, type[Component]] = {}
    declared: dict[str, Param] = {}
    owners: dict[str, str] = {}
    waiting = [("the method", {"index": Param(method.index, "which index to use", part="index")})]
    waiting.append((f"the {method.encoder.name} encoder", method.encoder.declared()))
    for owner, parameters in waiting:
        for key, param in parameters.items():
            if key in declared and param.optional:
                continue
            if key in declared and not declared[key].optional:
                raise InputError(f"In {name}, {owners[key]} and {owner} both have a parameter '{key}'. Rename one.")
            declared[key], owners[key] = param, owner
            if param.part:
                chosen = str(wanted.get(key, param.default)).strip()
                if not chosen:
                    raise InputError(f"{name} has no {key}. Give it one, as in Method(..., {key}=...).")
                own = method.loss if key == "loss" and method.loss and chosen == method.loss.name else None
                components[key] = own or registry.get(param.part, chosen)
                waiting.append((f"the {chosen} {param.part}", components[key].declared()))

    # If the user swapped a component, the method's settings for the old one are ignored.
    swapped = any(key in components for key in changes)
    for key in changes if swapped else wanted:
        if key not in declared:
            raise unknown(f"parameter of {name}", key, declared)
    settings = {key: checked_value(f"{name}.{key}", declared[key], wanted[key]) for key in wanted if key in declared}
    differing = {key: settings[key] for key in changes if settings[key] != defaults.get(key, declared[key].default)}
    differing |= {key: settings[key] for key in swept}
    bases = [
        base for cls in (method.encoder, *components.values()) for base in cls.__mro__ if issubclass(base, Component)
    ]
    named = own_augmentations([method.encoder, *components.values()])
    augmentations = Augmentations.named_in(registry, named)
    source = code_digest(*filter(None, [entry.module]), *dict.fromkeys(bases), *code_behind(registry, named))
    exact = exact_index_for(registry, components["index"])
    for index in (components["index"], exact):
        chosen_values = {key: settings[key] for key in index.declared() if key in settings}
        require_match(name, method.encoder, index.configured(**chosen_values))
    origin = Path(entry.origin).name
    fixed = frozenset(changes)
    return Recipe(
        method, components, declared, settings, differing, source, origin, exact, fixed, augmentations, ",".join(swept)
    )


def exact_index_for(registry: Registry, index: Any) -> type[Component]:
    exact = registry.get("index", index.approximates) if index.approximates else index
    if not hasattr(exact, "distances"):
        raise InputError(
            f"The {index.name} index must either derive from cbirbench.ExactIndex, or name the exact index that "
            'it stands in for, as in `approximates = "l2"`.'
        )
    return exact
