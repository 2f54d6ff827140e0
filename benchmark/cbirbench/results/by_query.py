"""Each query's value of each metric, which intervals and paired tests are made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False)
class ByQuery:
    names: list[str]
    values: np.ndarray  # (metrics, queries) float32; NaN where a query is left out
    groups: np.ndarray  # a number for each query, shared by those that are not independent

    @classmethod
    def of(cls, metrics: Mapping[str, np.ndarray], groups: np.ndarray) -> "ByQuery":
        return cls(list(metrics), np.array(list(metrics.values()), np.float32), groups.astype(np.int32))

    def select(self, names: Sequence[str]) -> np.ndarray:
        return self.values[[self.names.index(name) for name in names]]

    def save(self, file: Path) -> None:
        with file.open("wb") as handle:
            np.savez_compressed(handle, allow_pickle=False, **vars(self))

    @classmethod
    def load(cls, file: Path) -> "ByQuery":
        with np.load(file, allow_pickle=False) as stored:
            return cls(stored["names"].tolist(), stored["values"], stored["groups"])
