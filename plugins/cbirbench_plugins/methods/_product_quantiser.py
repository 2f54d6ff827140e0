"""What PQ and OPQ share: one byte for each block of the coordinates."""

from abc import abstractmethod

import numpy as np

from cbirbench import Context, ProductCodes, Rows, Task
from cbirbench_plugins.methods import _faiss_jobs
from cbirbench_plugins.methods._faiss import in_faiss, lacks_faiss
from cbirbench_plugins.methods._unit_vectors import UnitQuantiser, UnitVectors

_CODEWORDS, _FEW_CODEWORDS = 256, 16
_MOST_TRAINED_ON = 256 * _CODEWORDS  # as in faiss


def codebooks_and_bits(task: Task) -> tuple[int, int]:
    """How many codebooks there are, and the bits of each. Too few images for 256 codewords get two of 16 a byte."""
    bits = 8 if task.train_size >= _CODEWORDS else 4
    return task.bits // bits, bits


def training_vectors(features: Rows, arrays: dict[str, np.ndarray]) -> np.ndarray:
    return UnitVectors(features, arrays)[:_MOST_TRAINED_ON]  # they come shuffled, so this is a random sample


def _paired(codebooks: np.ndarray) -> np.ndarray:
    """Each two codebooks of 16 as one of 256, which holds every pair of their codewords."""
    second, first = np.divmod(np.arange(_CODEWORDS), _FEW_CODEWORDS)
    return np.concatenate([codebooks[0::2, first], codebooks[1::2, second]], axis=2)


class ProductQuantiser(UnitQuantiser):
    gives = ("real", "product")

    @classmethod
    def declines(cls, task: Task) -> str | None:
        if task.bits % 8:
            return "its codes are whole bytes, so bits must be a multiple of 8"
        if task.train_size < _FEW_CODEWORDS:
            return f"it needs at least {_FEW_CODEWORDS} training images, one for each codeword"
        if (books := codebooks_and_bits(task)[0]) > task.feature_dim:
            return f"{task.feature_dim} features cannot be divided among {books} codebooks"
        return lacks_faiss()

    @classmethod
    def remarks(cls, task: Task) -> list[str]:
        few = f"with under {_CODEWORDS} training images, its codebooks have {_FEW_CODEWORDS} codewords"
        return super().remarks(task) + ([few] if task.train_size < _CODEWORDS else [])

    @abstractmethod
    def transform(self, features: Rows, context: Context) -> dict[str, np.ndarray]:
        """The arrays that turn features into vectors whose width the number of codebooks divides."""

    def learn(self, features: Rows, labels: np.ndarray, context: Context) -> dict[str, np.ndarray]:
        arrays, (books, bits) = self.transform(features, context), codebooks_and_bits(context.task)
        codebooks = in_faiss(_faiss_jobs.codebooks, training_vectors(features, arrays), books, bits, context.seed)
        return arrays | {"codebooks": codebooks if bits == 8 else _paired(codebooks)}

    def quantise(self, vectors: np.ndarray) -> ProductCodes:
        codebooks = self.arrays["codebooks"]
        blocks = zip(np.split(vectors, len(codebooks), axis=1), codebooks.astype(np.float64), strict=True)
        nearest = [(np.square(words).sum(1) - 2 * block @ words.T).argmin(1) for block, words in blocks]
        return ProductCodes(np.column_stack(nearest).astype(np.uint8), codebooks)
