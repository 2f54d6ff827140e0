"""The feature cache: the pretrained backbone runs once a dataset, for every method, bit length and repeat."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from torch import Tensor

from cbirbench.api.images import Rows, View
from cbirbench.data.cache import section_folder
from cbirbench.data.catalogue import Catalogue
from cbirbench.data.console import tell
from cbirbench.data.digests import digest
from cbirbench.data.files import made_once
from cbirbench.scoring.threads import cores
from cbirbench.training.backbone import Pooling, TrainableTrunk
from cbirbench.training.cpu import reusing_memory
from cbirbench.training.devices import torch_threads
from cbirbench.training.feeding import evaluated
from cbirbench.training.stopwatch import Stopwatch
from cbirbench.training.weights import Weights

_VERSION = 2
_SAMPLE, _SAMPLE_SECONDS = 256, 5.0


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

    def folder_of(view: View) -> Path:
        key = [_VERSION, catalogue.pixel_digest, catalogue.image_size, asdict(weights), asdict(view), clock.device.type]
        return section_folder("features") / digest(key)

    def warmed_up(count: int) -> Iterator[Tensor]:
        trunk = TrainableTrunk(weights.load(), stored)
        pixels = catalogue.images.pixels(catalogue.image_size, np.arange(count))
        next(evaluated(trunk, pixels, clock.device))
        return evaluated(trunk, pixels, clock.device)

    def time_sample(pace: Path) -> None:
        _record_pace(_sample, warmed_up(min(_SAMPLE, len(catalogue))), pace)

    def compute(folder: Path) -> None:
        folder.mkdir()
        if (maps := folder_of(View("map"))).exists():
            _write(
                evaluated(Pooling(stored), FeatureRows(maps, np.arange(len(catalogue)), False), clock.device), folder
            )
            return
        tell(f"Running {weights.backbone} over {len(catalogue):,} images, once")
        # Other workers soon wait for these features, so take their cores. That pace is no worker's own.
        with torch_threads(cores() if clock.shared else None):
            pace = folder / ("pace-with-all-cores" if clock.shared else pace_name)
            _record_pace(partial(_write, folder=folder), warmed_up(len(catalogue)), pace)

    folder = made_once(folder_of(stored), compute)
    pace = made_once(folder / pace_name, time_sample)
    return FeatureRows(folder, rows, stored != view), float(pace.read_text()) * len(rows)


def _record_pace(consume: Callable[[Iterable[Tensor]], int], batches: Iterable[Tensor], file: Path) -> None:
    """Store the seconds that `consume` takes for each image that it counts."""
    start = perf_counter()
    with reusing_memory():
        count = consume(batches)
    file.write_text(str((perf_counter() - start) / count))


def _sample(batches: Iterable[Tensor]) -> int:
    count, end = 0, perf_counter() + _SAMPLE_SECONDS
    for batch in batches:
        count += len(batch.cpu())
        if perf_counter() > end:
            break
    return count


def _write(batches: Iterable[Tensor], folder: Path) -> int:
    count = 0
    with (folder / "features").open("wb") as file:
        for batch in batches:
            count += len(batch)
            file.write(batch.cpu().contiguous().numpy().data)
    (folder / "shape.json").write_text(json.dumps([count, *batch.shape[1:]]))
    return count
