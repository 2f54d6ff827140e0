"""The kernels behind L2 and cosine, and vectors that stay in their file."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score, roc_auc_score

import cbirbench
from cbirbench.api import codes, images
from cbirbench.results import arrays
from cbirbench.results.arrays import RunArrays
from cbirbench.scoring import ties
from cbirbench.scoring.health import code_health
from cbirbench.scoring.metrics import evaluate
from cbirbench.scoring.relevance import relevance_from
from cbirbench.scoring.threads import limit_threads

METRICS = [("l2", "sqeuclidean"), ("cosine", "cosine")]


class ArrayRows(cbirbench.Rows):
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def read(self, rows):
        return self.array[rows]


def built(name, database):
    index = cbirbench.create_index(name)
    index.build(database)
    return index


@pytest.fixture
def unloaded(monkeypatch):
    monkeypatch.setattr(codes, "LOADED_VALUES", 0)
    monkeypatch.setattr(images, "_BLOCK_ROWS", 100)
    return lambda array: cbirbench.RealCodes.of(ArrayRows(array))


@pytest.mark.parametrize(("name", "metric"), METRICS)
@given(st.integers(0, 99), st.integers(1, 60), st.integers(1, 150), st.sampled_from([2, 7, 64, 131]), st.booleans())
def test_distances_equal_scipy(name, metric, seed, count, rows, width, bunched):
    vectors = np.random.default_rng(seed).standard_normal((count + rows, width), "f4")
    vectors = 5 + vectors / 50 if bunched else vectors
    index, queries = built(name, vectors[count:]), cbirbench.RealCodes(vectors[:count])
    reference = cdist(vectors[:count], vectors[count:], metric)
    np.testing.assert_allclose(index.distances(queries), reference, rtol=1e-7, atol=2e-11)
    np.testing.assert_allclose(index.rough_distances(queries), reference, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(index.rough_distances(queries[:3]), reference[:3], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["l2", "cosine"])
@given(st.integers(0, 99), st.sampled_from([3, 33, 200]))
def test_a_distance_depends_only_on_its_two_vectors(name, seed, width):
    rng = np.random.default_rng(seed)
    vectors, rows, asked = rng.normal(size=(6, width)), rng.integers(6, size=150), rng.integers(6, size=55)
    index = built(name, vectors[rows])
    found = index.distances(cbirbench.RealCodes(vectors[asked]))
    alone = np.concatenate([index.distances(cbirbench.RealCodes(vector[None])) for vector in vectors])
    assert np.array_equal(found, alone[asked][:, (rows[:, None] == rows).argmax(axis=1)])
    assert not found[asked[:, None] == rows].any()


def test_the_kernel_for_processors_without_avx_512(tmp_path):
    script = """
import numpy as np
from cbirbench_plugins.indexes._product_kernel import _multiply, njit
multiply, rng = njit(lambda *arrays: _multiply(arrays[0], arrays[1], arrays[2])), np.random.default_rng(0)
for dtype, lanes in (("f8", 24), ("f4", 48)):
    strip, panel, sums = (rng.integers(9, size=shape).astype(dtype) for shape in ((8, 5), (5, lanes), (8, lanes)))
    multiply(strip, panel, sums)
    assert np.array_equal(sums, strip @ panel)
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True)


@given(st.lists(st.tuples(st.sampled_from([-0.0, 0.0, 1e-45, 0.5, 1.0, 1.0000001, 3e38, np.inf]), st.booleans())))
def test_tie_groups_equal_a_count_of_each_distance(items):
    distances, relevant = np.array([d for d, _ in items], "f4"), np.array([hit for _, hit in items], bool)
    expected, misses = [], 0
    for value in np.unique(distances):
        size, hits = (distances == value).sum(), relevant[distances == value].sum()
        expected += [(misses, 0), (size, hits)] if hits else []
        misses = 0 if hits else misses + size
    sizes, hits = ties.groups_of(distances, relevant, 1)[0][:, 0]
    assert [g for g in zip(sizes, hits, strict=True) if g[0]] == [g for g in [*expected, (misses, 0)] if g[0]]


