"""A catalogue's rows as the `Images` that an encoder is given."""

from collections.abc import Callable

import numpy as np

from cbirbench.api.images import Images, Rows, TrainingImages, View
from cbirbench.data.catalogue import Catalogue
from cbirbench.training.features import cached_features
from cbirbench.training.stopwatch import Stopwatch
from cbirbench.training.weights import Weights


class LentImages(Images):
    """It keeps functions, not the catalogue, so that no attribute leads to a name, a label or a mask."""

    def __init__(self, count: int, pixels: Callable[[int | None], Rows], features: Callable[[View], Rows]) -> None:
        self._count, self._pixels, self._features = count, pixels, features

    def __len__(self) -> int:
        return self._count

    def pixels(self, size: int | None = None) -> Rows:
        return self._pixels(size)

    def features(self, view: View = View()) -> Rows:  # noqa: B008
        return self._features(view)


class LentTrainingImages(LentImages, TrainingImages):
    def __init__(
        self, images: Images, labels: np.ndarray, has_mask: np.ndarray, masks: Callable[[int | None], Rows]
    ) -> None:
        super().__init__(len(images), images.pixels, images.features)
        self.labels, self.has_mask, self._masks = labels, has_mask, masks

    def masks(self, size: int | None = None) -> Rows:
        return self._masks(size)


def lend(catalogue: Catalogue, rows: np.ndarray, weights: Weights, stopwatch: Stopwatch) -> Images:
    """Decoding stays off the clock, and each view is charged once, at what it first took."""
    charged: set[View] = set()

    def pixels(size: int | None) -> Rows:
        with stopwatch.paused():
            return catalogue.images.pixels(size or catalogue.image_size, rows)

    def features(view: View) -> Rows:
        with stopwatch.paused():
            found, seconds = cached_features(catalogue, weights, view, rows, stopwatch)
        if view not in charged:
            charged.add(view)
            stopwatch.charge(seconds)
        return found

    return LentImages(len(rows), pixels, features)


def lend_for_training(catalogue: Catalogue, rows: np.ndarray, weights: Weights, stopwatch: Stopwatch) -> TrainingImages:
    """Labels are numbered over the classes that these rows have."""

    def masks(size: int | None) -> Rows:
        with stopwatch.paused():
            return catalogue.images.masks(size or catalogue.image_size, rows)

    present, labels = catalogue.classes_in(rows), catalogue.labels[rows]
    labels = labels[:, present] if catalogue.multi_label else np.searchsorted(present, labels)
    return LentTrainingImages(lend(catalogue, rows, weights, stopwatch), labels, catalogue.has_mask[rows], masks)
