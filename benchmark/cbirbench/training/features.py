"""The feature cache: the pretrained backbone runs once a dataset, for every method, bit length and repeat."""

import json
from dataclasses import asdict
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from cbirbench.api.images import Rows, View
from cbirbench.data.cache import section_folder
from cbirbench.data.catalogue import Catalogue
from cbirbench.data.console import tell
from cbirbench.data.digests import digest
from cbirbench.data.files import made_once
from cbirbench.training.backbone import Backbone, TrainableTrunk
from cbirbench.training.devices import processor
from cbirbench.training.feeding import evaluated
from cbirbench.training.weights import Weights

_VERSION = 1


class FeatureRows(Rows):
    """Some rows of a cached view. `seconds` is what they took to compute."""

    def __init__(self, folder: Path, rows: np.ndarray, mean_only: bool) -> None:
        facts = json.loads((folder / "facts.json").read_bytes())
        self.file, self.rows, self.mean_only = folder / "features", rows, mean_only
        self.stored_shape = tuple(facts["shape"])
        self.seconds = facts["seconds"] * len(rows) / self.stored_shape[0]
        self.shape, self.dtype = (len(rows), *self.stored_shape[1 + mean_only :]), np.dtype(np.float32)

    def read(self, rows: np.ndarray) -> np.ndarray:
        stored = np.memmap(self.file, np.float32, "r", shape=self.stored_shape)
        return np.asarray((stored[:, 0] if self.mean_only else stored)[self.rows[rows]])


def cached_features(
    catalogue: Catalogue, weights: Weights, view: View, rows: np.ndarray, device: torch.device
) -> FeatureRows:
    stored = View("mean-std") if view.pooling == "mean" else view  # one pass serves both

    def compute(folder: Path) -> None:
        tell(f"Running {weights.backbone} over {len(catalogue):,} images, once")
        trunk = TrainableTrunk(Backbone(weights.backbone, weights.file), stored)
        pixels = catalogue.images.pixels(catalogue.image_size, np.arange(len(catalogue)))
        shape = next(evaluated(trunk, pixels, device)).shape[1:]  # also a warm-up, off the clock
        folder.mkdir()
        start = perf_counter()
        with (folder / "features").open("wb") as file:
            for batch in evaluated(trunk, pixels, device):
                file.write(batch.cpu().numpy().tobytes())
        facts = {"shape": [len(catalogue), *shape], "seconds": perf_counter() - start}
        (folder / "facts.json").write_text(json.dumps(facts))

    # The hardware is in the key because the time is charged to runs that name their own.
    chip = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device.type} {processor()}"
    key = [_VERSION, catalogue.pixel_digest, catalogue.image_size, asdict(weights), asdict(stored), chip]
    return FeatureRows(made_once(section_folder("features") / digest(key), compute), rows, stored != view)
