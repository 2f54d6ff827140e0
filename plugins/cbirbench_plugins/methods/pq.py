"""PQ: Jegou, Douze and Schmid, "Product Quantization for Nearest Neighbor Search", IEEE TPAMI, 2011.

The features are normalised and centred first, and rows are ranked by cosine. `pq:metric=l2` is the paper's distance.
"""

import numpy as np

from cbirbench import Context, Method, Rows, hookimpl
from cbirbench_plugins.methods._product_quantiser import ProductQuantiser, codebooks_and_bits
from cbirbench_plugins.methods._unit_vectors import centring


class PQ(ProductQuantiser):
    """k-means on each block of the pretrained features' own coordinates."""

    needs_labels = False

    def transform(self, features: Rows, context: Context) -> dict[str, np.ndarray]:
        books, _ = codebooks_and_bits(context.task)
        return centring(features) | {"padding": np.array([-features.shape[1] % books])}


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "pq",
            PQ,
            index="product",
            summary="k-means on each block of the features, with no labels",
            citation="Jegou, Douze and Schmid, Product Quantization for Nearest Neighbor Search, IEEE TPAMI, 2011",
            checked="faiss's IndexPQ",
            departures=("features are normalised and centred", "rows are ranked by cosine, for L2"),
        )
    ]
