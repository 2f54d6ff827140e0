"""Finds the built-in augmentations for an editable install whose entry points do not list them yet."""

import pkgutil
from importlib import import_module

from cbirbench import Augmentation, hookimpl
from cbirbench_plugins import augmentations


@hookimpl
def register() -> list[type[Augmentation]]:
    names = [f"{augmentations.__name__}.{found.name}" for found in pkgutil.iter_modules(augmentations.__path__)]
    return [augmentation for name in names if "._" not in name for augmentation in import_module(name).register()]
