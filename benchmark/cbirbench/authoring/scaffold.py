"""Writing a working plugin to start from."""

import keyword
import re
from importlib.resources import files
from pathlib import Path
from string import Template

from cbirbench.api.errors import InputError, unknown
from cbirbench.registry.plugins import Registry

GROUPS = {
    "loss": "methods",
    "encoder": "methods",
    "index": "indexes",
    "dataset": "datasets",
    "backbone": "backbones",
    "augmentation": "augmentations",
}
_TRY = {
    "loss": "--methods {name} --protocol frozen",
    "encoder": "--methods {name} --protocol frozen",
    "index": "--methods {example}:index={name} --protocol frozen",
    "dataset": "--dataset {name} --methods {example} --protocol frozen",
    "backbone": "--backbone {name} --methods {example} --protocol frozen",
    "augmentation": "--augment {name} --methods {trained} --epochs 2",
}


def scaffold(kind: str, name: str, package: bool, folder: Path) -> tuple[Path, list[str]]:
    """Write the plugin under `folder`. Returns where it is, and the commands that try it."""
    if kind not in GROUPS:
        raise unknown("kind of plugin", kind, GROUPS)
    name = name.removesuffix(".py")
    module, title = name.lower().replace("-", "_"), "".join(w[:1].upper() + w[1:] for w in re.split("[-_]", name))
    if not re.fullmatch(r"[A-Za-z]([\w-]*[^\W_])?", name, re.ASCII) or keyword.iskeyword(module) or name == "all":
        raise InputError(f"'{name}' cannot name a plugin. Use letters, digits and hyphens, starting with a letter.")
    registry = Registry()
    if name in registry.names(kind) or (GROUPS[kind] == "methods" and name in registry.names("method")):
        raise InputError(f"There is already a plugin named '{name}'. Choose another name.")

    def filled(template: str) -> str:
        text = (files("cbirbench.authoring") / "templates" / f"{template}.txt").read_text(encoding="utf-8")
        return Template(text).substitute(name=name, module=module, title=title, group=GROUPS[kind])

    target = folder / (f"cbirbench-{name}" if package else f"{module}.py")
    if target.exists():
        raise InputError(f"{target} already exists, and is left as it is. Choose another name.")
    templates = {target: kind}
    if package:
        templates = {
            target / "pyproject.toml": "pyproject",
            target / f"cbirbench_{module}.py": kind,
            target / f"tests/test_{module}.py": "test",
        }
    for path, template in templates.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(filled(template), encoding="utf-8")
    example = next((e.value.name for e in registry.entries("method") if not e.value.encoder.stages), "METHOD")
    trained = next((e.value.name for e in registry.entries("method") if e.value.loss), "METHOD")
    run = "bench run " + _TRY[kind].format(name=name, example=example, trained=trained)
    if package:
        return target, [f"pip install -e ./{target.name}", f"bench check {name}", run]
    return target, [f"bench check {target.name}", f"{run} --plugin {target.name}"]
