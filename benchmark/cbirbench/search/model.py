"""A trained method, taken from a record and kept in a folder with all that it needs but its code."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from safetensors import safe_open
from safetensors.numpy import load

from cbirbench.api.codes import RealCodes
from cbirbench.api.dataset import Picture
from cbirbench.api.encoder import Role
from cbirbench.api.errors import InputError
from cbirbench.api.images import Images, Rows, View
from cbirbench.api.task import Task
from cbirbench.io.checksums import CHECKSUMS, is_intact
from cbirbench.io.console import log
from cbirbench.registry.backbones import Blueprint, find_backbone
from cbirbench.registry.index_codes import encode_for
from cbirbench.registry.plugins import Plugin, Registry
from cbirbench.registry.recipes import resolve
from cbirbench.reports.thumbnails import jpeg_thumbnail
from cbirbench.results.damage import DamagedResult, reading
from cbirbench.results.migrations import refuse_if_newer
from cbirbench.results.record import FORMAT, Inputs, Record
from cbirbench.results.store import Store, state_bytes
from cbirbench.search.contents import CONTENTS, FACTS
from cbirbench.search.in_memory_images import InMemoryImages
from cbirbench.search.shards import Encoded
from cbirbench.training.context import RunContext
from cbirbench.training.devices import choose
from cbirbench.training.extraction import Extractor, usable_precision
from cbirbench.training.stopwatch import Stopwatch
from cbirbench.training.weights import Weights, weights_of

STATE, BACKBONE = "state.safetensors", "backbone.safetensors"


@dataclass(frozen=True)
class ModelFacts:
    """What model.json says of the run that an index was made from."""

    format: int
    run: str  # its key
    label: str
    channels: int
    inputs: Inputs
    task: Task
    source: str | None = None  # the hash of the method's source, if it can be compared with today's
    backbone: Blueprint | None = None  # without it, the backbone is found by its name


def save_model(
    store: Store, weights_file: Path | None, plugins: Sequence[Plugin], record: Record, folder: Path
) -> None:
    protocol = record.inputs.protocol
    backbone = find_backbone(Registry(plugins, ["cbirbench.backbones"]), protocol.backbone)
    weights = Weights.of(backbone, protocol, record.task)
    if not weights.is_cached() and weights_of(backbone, weights_file).hash != weights.hash:
        raise InputError(f"This run used other weights for {protocol.backbone}. Give their file with --weights.")
    shutil.copyfile(weights.file, folder / BACKBONE)
    (folder / STATE).write_bytes(state_bytes(store.state(record.inputs.key)))
    inputs, description = record.inputs, record.description
    source = inputs.source if description.source_is_comparable else None
    blueprint = Blueprint(backbone.plugin.name, backbone.config)
    facts = ModelFacts(FORMAT, inputs.key, record.label, description.channels, inputs, record.task, source, blueprint)
    (folder / FACTS).write_text(json.dumps(asdict(facts)))


def read_facts(folder: Path) -> ModelFacts:
    with reading(folder / FACTS, _remedy(folder)):
        stored = json.loads((folder / FACTS).read_bytes())
        refuse_if_newer(stored, folder)
        return msgspec.convert(stored, ModelFacts)


def checked_facts(folder: Path) -> ModelFacts:
    """The model's description, once all its files have been found whole."""
    if not any((folder / name).is_file() for name in (FACTS, CONTENTS, STATE)):
        raise InputError(f"{folder} is not an index. Make one with: bench index FOLDER --from RUN --out {folder}")
    facts = read_facts(folder)
    for name in (STATE, BACKBONE):
        with reading(folder / name, _remedy(folder)):
            safe_open(folder / name, "numpy")
    names = (FACTS, STATE, BACKBONE)
    if (folder / CHECKSUMS).exists() and (damaged := [name for name in names if not is_intact(folder, [name])]):
        raise DamagedResult(
            folder / (CHECKSUMS if len(damaged) == len(names) else damaged[0]), "damaged", _remedy(folder)
        )
    return facts


def _remedy(folder: Path) -> str:
    return f"Run `bench index IMAGES --out {folder} --results DIR`, which makes it again from the run in DIR."


class Model:
    def __init__(self, folder: Path, plugins: Sequence[Plugin], device: str) -> None:
        facts = checked_facts(folder)
        inputs, task = facts.inputs, facts.task
        self.run, self.channels, self.protocol, self._inputs = facts.run, facts.channels, inputs.protocol, inputs
        self.label = f"{facts.label}, {task.bits} bits" if task.bits else facts.label
        registry = Registry(plugins)
        if inputs.method not in registry.names("method"):
            raise InputError(
                f"{folder} needs the method {inputs.method}. Install its plugin, or give --plugin FILE.py."
            )
        recipe = resolve(registry, inputs.method, inputs.parameters)
        backbone = find_backbone(registry, self.protocol.backbone, facts.backbone)
        self.weights = Weights.of(backbone, self.protocol, task, str(folder / BACKBONE))
        if facts.source not in (None, self.weights.with_source(recipe.source)):
            log(f"The source of {inputs.method}, or of its backbone, has changed since this model was trained.")
        self.device = torch.device(choose(device, "float32")[0])
        context = RunContext(
            task, self.protocol, inputs.repeat, self.weights, "float32", Stopwatch(self.device, "", False)
        )
        encoder, index = recipe.configure(task)
        self.encoder, self.index_class = encoder(), index if hasattr(index, "distances") else recipe.exact_index
        self.encoder.load(load((folder / STATE).read_bytes()), context)

    def images(self, pictures: Sequence[Picture]) -> Images:
        return InMemoryImages(pictures, self.protocol.image_size, self.channels, self._pretrained)

    def encode(self, pictures: Sequence[Picture], role: Role, with_pictures: bool) -> Encoded:
        images = self.images(pictures)
        codes = encode_for(self.index_class, self.encoder, images, role)
        ties_matter = role == "query" or not isinstance(codes, RealCodes)
        shown: dict[str, Any] = {}
        if with_pictures:
            inspection = self.encoder.inspect(images)
            masks = None if inspection.masks is None else inspection.masks.astype(np.uint8) * 255
            shown = {"image": images.pixels(), "mask": masks, "enhanced": inspection.enhanced}
        features = self.encoder.describe(images) if ties_matter else np.empty((len(images), 0))
        thumbnails = {
            kind: list(map(jpeg_thumbnail, np.asarray(rows))) for kind, rows in shown.items() if rows is not None
        }
        return Encoded(codes, features.astype(np.float32), thumbnails)

    @cached_property
    def _extractor(self) -> Extractor:
        """Features are computed as the run's were, if this is the same kind of device."""
        stated, here = self._inputs.feature_precision, self.device.type
        precision = usable_precision(stated, here) if here == self._inputs.device else "float32"
        if precision != stated:
            log(f"This model's run had {stated} features. Here they are float32, so a few bits of a code may differ.")
        return Extractor(self.weights.load(), self.protocol.image_size, self.device, precision)

    def _pretrained(self, pixels: Rows, view: View) -> np.ndarray:
        return np.concatenate(list(self._extractor.batches(pixels, view)))
