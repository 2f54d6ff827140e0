"""The options of a run, as typed or passed, in one checked form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from cbirbench.api.errors import InputError, unknown
from cbirbench.api.method import Method
from cbirbench.api.options import DEFAULT_CUTOFFS, RANGES, flag, listed, whole_number, whole_numbers
from cbirbench.api.task import AUGMENTATIONS, PROTOCOLS
from cbirbench.registry.plugins import Plugin
from cbirbench.training.weights import DEFAULT_BACKBONE

_CHOICES = {"protocol": PROTOCOLS, "augment": AUGMENTATIONS, "score_on": ("test", "validation")}


@dataclass
class Experiment:
    """Each field is the `bench run` option of the same name. A list may be one comma-separated string."""

    methods: Sequence[str | Method]
    bits: Sequence[int] = (64,)
    dataset: str | Path | None = None
    data_dir: Path | None = None
    split: str | None = None
    group_from: str | None = None
    repeats: int | None = None
    score_on: str = "test"
    protocol: str = "finetune"
    backbone: str = DEFAULT_BACKBONE
    weights: Path | None = None
    image_size: int | None = None
    augment: str | None = None
    epochs: int | None = None
    batch_size: int = 64
    set: Mapping[str, Any] = field(default_factory=dict)
    plugin: Sequence[Plugin] = ()
    cutoffs: Sequence[int] = DEFAULT_CUTOFFS
    rank_by: str = "map"
    device: str = "auto"
    precision: str = "auto"
    jobs: int | None = None
    threads: int | None = None
    out: Path = Path("results")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Experiment":
        """An option that is None keeps its default."""
        names = [option.name for option in fields(cls)]
        for name in options:
            if name not in names:
                raise unknown("option", name, names)
        return cls(**{"methods": ()} | {name: value for name, value in options.items() if value is not None})

    def __post_init__(self) -> None:
        self.methods = listed(self.methods)
        if not self.methods:
            raise InputError("Name at least one method with --methods. `bench list` shows them.")
        self.plugin = self.plugin if isinstance(self.plugin, list | tuple) else [self.plugin]  # type: ignore[list-item]
        self.set = _settings(self.set)
        self.bits, self.cutoffs = whole_numbers("bits", self.bits), whole_numbers("cutoffs", self.cutoffs)
        for name, value in vars(self).items():
            if value is None or name in ("bits", "cutoffs"):
                continue
            if name in RANGES:
                setattr(self, name, whole_number(name, value))
            elif name in _CHOICES and value not in _CHOICES[name]:
                raise unknown(f"value of {flag(name)}", str(value), _CHOICES[name])
            elif name in ("data_dir", "weights", "out"):
                setattr(self, name, Path(value).expanduser())
        if self.protocol == "frozen" and self.augment not in (None, "none"):
            raise InputError("The frozen protocol has no augmentation. Leave --augment out, or use finetune.")


def _settings(given: Any) -> dict[str, Any]:
    """From `METHOD.PARAM=VALUE` strings, or a mapping that is flat or has one table a method."""
    usage = "--set takes METHOD.PARAM=VALUE, but got '{}'. `bench list` shows the parameters."
    if not isinstance(given, Mapping):
        texts = [given] if isinstance(given, str) else list(given)
        if bad := [text for text in texts if "=" not in text]:
            raise InputError(usage.format(bad[0]))
        given = dict(text.split("=", 1) for text in texts)
    settings = {}
    for key, value in given.items():
        if isinstance(value, Mapping):
            settings |= {f"{key}.{name}": inner for name, inner in value.items()}
        elif "." in key:
            settings[key.strip()] = value
        else:
            raise InputError(usage.format(f"{key}={value}"))
    return settings
