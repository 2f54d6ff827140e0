"""The bases of encoders that work on the pretrained features and learn only arrays."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from cbirbench.api.codes import BinaryCodes
from cbirbench.api.encoder import Context, Encoder, Role
from cbirbench.api.images import Images, TrainingImages
from cbirbench.scoring.packing import sign_codes


class ArrayEncoder(Encoder):
    """Define `learn` and `encode`. Fitting, saving and loading come with it."""

    arrays: Mapping[str, np.ndarray]
    reads_blocks: ClassVar[bool] = False
    """True if `learn` takes the features as `Rows`, which may be larger than memory, and not as one array."""

    @abstractmethod
    def learn(self, features: Any, labels: np.ndarray, context: Context) -> Mapping[str, np.ndarray]:
        """What becomes `self.arrays`, and the saved state."""

    def fit(self, train: TrainingImages, context: Context) -> None:
        features = train.features()
        self.arrays = self.learn(features if self.reads_blocks else np.asarray(features), train.labels, context)

    def state(self) -> Mapping[str, np.ndarray]:
        return self.arrays

    def load(self, state: Mapping[str, np.ndarray], context: Context) -> None:
        self.arrays = state


class ShallowEncoder(ArrayEncoder):
    """Define `learn`, and also `project` if the projection is not linear. The code is the sign of the projection."""

    def project(self, features: np.ndarray) -> np.ndarray:
        """(n, bits) real values. By default, the features minus the array `mean`, times the array `planes`."""
        return (features - self.arrays["mean"]) @ self.arrays["planes"]

    def encode(self, images: Images, role: Role) -> BinaryCodes:
        blocks = [sign_codes(self.project(block)) for block in images.features().blocks()]
        return blocks[0].followed_by(blocks[1:])
