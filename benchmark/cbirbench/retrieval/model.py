"""A trained method, taken from a record and kept in a folder with all that it needs but its code."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load

from cbirbench.api.dataset import Picture
from cbirbench.api.errors import InputError
from cbirbench.api.images import Images, Rows, View
from cbirbench.api.task import Protocol, Task
from cbirbench.data.console import tell
from cbirbench.registry.plugins import Plugin, Registry
from cbirbench.registry.recipes import resolve
from cbirbench.results.record import FORMAT, Record
from cbirbench.results.store import Store, state_bytes
from cbirbench.retrieval.loose import LooseImages
from cbirbench.training.backbone import Backbone, TrainableTrunk
from cbirbench.training.context import RunContext
from cbirbench.training.devices import choose
from cbirbench.training.feeding import predict
from cbirbench.training.stopwatch import Stopwatch
from cbirbench.training.weights import Weights, find_weights

FACTS = "model.json"


def save_model(store: Store, record: Record, weights_file: Path | None, folder: Path) -> None:
    protocol = record.inputs.protocol
    weights = Weights.of(protocol, record.task)
    if not weights.file.exists() and find_weights(protocol.backbone, weights_file).hash != weights.hash:
        raise InputError(f"This run used other weights for {protocol.backbone}. Give their file with --weights.")
    shutil.copyfile(weights.file, folder / "backbone.safetensors")
    (folder / "state.safetensors").write_bytes(state_bytes(store.state(record.inputs.key)))
    facts = {"format": FORMAT, "run": record.inputs.key, "label": record.label, "channels": record.description.channels}
    (folder / FACTS).write_text(json.dumps(facts | {"inputs": asdict(record.inputs), "task": asdict(record.task)}))


class Model:
    def __init__(self, folder: Path, plugins: Sequence[Plugin], device: str) -> None:
        if not (folder / FACTS).is_file():
            raise InputError(f"{folder} is not an index. Make one with: bench index FOLDER --from RUN --out {folder}")
        facts = json.loads((folder / FACTS).read_bytes())
        if facts["format"] > FORMAT:
            raise InputError(f"{folder} was made by a newer cbirbench. Upgrade to read it.")
        inputs, task = facts["inputs"], Task(**facts["task"])
        self.run, self.channels, self.protocol = facts["run"], facts["channels"], Protocol(**inputs["protocol"])
        self.label = facts["label"] + f", {task.bits} bits" * bool(task.bits)
        registry = Registry(plugins)
        if inputs["method"] not in registry.names("method"):
            raise InputError(
                f"{folder} needs the method {inputs['method']}. Install its plugin, or give --plugin FILE.py."
            )
        recipe = resolve(registry, inputs["method"], inputs["parameters"])
        if recipe.source != inputs["source"]:
            tell(f"The source of {inputs['method']} has changed since this model was trained.")
        self.device = torch.device(choose(device, "float32")[0])
        self.weights = Weights.of(self.protocol, task, str(folder / "backbone.safetensors"))
        context = RunContext(
            task, self.protocol, inputs["repeat"], self.weights, "float32", Stopwatch(self.device, "", False)
        )
        encoder, index = recipe.configure(task)
        self.encoder, self.index_class = encoder(), index if hasattr(index, "distances") else recipe.exact_index
        self.encoder.load(load((folder / "state.safetensors").read_bytes()), context)

    def images(self, pictures: Sequence[Picture]) -> Images:
        return LooseImages(pictures, self.protocol.image_size, self.channels, self._pretrained)

    @cached_property
    def _backbone(self) -> Backbone:
        return self.weights.load()

    def _pretrained(self, pixels: Rows, view: View) -> np.ndarray:
        return predict(TrainableTrunk(self._backbone, view), pixels, self.device, None)
