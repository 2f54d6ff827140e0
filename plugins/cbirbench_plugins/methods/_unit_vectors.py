"""The features as a quantiser is usually given them: normalised, centred, perhaps projected, and normalised again."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from cbirbench import Codes, Images, RealCodes, Role, Rows, Task
from cbirbench.nn import ArrayEncoder
from cbirbench_plugins.methods._axes import principal_axes

_BLOCK = 4096


def _unit(vectors: np.ndarray) -> np.ndarray:
    """A zero vector stays as it is."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


class UnitVectors(Rows):
    """They are computed as they are read, with whichever of these are among `arrays`.

    `mean` is subtracted, the columns of `axes` are projected on, and `padding` zeros are spread evenly among the rest.
    """

    def __init__(self, features: Rows, arrays: Mapping[str, np.ndarray]) -> None:
        self.features, self.mean, self.axes = features, arrays.get("mean", 0), arrays.get("axes")
        width, padding = (features if self.axes is None else self.axes).shape[1], int(np.sum(arrays.get("padding", 0)))
        self.columns = np.arange(width) * (width + padding) // width if padding else slice(None)
        self.shape, self.dtype = (len(features), width + padding), np.dtype(np.float32)

    def read(self, rows: np.ndarray) -> np.ndarray:
        vectors = np.zeros((len(rows), self.shape[1]), self.dtype)
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            centred = _unit(self.features[rows[block]].astype(np.float64)) - self.mean
            vectors[block, self.columns] = _unit(centred if self.axes is None else centred @ self.axes)
        return vectors


def centring(features: Rows) -> dict[str, np.ndarray]:
    return {"mean": UnitVectors(features, {}).mean_row()}


def projection(features: Rows, dimensions: int) -> dict[str, np.ndarray]:
    return centring(features) | {"axes": principal_axes(UnitVectors(features, {}), dimensions)}


class UnitEncoder(ArrayEncoder):
    """`learn` returns the arrays of `centring` or of `projection`, among its own."""

    reads_blocks = True

    @classmethod
    def declines(cls, task: Task) -> str | None:
        return "it needs at least 2 training images" if task.train_size < 2 else None

    def vectors(self, images: Images) -> Rows:
        return UnitVectors(images.features(), self.arrays)


class UnitQuantiser(UnitEncoder):
    """The database is quantised, and the queries stay real."""

    @classmethod
    def remarks(cls, task: Task) -> list[str]:
        return ["its queries are real vectors, ranked against quantised codes"]

    @abstractmethod
    def quantise(self, vectors: np.ndarray) -> Codes: ...

    def encode(self, images: Images, role: Role) -> Codes:
        if role == "query":
            return RealCodes.of(self.vectors(images))
        blocks = [self.quantise(block) for block in self.vectors(images).blocks()]
        return blocks[0].followed_by(blocks[1:])
