"""What the L2 and cosine indexes share: distances from one matrix product."""

from abc import abstractmethod

import numpy as np

from cbirbench import ExactIndex, RealCodes


class ProductIndex(ExactIndex):
    """Search multiplies in float32. Scoring multiplies in float64 and rounds to float32 afterwards, so that
    equal rows tie and the size of a block changes nothing."""

    def prepare(self, database: RealCodes) -> None:
        self.rough = self.database_factor(database.values)
        self.precise: np.ndarray | None = None

    def rough_distances(self, queries: RealCodes) -> np.ndarray:
        return self.between(queries.values, self.rough)

    def distances(self, queries: RealCodes) -> np.ndarray:
        if self.precise is None:
            self.precise = self.database_factor(self.database.values.astype(np.float64))
        return self.between(queries.values.astype(np.float64), self.precise)

    @abstractmethod
    def database_factor(self, vectors: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def between(self, queries: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """float32 distances, whatever the type of the inputs."""
