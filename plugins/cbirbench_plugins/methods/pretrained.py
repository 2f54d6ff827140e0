"""A reference row: what the backbone retrieves with no training and no hashing."""

from collections.abc import Mapping

import numpy as np

from cbirbench import Context, Encoder, Images, Method, RealCodes, Role, TrainingImages, hookimpl


class Pretrained(Encoder):
    """The pretrained backbone's readout, as it is."""

    uses_bits = False
    needs_labels = False

    def fit(self, train: TrainingImages, context: Context) -> None:
        """There is nothing to learn."""

    def encode(self, images: Images, role: Role) -> RealCodes:
        return RealCodes.of(images.features())

    def state(self) -> dict[str, np.ndarray]:
        return {}

    def load(self, state: Mapping[str, np.ndarray], context: Context) -> None:
        """There is nothing to load."""


@hookimpl
def register() -> list[Method]:
    return [Method("pretrained", Pretrained, index="cosine", summary="The backbone's own features, by cosine")]