@pytest.mark.parametrize("classes", [2, 5, 30])
@pytest.mark.parametrize("seed", range(4))
def test_untied_scores_equal_a_plain_sort_and_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    vectors, labels = rng.standard_normal((301, 4), "f4"), np.r_[0, rng.permutation(300) % classes]
    index, relevance = built("l2", vectors[1:]), relevance_from(labels[:1], labels[1:])
    result = evaluate(index, vectors[:1], relevance, [1, 7, 100], detailed=True)
    nearness, relevant = -cdist(vectors[:1], vectors[1:])[0], labels[1:] == 0
    found = relevant[np.argsort(-nearness)].cumsum()
    expected = {f"precision@{r}": found[r - 1] / r for r in (1, 7, 100)}
    expected |= {"map": average_precision_score(relevant, nearness), "roc-auc": roc_auc_score(relevant, nearness)}
    expected["retrieval-rate"] = found[found[-1] - 1] / found[-1]
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected)
    misses = np.arange(1, 301) - found
    rates = [found[misses <= rate * misses[-1]].max(initial=0) for rate in result.curves["false-positive-rate"]]
    assert result.curves["true-positive-rate"] == pytest.approx(np.array(rates) / found[-1])


@pytest.mark.parametrize("name", ["l1", "l2", "cosine"])
def test_unloaded_vectors_score_as_loaded_ones(name, unloaded):
    rng = np.random.default_rng(0)
    vectors, labels, order = rng.standard_normal((450, 9), "f4"), rng.integers(3, size=450), rng.permutation(450)
    lazy, labels = unloaded(vectors)[order], labels[order]
    expected = cbirbench.score(vectors[order[:30]], labels[:30], vectors[order[30:]], labels[30:], index=name)
    assert cbirbench.score(lazy[:30], labels[:30], lazy[30:], labels[30:], index=name) == expected
    assert code_health(lazy[np.arange(450) % 170], labels) == (170, None, False)


def test_unloaded_vectors_are_searched_scored_and_stored_without_a_copy(unloaded, tmp_path):
    rng = np.random.default_rng(0)
    vectors, labels, rows = rng.standard_normal((5000, 600), "f4"), rng.integers(3, size=5000), np.arange(5000)

    def run(database):
        index = built("cosine", database)
        index.search(database[:10], 5)
        evaluate(index, database[:10], relevance_from(labels[:10], labels[: len(database)]), [5], detailed=True)
        code_health(database, labels[: len(database)])
        RunArrays(rows, rows, rows[:10], database, database[:10]).save(tmp_path / "codes.npz")

    run(unloaded(vectors[:50]))  # compiles the kernels
    tracemalloc.start()
    with limit_threads(2):
        run(unloaded(vectors)[::-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < vectors.nbytes / 2
    assert np.array_equal(RunArrays.load(tmp_path / "codes.npz").database_codes.values, vectors[::-1])


def test_large_stored_vectors_stay_in_their_file_until_they_are_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "LOADED_VALUES", 100)
    vectors, rows, bits = np.arange(600, dtype="f4").reshape(300, 2), np.arange(300), cbirbench.pack(np.eye(300))
    RunArrays(rows, rows, rows, cbirbench.RealCodes(vectors), bits).save(tmp_path / "codes.npz")
    stored = RunArrays.load(tmp_path / "codes.npz")
    assert isinstance(stored.database_codes, codes.UnloadedCodes)
    assert stored.database_codes[[299, 0, 1]].values.tolist() == [[598, 599], [0, 1], [2, 3]]
    assert np.array_equal(stored.query_codes.unpack(), np.eye(300))
    loaded = stored.in_memory()
    (tmp_path / "codes.npz").unlink()
    assert type(loaded.database_codes) is cbirbench.RealCodes and np.array_equal(loaded.database_codes.values, vectors)


def test_a_nan_is_named_by_its_row_in_any_block(unloaded):
    vectors = np.ones((300, 2), "f4")
    vectors[234, 1] = np.nan
    with pytest.raises(cbirbench.InputError, match="Row 234 "):
        built("cosine", unloaded(vectors))
