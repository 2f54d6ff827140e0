"""OPQ: Ge, He, Ke and Sun, "Optimized Product Quantization for Approximate Nearest Neighbor Search", CVPR 2013.

This is the non-parametric form. The features are normalised, centred and cut to their leading principal axes first,
and rows are ranked by cosine. `opq:metric=l2` is the paper's distance.
"""

import numpy as np

from cbirbench import Context, Method, Rows, hookimpl, param
from cbirbench_plugins.methods import _faiss_jobs
from cbirbench_plugins.methods._axes import randomly_rotated
from cbirbench_plugins.methods._faiss import in_faiss
from cbirbench_plugins.methods._product_quantiser import ProductQuantiser, codebooks_and_bits, training_vectors
from cbirbench_plugins.methods._unit_vectors import projection


class OPQ(ProductQuantiser):
    """PQ after a rotation that is learned in turn with the codebooks."""

    needs_labels = False
    axes_per_byte = param(4, "principal axes kept for each byte of the code", low=1, tune=(2, 32))

    def transform(self, features: Rows, context: Context) -> dict[str, np.ndarray]:
        books, bits = codebooks_and_bits(context.task)
        arrays = projection(features, self.axes_per_byte * context.task.bits // 8)
        kept = arrays["axes"].shape[1]
        arrays["axes"] = randomly_rotated(arrays["axes"], kept + -kept % books, context.seed)
        rotation = in_faiss(_faiss_jobs.best_rotation, training_vectors(features, arrays), books, bits, context.seed)
        return arrays | {"axes": arrays["axes"] @ rotation}


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "opq",
            OPQ,
            index="product",
            summary="A product quantiser after a learned rotation, with no labels",
            citation="Ge et al., Optimized Product Quantization for Approximate Nearest Neighbor Search, CVPR 2013",
            checked="faiss's OPQMatrix and IndexPQ",
            departures=(
                "features are normalised, centred and cut to 4 principal axes a byte",
                "rows are ranked by cosine, for L2",
            ),
        )
    ]
