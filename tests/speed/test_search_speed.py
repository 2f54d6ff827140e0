"""Both sides get their queries in their own packed form."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import cbirbench

SIDES = pytest.mark.parametrize("side", ["cbirbench", "faiss"])


def hamming(timed, values, queries, k, batch, side, rounds):
    import faiss

    if side == "faiss":
        index, packed = faiss.IndexBinaryFlat(values.shape[1]), np.packbits(values, axis=1)
        index.add(packed[queries:])
    else:
        index, packed = cbirbench.create_index("hamming"), cbirbench.pack(values)
        index.build(packed[queries:])
    batches = [packed[start : start + batch] for start in range(0, queries, batch)]
    found = timed(lambda: [index.search(codes, k) for codes in batches], rounds)
    assert np.array_equal(found[0][0][0], np.sort((values[queries:] != values[0]).sum(axis=1))[:k])


@SIDES
@pytest.mark.parametrize("k", [10, 100])
@pytest.mark.parametrize("rows", [3500, 60_000])
@pytest.mark.parametrize("bits", [16, 32, 48, 64, 128, 256])
@pytest.mark.parametrize("kind", ["random", "learned"])
@pytest.mark.parametrize("batch", [1000, 1])
def test_hamming(timed, codes, batch, kind, bits, rows, k, side):
    queries = max(batch, 200)
    hamming(timed, codes(kind, rows + 1000, bits)[0][: rows + queries], queries, k, batch, side, rounds=9)


@SIDES
@pytest.mark.parametrize("k", [10, 100])
@pytest.mark.parametrize("bits", [16, 48, 64, 128, 256])
@pytest.mark.parametrize("kind", ["random", "learned"])
def test_hamming_million(timed, codes, kind, bits, k, side):
    hamming(timed, codes(kind, 1_000_256, bits)[0], 256, k, 256, side, rounds=7)


@SIDES
@pytest.mark.parametrize("rows", [3500, 60_000])
@pytest.mark.parametrize(
    ("name", "width"), [("l1", 1024), ("l2", 128), ("l2", 1024), ("cosine", 128), ("cosine", 1024)]
)
def test_real(timed, name, width, rows, side):
    import faiss

    vectors = np.random.default_rng(0).standard_normal((500 + rows, width), np.float32)
    if name == "cosine":
        faiss.normalize_L2(vectors)
    if side == "faiss":
        metric = {"l1": faiss.METRIC_L1, "l2": faiss.METRIC_L2, "cosine": faiss.METRIC_INNER_PRODUCT}[name]
        index = faiss.IndexFlat(width, metric)
        index.add(vectors[500:])
    else:
        index = cbirbench.create_index(name)
        index.build(vectors[500:])
    _, ids = timed(lambda: index.search(vectors[:500], 100), rounds=3)
    assert ids[0, 0] == cdist(vectors[:1], vectors[500:], "cityblock" if name == "l1" else "euclidean").argmin()
