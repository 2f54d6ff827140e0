"""The feature cache: the pretrained backbone runs once an image, for every dataset, method, bit length and repeat."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from time import perf_counter

import numpy as np

from cbirbench.api.images import Rows, View
from cbirbench.data.prepared import PreparedDataset
from cbirbench.io.cache import section_folder
from cbirbench.io.checksums import ReadOnlyCache, cached_folder
from cbirbench.io.console import counted, log
from cbirbench.io.digests import digest
from cbirbench.io.segments import FloatRows, Write, completed, located, write_floats
from cbirbench.scoring.threads import cores
from cbirbench.training.cpu import reusing_memory
from cbirbench.training.devices import torch_threads
from cbirbench.training.extraction import Extractor, pooled, usable_precision
from cbirbench.training.loading import as_tensor
from cbirbench.training.stopwatch import Stopwatch
from cbirbench.training.weights import Weights

_VERSION = 4  # raise it with any change to how features are computed or stored
_SAMPLE, _SAMPLE_SECONDS = 256, 5.0
_MAPS_POOLED_AT_ONCE = 16
_FILE = "features"

# The seconds per image that this process measured, and that a read-only cache could not keep.
_unsaved_timings: dict[Path, float] = {}


def cached_features(
    data: PreparedDataset, weights: Weights, view: View, rows: np.ndarray, stopwatch: Stopwatch, precision: str
) -> tuple[Rows, float]:
    """The rows' features, and the seconds that computing them took.

    With other hardware or another number of threads, the time is measured again on a sample.
    """
    stored = View("mean-std") if view.pooling == "mean" else view  # one pass serves both
    job = _Job(data, weights, stored, stopwatch, usable_precision(precision, stopwatch.device.type))
    places = completed(job.folder(stored), job.keys, job.start)
    return FloatRows(places, _FILE, rows, first_only=stored != view), job.seconds_per_image() * len(rows)


class _Job:
    """One view of one dataset. The backbone is loaded only if something has to be computed or timed."""

    def __init__(
        self, data: PreparedDataset, weights: Weights, view: View, stopwatch: Stopwatch, precision: str
    ) -> None:
        self.data, self.weights, self.view, self.stopwatch, self.precision = data, weights, view, stopwatch, precision
        self.keys = np.array(data.images.facts().pixels, "S")
        self.sample = min(_SAMPLE, 2 ** int(np.log2(len(data))))  # a dataset is timed again only if it has doubled
        self.timed_images, self.timed_seconds = 0, 0.0

    def folder(self, view: View) -> Path:
        key = [_VERSION, self.data.image_size, self.weights.key, asdict(view), self.stopwatch.device.type]
        return section_folder("features") / digest([*key, self.precision])

    def start(self, missing: np.ndarray) -> Write:
        maps = located(self.folder(View("map")), self.keys)
        if not len(maps.missing):
            return lambda rows, segment: write_floats(self._from_maps(FloatRows(maps, _FILE, rows)), segment / _FILE)
        log(f"Running {self.weights.backbone} over {counted(len(missing), 'image')}, once")
        return lambda rows, segment: write_floats(self._computed(rows), segment / _FILE)

    def seconds_per_image(self) -> float:
        name = digest([self.stopwatch.hardware, self.stopwatch.shared, self.sample])
        return _cached_timing(self.folder(self.view) / f"timing-{name}", self._measure)

    def _from_maps(self, maps: Rows) -> Iterator[np.ndarray]:
        for start in range(0, len(maps), _MAPS_POOLED_AT_ONCE):
            yield pooled(as_tensor(maps[start : start + _MAPS_POOLED_AT_ONCE]).to(self.stopwatch.device), self.view)

    def _computed(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        # Other workers will wait for these features, so use all cores.
        with torch_threads(cores() if self.stopwatch.shared else None):
            yield from self._timed(rows)

    def _measure(self) -> float:
        # A worker has fewer cores than it computed the features with.
        if self.stopwatch.shared or self.timed_images < min(self.sample, len(np.unique(self.keys))):
            self.timed_images, self.timed_seconds = 0, 0.0
            for _ in self._timed(np.arange(self.sample)):
                if self.timed_seconds > _SAMPLE_SECONDS:
                    break
        return self.timed_seconds / self.timed_images

    def _timed(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        batches = self._extractor.batches(self.data.images.pixels(self.data.image_size, rows), self.view)
        start = perf_counter() - self.timed_seconds
        with reusing_memory(), closing(batches):
            for batch in batches:
                self.timed_images += len(batch)
                self.timed_seconds = perf_counter() - start
                yield batch

    @cached_property
    def _extractor(self) -> Extractor:
        size = self.data.image_size
        extractor = Extractor(self.weights.load(), size, self.stopwatch.device, self.precision)
        list(extractor.batches(self.data.images.pixels(size, np.arange(1)), self.view))  # warms it up, off the clock
        return extractor


def _cached_timing(folder: Path, measure: Callable[[], float]) -> float:
    with suppress(ReadOnlyCache):
        cached_folder(folder, lambda new: (new / "seconds").write_text(str(measure())))
        return float((folder / "seconds").read_text())
    if folder not in _unsaved_timings:
        _unsaved_timings[folder] = measure()
    return _unsaved_timings[folder]
