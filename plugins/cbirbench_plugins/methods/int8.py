"""Scalar quantisation: one byte a feature, with the levels of faiss's 8-bit scalar quantiser."""

import numpy as np

from cbirbench import Context, Method, ProductCodes, Rows, hookimpl
from cbirbench_plugins.methods._unit_vectors import UnitQuantiser, UnitVectors, centring

_STEPS = 255


class Int8(UnitQuantiser):
    """Each coordinate's range on the training images is cut into equal steps. A value beyond it takes the nearest."""

    uses_bits = False
    needs_labels = False
    gives = ("real", "product")

    def learn(self, features: Rows, labels: np.ndarray, context: Context) -> dict[str, np.ndarray]:
        arrays = centring(features)
        ends = np.concatenate([(block.min(0), block.max(0)) for block in UnitVectors(features, arrays).blocks()])
        return arrays | {"lowest": ends.min(0), "step": np.ptp(ends, axis=0) / _STEPS}

    def quantise(self, vectors: np.ndarray) -> ProductCodes:
        lowest, step = self.arrays["lowest"], self.arrays["step"]
        levels = np.divide(vectors - lowest, step, out=np.zeros_like(vectors), where=step > 0)
        middles = lowest[:, None] + step[:, None] * (np.arange(_STEPS + 1, dtype=np.float32) + 0.5)  # (D, 256)
        return ProductCodes(levels.clip(0, _STEPS).astype(np.uint8), middles[:, :, None])


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "int8",
            Int8,
            index="decoded",
            summary="One byte for each of the normalised, centred features, by cosine",
            checked="faiss's ScalarQuantizer",
        )
    ]
