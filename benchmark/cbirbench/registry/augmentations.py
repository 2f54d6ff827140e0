"""From a value of `--augment`, such as `a,b:strength=2`, to the augmentations that it names."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cbirbench.api.augmentation import Augmentation
from cbirbench.api.component import Component, Value
from cbirbench.api.config import NO_AUGMENTATION
from cbirbench.api.errors import InputError, unknown
from cbirbench.api.options import listed
from cbirbench.io.code_identity import Code, code_digest
from cbirbench.io.own_modules import CORE
from cbirbench.registry.parameters import checked_value, shown
from cbirbench.registry.plugins import FILE_MODULE, Registered, Registry
from cbirbench.training.augmenting import Augmenter

KIND = Augmentation.kind


@dataclass(frozen=True)
class Augmentations:
    """Those that a run may use: the ones whose source is in its key, and the ones that never change."""

    classes: Mapping[str, type[Augmentation]]
    needs_a_file: bool

    @classmethod
    def named_in(cls, registry: Registry, value: str) -> "Augmentations":
        """Every name and parameter in the value is checked."""
        named = _entries(registry, value)
        found = cls(
            {entry.value.name: entry.value for entry in [*filter(_is_fixed, registry.entries(KIND)), *named]},
            any(entry.origin.endswith(".py") or entry.value.__module__.startswith(FILE_MODULE) for entry in named),
        )
        found.spelling(value)
        return found

    def __or__(self, other: "Augmentations") -> "Augmentations":
        return Augmentations({**self.classes, **other.classes}, self.needs_a_file or other.needs_a_file)

    def spelling(self, value: str) -> str:
        """One spelling for all the values that mean the same, so that they share a board."""
        variants = [
            ":".join([kind.name, *(f"{key}={shown(changes[key])}" for key in sorted(changes))])
            for kind, changes in map(self._variant, listed(value))
        ]
        return ",".join(variant for variant in variants if variant != NO_AUGMENTATION) or NO_AUGMENTATION

    def augmenter(self, value: str) -> Augmenter:
        chain = [kind.configured(**changes)() for kind, changes in map(self._variant, listed(value))]
        return Augmenter(self.spelling(value), chain)

    def _variant(self, text: str) -> tuple[type[Augmentation], dict[str, Value]]:
        """The class, and the parameters that differ from its defaults."""
        name, *settings = (piece.strip() for piece in text.split(":"))
        if name not in self.classes:
            raise InputError(
                f"{unknown(KIND, name, self.classes)} To use any other, name it on the encoder or the loss, as in "
                f'`augmentations = "{name}"`, so that its source is part of the run\'s key.'
            )
        declared, values = self.classes[name].declared(), {}
        if unfit := [key for key, param in declared.items() if param.part or callable(param.default)]:
            raise InputError(f"The parameter {name}.{unfit[0]} of an augmentation must have a plain default value.")
        for setting in settings:
            key, equals, given = (piece.strip() for piece in setting.partition("="))
            if not equals:
                raise InputError(f"An augmentation's variant is NAME:PARAM=VALUE, not '{text}'.")
            if key not in declared:
                raise unknown(f"parameter of {name}", key, declared)
            values[key] = checked_value(f"{name}.{key}", declared[key], given)
            if re.search(r"[/\\]", given):
                raise InputError(f"{name}.{key} cannot be a path, since it is published as part of a board's budget.")
        return self.classes[name], {key: value for key, value in values.items() if value != declared[key].default}


def own_augmentations(components: Iterable[type[Component]]) -> str:
    """Those that a method's components say they may give to `Context.train`."""
    return ",".join(listed([component.augmentations for component in components]))


def code_behind(registry: Registry, value: str) -> list[Code]:
    """The modules and classes whose edits could change what these augmentations do."""
    entries = [entry for entry in _entries(registry, value) if not _is_fixed(entry)]
    bases = [base for entry in entries for base in entry.value.__mro__ if issubclass(base, Component)]
    return [*(entry.module for entry in entries if entry.module), *bases]


def source_of(registry: Registry, value: str) -> str:
    code = code_behind(registry, value)
    return code_digest(*code) if code else ""


def _entries(registry: Registry, value: str) -> list[Registered]:
    return [registry.entry(KIND, variant.partition(":")[0].strip()) for variant in listed(value)]


def _is_fixed(entry: Registered) -> bool:
    """A built-in may leave its identity to the core's version, as those do that are older than this kind of plugin."""
    return entry.origin.split()[0] == CORE and vars(entry.value).get("in_core_version", False)
