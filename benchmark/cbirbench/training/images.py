"""A dataset's rows as the `Images` that an encoder is given."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cbirbench.api.errors import RunError
from cbirbench.api.images import Images, Rows, TrainingImages, View
from cbirbench.data.prepared import PreparedDataset
from cbirbench.training.embeddings import Embeddings
from cbirbench.training.features import cached_features
from cbirbench.training.stopwatch import Stopwatch
from cbirbench.training.weights import Weights


class Subset(Images):
    """Holds functions in place of the dataset, so that an encoder finds no name, label or mask in its attributes."""

    def __init__(self, count: int, pixels: Callable[[int | None], Rows], features: Callable[[View], Rows]) -> None:
        self._count, self._pixels, self._features = count, pixels, features

    def __len__(self) -> int:
        return self._count

    def pixels(self, size: int | None = None) -> Rows:
        return self._pixels(size)

    def features(self, view: View = View()) -> Rows:  # noqa: B008
        return self._features(view)


class TrainingSubset(Subset, TrainingImages):
    def __init__(
        self, images: Images, labels: np.ndarray, has_mask: np.ndarray, masks: Callable[[int | None], Rows]
    ) -> None:
        super().__init__(len(images), images.pixels, images.features)
        self.labels, self.has_mask, self._masks = labels, has_mask, masks

    def masks(self, size: int | None = None) -> Rows:
        return self._masks(size)


def subset(
    data: PreparedDataset, rows: np.ndarray, weights: Weights, stopwatch: Stopwatch, precision: str = "float32"
) -> Images:
    """Decoding is not timed. Each kind of features is charged once, at the time that computing it first took."""
    if isinstance(weights, Embeddings):
        return Subset(len(rows), lambda _: weights.refuse(), partial(weights.features, rows))
    charged: set[View] = set()

    def pixels(size: int | None) -> Rows:
        with stopwatch.paused():
            return data.images.pixels(size or data.image_size, rows)

    def features(view: View) -> Rows:
        with stopwatch.paused():
            found, seconds = cached_features(data, weights, view, rows, stopwatch, precision)
        if view not in charged:
            charged.add(view)
            stopwatch.charge(seconds)
        return found

    return Subset(len(rows), pixels, features)


def training_subset(
    data: PreparedDataset, rows: np.ndarray, weights: Weights, stopwatch: Stopwatch, precision: str = "float32"
) -> TrainingImages:
    """Labels are numbered over the classes that these rows have."""

    def masks(size: int | None) -> Rows:
        if isinstance(weights, Embeddings):
            weights.refuse("masks")
        with stopwatch.paused():
            return data.images.masks(size or data.image_size, rows)

    present, labels = data.classes_in(rows), data.labels[rows]
    labels = labels[:, present] if data.multi_label else np.searchsorted(present, labels)
    has_mask = data.has_mask[rows] & (not isinstance(weights, Embeddings))
    return TrainingSubset(subset(data, rows, weights, stopwatch, precision), labels, has_mask, masks)


def without_labels(images: Images) -> TrainingImages:
    """The same images as one class, with no masks. An encoder that does read labels learns nothing from these."""

    def masks(size: int | None) -> Rows:
        raise RunError("this split gives no masks, since the images that are fitted on are also the queries")

    return TrainingSubset(images, np.zeros(len(images), np.int64), np.zeros(len(images), bool), masks)
