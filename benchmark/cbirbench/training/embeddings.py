"""Embeddings as a backbone that has no model: its features are already there, and it cannot be trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NoReturn

import numpy as np

from cbirbench.api.errors import RunError
from cbirbench.api.images import Rows, View
from cbirbench.data.embeddings import CheckedMatrix, EmbeddingRows
from cbirbench.io.cache import section_folder
from cbirbench.training.weights import NoModel


@dataclass(frozen=True)
class Embeddings(NoModel):
    """Its hash is that of the values, and its file is their copy in the cache."""

    local: ClassVar[tuple[str, ...]] = ("embeddings",)

    @classmethod
    def cached(cls, matrix: CheckedMatrix, name: str) -> "Embeddings":
        embeddings = cls.named(name, matrix.hash, matrix.width)
        embeddings.keep(matrix.write)
        return embeddings

    @property
    def file(self) -> Path:
        return section_folder("features") / f"embeddings-{self.hash}" / "values"

    def features(self, rows: np.ndarray, view: View) -> Rows:
        if view.pooling != "mean":
            self.refuse("the backbone's map")
        return EmbeddingRows(self.file, self.channels, rows)

    def load(self, strict: bool = False) -> NoReturn:
        self.refuse("the backbone itself")

    def refuse(self, wanted: str = "pixels") -> NoReturn:
        raise RunError(
            f"it needs {wanted}, and embeddings give only one vector an image. "
            "Its `declines` should say so when `task.has_images` is false"
        )
