"""The asymmetric search, beside each way in which faiss gives the same ranking. Its signs are -1 and +1."""

from itertools import product

import numpy as np
import pytest

import cbirbench

BITS = 64
BATCHES = [(60_000, 1000), (1_000_000, 256)]  # rows and queries
EXACT = ["faiss-flat", "faiss-pq-8-bits", "faiss-pq-4-bits", "faiss-scalar"]


def sign_quantiser(bits, nbits):
    """A product quantiser whose codewords are all the patterns of `nbits` signs, so that its codes are the bits."""
    import faiss

    index = faiss.IndexPQ(BITS, BITS // nbits, nbits, faiss.METRIC_INNER_PRODUCT)
    patterns = np.array(list(product((-1, 1), repeat=nbits)), np.float32)[:, ::-1]
    faiss.copy_array_to_vector(np.tile(patterns.ravel(), BITS // nbits), index.pq.centroids)
    index.is_trained = True
    index.add_sa_codes(np.packbits(bits, axis=1, bitorder="little"))
    return index


def built(side, bits):
    import faiss

    if side == "cbirbench":
        index = cbirbench.create_index("asymmetric")
        index.build(bits)
        return index
    if side == "faiss-fast-scan":
        rough = faiss.IndexPQFastScan(quantiser := sign_quantiser(bits, 4))
        faiss.add_to_referenced_objects(rough, quantiser)  # it reads this index's codes, but does not keep it alive
        index = faiss.IndexRefine(rough, built("faiss-flat", bits))
        index.k_factor = 2
        return index
    if side.startswith("faiss-pq"):
        return sign_quantiser(bits, int(side.split("-")[2]))
    if side == "faiss-flat":
        index = faiss.IndexFlatIP(BITS)
    else:
        index = faiss.IndexScalarQuantizer(BITS, faiss.ScalarQuantizer.QT_8bit_uniform, faiss.METRIC_INNER_PRODUCT)
    signs = bits.astype(np.float32) * 2 - 1
    index.train(np.float32([[-1] * BITS, [1] * BITS]))
    index.add(signs)
    return index


def search(timed, codes, kind, rows, queries, k, side):
    bits = codes(kind, rows + 1000, BITS)[0]
    sizes = abs(np.random.default_rng(0).standard_normal((queries, BITS), np.float32))
    outputs, bits = np.where(bits[:queries], sizes, -sizes), bits[1000:]
    index = built(side, bits)
    _, found = timed(lambda: index.search(outputs, k), rounds=3 if queries > 1 else 15)
    products = np.einsum("rb,b->r", bits, outputs[0].astype(np.float64))
    assert np.allclose(products[found[0]], np.sort(products)[::-1][:k], rtol=0, atol=1e-4)


@pytest.mark.parametrize("side", ["cbirbench", *EXACT])
@pytest.mark.parametrize("k", [10, 100])
@pytest.mark.parametrize(("rows", "queries"), [*BATCHES, (60_000, 1), (1_000_000, 1)])
@pytest.mark.parametrize("kind", ["random", "learned"])
def test_asymmetric(timed, codes, kind, rows, queries, k, side):
    search(timed, codes, kind, rows, queries, k, side)


@pytest.mark.parametrize("side", ["cbirbench", "faiss-fast-scan"])
@pytest.mark.parametrize("k", [10, 100])
@pytest.mark.parametrize(("rows", "queries"), BATCHES)
def test_beside_an_approximate_search(timed, codes, rows, queries, k, side):
    """faiss's fast scan rounds its tables. Rescoring twice as many rows mostly mends that, but nothing assures it."""
    search(timed, codes, "random", rows, queries, k, side)
