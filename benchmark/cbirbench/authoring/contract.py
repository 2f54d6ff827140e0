"""The contract suite: what `bench check` runs on a plugin, and the tests on every built-in."""

from functools import cache
from pathlib import Path
from typing import Any

from cbirbench.api.errors import InputError, unknown
from cbirbench.authoring.augmentation_checks import augmentation_checks
from cbirbench.authoring.backbone_checks import backbone_checks
from cbirbench.authoring.index_checks import index_checks
from cbirbench.authoring.method_checks import method_checks
from cbirbench.authoring.module_checks import attention_checks, hash_layer_checks, loss_checks
from cbirbench.authoring.verdicts import Checks, NotChecked, Verdict, require, verdicts
from cbirbench.data.prepared import PreparedDataset, list_items, prepare
from cbirbench.data.splits import make_split, split_names
from cbirbench.io.console import results_only
from cbirbench.registry.augmentations import Augmentations
from cbirbench.registry.backbones import is_in_a_family
from cbirbench.registry.plugins import Registry
from cbirbench.registry.suites import find_suite
from cbirbench.runner.variants import as_method

KINDS = (
    "loss",
    "attention",
    "hash_layer",
    "augmentation",
    "index",
    "dataset",
    "suite",
    "backbone",
    "encoder",
    "method",
)
_MODULE_CHECKS = {"loss": loss_checks, "attention": attention_checks, "hash_layer": hash_layer_checks}


def check(target: Any, data_dir: str | Path | None = None) -> list[Verdict]:
    """Check everything in a plugin file, everything of one name, or one class or `Method`.

    Each verdict has a `subject`, the `check` that was made, and a `problem`, which is None unless it failed.
    If the check could not be made, `not_checked` says why. A `warning` is something that may be a mistake.
    """
    with results_only():
        is_file = isinstance(target, Path) or (isinstance(target, str) and target.endswith(".py"))
        registry = Registry([target] if is_file or not isinstance(target, str) else [])
        origin = str(Path(target).resolve()) if is_file else None
        if origin in registry.broken:
            return [Verdict(str(target), "loads", registry.broken[origin])]
        entries = [entry for kind in KINDS for entry in registry.entries(kind)]
        chosen = [e.value for e in entries if e.origin == origin or target in (e.value, e.value.name)]
        if not chosen and is_file:
            raise InputError(f"{target} registers nothing to check.")
        if not chosen and is_in_a_family(registry, str(target)):
            return verdicts(f"backbone {target}", backbone_checks(registry, target))
        if not chosen:
            raise unknown("plugin", str(target), {entry.value.name for entry in entries})
        methods = [value for value in chosen if value.kind == "method"]
        losses = [method.loss for method in methods if method.loss and method.loss not in chosen]
        covered = [method.encoder for method in methods]
        folder = Path(data_dir) if data_dir else None
        return [v for value in [*losses, *chosen] if value not in covered for v in check_one(registry, value, folder)]


def check_one(registry: Registry, value: Any, data_dir: Path | None = None) -> list[Verdict]:
    return verdicts(f"{value.kind.replace('_', ' ')} {value.name}", _checks(registry, value, data_dir))


def _checks(registry: Registry, value: Any, data_dir: Path | None) -> Checks:
    yield "has a name of its own", lambda: registry.entry(value.kind, value.name)
    if value.kind == "method":
        yield from method_checks(registry, value.name)
    elif value.kind == "encoder":
        using = [entry.value for entry in registry.entries("method") if entry.value.encoder is value]
        method = using[0] if using else as_method(value)
        registry.add(method, "the check", None)
        yield from method_checks(registry, method.name)
    elif value.kind == "augmentation":
        yield "has parameters that can be set", lambda: Augmentations.named_in(registry, value.name)
        yield from augmentation_checks(value)
    elif value.kind == "index":
        yield from index_checks(registry, value)
    elif value.kind == "backbone" and value.family:
        yield "gives a model", _needs_a_name
    elif value.kind == "backbone":
        yield from backbone_checks(registry, value)
    elif value.kind == "dataset":
        yield from _dataset_checks(value, data_dir)
        yield "names a known augmentation", lambda: Augmentations.named_in(registry, value.augment)
    elif value.kind == "suite":
        yield "has a file that reads", lambda: find_suite(value.name, registry)
    else:
        yield from _MODULE_CHECKS[value.kind](value)


def _needs_a_name() -> None:
    raise NotChecked("it is a family of models. Install it, and give `bench check` one of its names")


def _dataset_checks(kind: Any, data_dir: Path | None) -> Checks:
    def load() -> PreparedDataset:
        return prepare(kind(), list_items(kind(), data_dir), None)

    first = cache(load)
    changes = "two listings gave different images, labels or groups. Seed any randomness, and keep ids stable"
    yield "lists images that can all be read", first
    yield "lists the same images every time", lambda: require(load().fingerprint == first().fingerprint, changes)
    yield "can be split", lambda: make_split(first(), split_names(first())[0], 0)
    unstated = "set `citation` and `licence`, so that its authors get their credit"
    yield "states its citation and licence", lambda: require(kind.citation and kind.licence, unstated)
