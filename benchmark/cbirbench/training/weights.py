"""Finding a backbone's weights, and keeping them in the cache under their hash."""

import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import Tensor

from cbirbench.api.backbone import Backbone
from cbirbench.api.config import Protocol
from cbirbench.api.errors import InputError
from cbirbench.api.task import Task
from cbirbench.io.cache import section_folder
from cbirbench.io.checksums import ReadOnlyCache, cached_folder, is_intact
from cbirbench.io.console import listed_briefly, log
from cbirbench.io.digests import digest, file_digest
from cbirbench.training.backbone import BackboneNetwork
from cbirbench.training.building import built, load_into
from cbirbench.training.probing import probe
from cbirbench.training.state_files import is_safetensors, read_state, state_digest, write_state

_NAMED = 6  # tensors in a message


def without_folder(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != "folder"}


@dataclass(frozen=True)
class Architecture:
    """A backbone without its weights."""

    name: str  # in full
    plugin: type[Backbone]
    config: dict[str, Any]
    code: str  # the hash of the plugin's source

    @property
    def source(self) -> str:
        return digest([self.code, without_folder(self.config)])

    @property
    def is_own(self) -> bool:
        """Whether it comes from the user's folder or module."""
        return "folder" in self.config or self.plugin.wraps is not None


@dataclass(frozen=True)
class Weights:
    """A pretrained backbone, and how its features are read."""

    architecture: Architecture
    hash: str
    channels: int = 0  # the width of the readout
    elsewhere: str = ""  # a copy outside the cache
    depths: int = 1
    average: str = "none"
    readout: str = "mean"
    has_map: bool = True  # whether the readout comes with a map of its width
    image_size: int | None = None  # if the model needs its own
    rate: float | None = None  # at which to fine-tune it, unless the head's rate suits it
    has_model: ClassVar[bool] = True  # if not, it reads no images, and no option of a backbone applies to it
    local: ClassVar[tuple[str, ...]] = ()  # the options that always give it from the user's own files

    @classmethod
    def of(cls, architecture: Architecture, protocol: Protocol, task: Task, elsewhere: str = "") -> "Weights":
        reading = protocol.depths, protocol.average, protocol.readout
        return cls(architecture, protocol.weights, task.feature_dim, elsewhere, *reading)

    @property
    def backbone(self) -> str:
        return self.architecture.name

    @property
    def key(self) -> str:
        """A hash of all that decides an image's features."""
        return digest([self.backbone, self.architecture.source, self.hash, self.depths, self.average, self.readout])

    def with_source(self, method_source: str) -> str:
        """One hash of a method's source and the backbone's."""
        return digest([method_source, self.architecture.source])

    @property
    def file(self) -> Path:
        return Path(self.elsewhere) if self.elsewhere else section_folder("weights") / self.hash / "model.safetensors"

    def is_cached(self) -> bool:
        """Whether the cache has an intact copy."""
        return is_intact(self.file.parent)

    def keep(self, write: Callable[[Path], object]) -> None:
        """Have `write` put a copy in the cache, unless an intact one is there."""
        cached_folder(self.file.parent, lambda folder: write(folder / self.file.name))

    def load(self, strict: bool = False) -> BackboneNetwork:
        """Weights are loaded strictly when they are first met, and may have tensors left over only in an old index."""
        plugin = self.architecture.plugin(self.architecture.config)
        model = built(plugin)
        origin = self.elsewhere or "The pretrained checkpoint"
        if (unused := load_into(plugin, model, read_state(self.file), origin, self.backbone)) and strict:
            raise InputError(
                f"{origin} holds tensors that {self.backbone} has no place for: {listed_briefly(unused, _NAMED)}. "
                "Only a classifier head may be left over. Name the model that they belong to with --backbone, or "
                "remove them if the features do not depend on them."
            )
        return BackboneNetwork(plugin, model, self.readout, self.depths, self.average)


@dataclass(frozen=True)
class NoModel(Weights):
    """Stands in for the backbone of vectors or codes that were made elsewhere."""

    has_model: ClassVar[bool] = False

    @classmethod
    def named(cls, name: str = "", hashed: str = "", width: int = 0) -> Self:
        return cls(Architecture(name, Backbone, {}, ""), hashed, width, has_map=False)  # type: ignore[type-abstract]


def weights_of(
    architecture: Architecture, file: Path | None, depths: int = 1, average: str = "none", readout: str | None = None
) -> Weights:
    """From `file`, or else from the plugin. Once they are cached, the model's library is not even imported."""
    if file is not None and not file.is_file():
        raise InputError(f"--weights {file} is not a file. Give a .safetensors, .pth, .bin or .pt file.")
    source = cache(lambda: file or _pretrained(architecture))
    name, plugin = architecture.name, architecture.plugin
    if file is None and plugin.cacheable and not architecture.is_own:
        key = ["name and hash", name, None if plugin.family else architecture.source]
        _, hashed = _remembered(key, lambda: [name, _digest(source())])
    else:
        hashed = _digest(source())
    weights = Weights(architecture, hashed, depths=depths)
    if file is None:
        weights.keep(lambda copy: _copy(source(), copy, weights))
    found = _remembered(  # the user's file is read where it is, so that a refused one leaves no copy
        ["properties", weights.key, readout],
        lambda: asdict(probe(replace(weights, elsewhere=str(file or "")).load(strict=True), name, readout)),
    )
    weights.keep(lambda copy: _copy(source(), copy, weights))
    return replace(weights, average=average, **found)


def _pretrained(architecture: Architecture) -> Path | Mapping[str, Tensor]:
    plugin = architecture.plugin(architecture.config)
    if plugin.cacheable:
        log(f"Fetching the weights of {architecture.name}")
    found = plugin.weights()
    if found is None:
        return built(plugin).state_dict()
    if isinstance(found, Mapping):
        return found
    if not Path(found).is_file():
        raise InputError(f"The weights of {architecture.name} should be in {found}, which is not a file.")
    return Path(found)


def _digest(source: Path | Mapping[str, Tensor]) -> str:
    return file_digest(source) if isinstance(source, Path) else state_digest(source)


def _copy(source: Path | Mapping[str, Tensor], copy: Path, weights: Weights) -> None:
    if isinstance(source, Path) and is_safetensors(source):
        source = shutil.copyfile(source, copy)
    else:
        write_state(read_state(source) if isinstance(source, Path) else source, copy)
    if _digest(source) != weights.hash:
        raise InputError(
            f"The weights of {weights.backbone} differ from those that it had before, so they are damaged or have been "
            "replaced. Download them again if they are damaged. To use them as they are, run: bench cache clear weights"
        )


def recalled(key: list[Any]) -> Any:
    """The value that `remember` was given for this key, or None."""
    folder = section_folder("weights") / digest(key)
    return json.loads((folder / "value.json").read_bytes()) if is_intact(folder) else None


def remember(key: list[Any], value: Any) -> None:
    with suppress(ReadOnlyCache):
        cached_folder(
            section_folder("weights") / digest(key), lambda new: (new / "value.json").write_text(json.dumps(value))
        )


def _remembered(key: list[Any], work_out: Callable[[], Any]) -> Any:
    if (value := recalled(key)) is None:
        remember(key, value := work_out())
    return value
