"""The Index interface."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from cbirbench.api.component import Component


class Index(Component, ABC):
    """Finds the database rows nearest to each query. `cbirbench.ExactIndex` does most of the work."""

    kind = "index"
    takes: ClassVar[tuple[str, ...]] = ("real",)
    """The kinds of codes that it takes: binary, real, paired, quantised, product or scaled-sign."""
    approximates: ClassVar[str] = ""
    """For an approximate index: the name of the exact index that its recall is measured against."""
    rescore_with: str = "outputs"
    """For an index of paired codes: whether their vectors are the encoder's real `outputs`, or its `features`."""

    @classmethod
    def accepts(cls, queries: str, database: str) -> bool:
        """Whether it can rank database codes of the second kind against query codes of the first."""
        return queries in cls.takes and database in cls.takes

    @abstractmethod
    def build(self, database: Any) -> None: ...

    @abstractmethod
    def search(self, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Distances and row numbers of the min(k, database size) nearest rows, nearest first.

        An approximate index may leave places empty, with a row number of -1.
        """
