"""The feature cache: the pretrained backbone runs once a dataset, for every method, bit length and repeat."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

from cbirbench.api.images import Rows, View
from cbirbench.data.cache import section_folder
from cbirbench.data.catalogue import Catalogue
from cbirbench.data.console import tell
from cbirbench.data.digests import digest
from cbirbench.data.files import made_once
from cbirbench.scoring.threads import cores
from cbirbench.training.backbone import Backbone, TrainableTrunk
from cbirbench.training.devices import torch_threads
from cbirbench.training.feeding import evaluated
from cbirbench.training.stopwatch import Stopwatch
from cbirbench.training.weights import Weights

_VERSION = 2
_SAMPLE = 256


class FeatureRows(Rows):
    """Some rows of a cached view."""

    def __init__(self, folder: Path, rows: np.ndarray, mean_only: bool) -> None:
        self.file, self.rows, self.mean_only = folder / "features", rows, mean_only
        self.stored_shape = tuple(json.loads((folder / "shape.json").read_bytes()))
        self.shape, self.dtype = (len(rows), *self.stored_shape[1 + mean_only :]), np.dtype(np.float32)

    def read(self, rows: np.ndarray) -> np.ndarray:
        stored = np.memmap(self.file, np.float32, "r", shape=self.stored_shape)
        return np.asarray((stored[:, 0] if self.mean_only else stored)[self.rows[rows]])


def cached_features(
    catalogue: Catalogue, weights: Weights, view: View, rows: np.ndarray, clock: Stopwatch
) -> tuple[FeatureRows, float]:
    """The rows, and the time that they first took. For other hardware or threads, a sample is timed again."""
    stored = View("mean-std") if view.pooling == "mean" else view  # one pass serves both
    pace_name = f"pace-{digest([clock.hardware, clock.shared])}"

    def timed(count: int, keep: Callable[[memoryview], object], pace: Path) -> tuple[int, ...]:
        trunk = TrainableTrunk(Backbone(weights.backbone, weights.file), stored)
        pixels = catalogue.images.pixels(catalogue.image_size, np.arange(count))
        shape = next(evaluated(trunk, pixels, clock.device)).shape[1:]  # also a warm-up
        start = perf_counter()
        for batch in evaluated(trunk, pixels, clock.device):
            keep(batch.cpu().contiguous().numpy().data)
        pace.write_text(str((perf_counter() - start) / count))
        return count, *shape

    def compute(folder: Path) -> None:
        tell(f"Running {weights.backbone} over {len(catalogue):,} images, once")
        folder.mkdir()
        # Other workers soon wait for these features, so take their cores. That pace is no worker's own.
        with (folder / "features").open("wb") as file, torch_threads(cores() if clock.shared else None):
            shape = timed(len(catalogue), file.write, folder / ("pace-with-all-cores" if clock.shared else pace_name))
        (folder / "shape.json").write_text(json.dumps(shape))

    key = [_VERSION, catalogue.pixel_digest, catalogue.image_size, asdict(weights), asdict(stored), clock.device.type]
    folder = made_once(section_folder("features") / digest(key), compute)
    pace = made_once(folder / pace_name, partial(timed, min(_SAMPLE, len(catalogue)), len))
    return FeatureRows(folder, rows, stored != view), float(pace.read_text()) * len(rows)
