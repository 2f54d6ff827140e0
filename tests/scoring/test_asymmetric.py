"""The asymmetric index, against sums of fractions and against other indexes."""

from fractions import Fraction

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cbirbench
from cbirbench import InputError
from cbirbench.scoring import asymmetric_kernels

SEEDS = st.integers(0, 2**32)
WEIGHTS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "whole": lambda rng, shape: rng.integers(-2, 3, shape),
    "tenths": lambda rng, shape: rng.choice([-0.3, -0.1, 0.1, 0.2, 0.7], shape),
    "uneven": lambda rng, shape: rng.choice([-1, 1], shape) * 2.0 ** rng.integers(-15, 15, shape),
    "huge": lambda rng, shape: rng.choice([-3e38, 1e38, 2e38], shape),
    "tiny": lambda rng, shape: rng.choice([-3e-45, 1e-44, 2e-42], shape),
}


def built(bits):
    index = cbirbench.create_index("asymmetric")
    index.build(bits)
    return index


def brute_force(outputs, bits):
    return np.stack([((query >= 0) != bits) @ abs(query.astype(np.float64)) for query in outputs])


def test_a_hand_calculation():
    distances, rows = built([[1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 0, 0]]).search([[0.5, -2, 0.25]], 9)
    assert rows.tolist() == [[2, 3, 0, 1]] and distances.tolist() == [[0, 0.75, 2.25, 2.5]]


@given(
    SEEDS,
    st.sampled_from([1, 3, 16, 63, 64, 65, 128, 300]),
    st.sampled_from([1, 63, 64, 65, 700, 3000]),
    st.sampled_from([1, 5, 10**6]),
    st.sampled_from([1, 7, 100, 5000]),
    st.sampled_from(list(WEIGHTS)),
)
def test_search_is_the_stable_sort_of_all_distances(seed, length, rows, different, k, weights):
    rng = np.random.default_rng(seed)
    bits = rng.random((min(different, rows), length)) < 0.5
    bits = bits[rng.integers(len(bits), size=rows)]
    outputs = WEIGHTS[weights](rng, (4, length)).astype(np.float32)
    outputs[1] = np.where(bits[-1], abs(outputs[1]), -abs(outputs[1]))
    outputs[2] = 0
    index, true = built(bits), brute_force(outputs, bits)
    everything = index.distances(cbirbench.RealCodes(outputs))
    np.testing.assert_allclose(everything, true, rtol=1e-13)
    distances, found = index.search(cbirbench.RealCodes(outputs), k)
    assert np.array_equal(found, true.argsort(axis=1, kind="stable")[:, :k])
    assert np.array_equal(distances, np.take_along_axis(everything, found, axis=1))


@given(SEEDS)
def test_equal_sums_tie_whichever_bits_they_come_from(seed):
    rng = np.random.default_rng(seed)
    outputs = np.tile(rng.choice([0.1, 0.3, 1e-5, 700.7], 8).astype(np.float32), (1, 9))
    bits = rng.permuted(np.tile(rng.random((9, 8)) < 0.5, (5, 1, 1)), axis=1).reshape(5, -1)
    distances = built(bits).search(outputs, 5)[0][0]
    assert len(set(distances)) == 1
    assert distances[0] == pytest.approx(float(sum(map(Fraction, outputs[0, ~bits[0]].tolist()))), rel=1e-13)


def test_a_difference_that_float32_would_lose_is_kept():
    assert built([[0, 0], [0, 1]]).search([[1, 2**-30]], 2)[1].tolist() == [[1, 0]]


def test_a_processor_without_avx2_gets_the_right_bounds(monkeypatch):
    monkeypatch.setattr(asymmetric_kernels, "_has_avx2", lambda context: False)
    within = numba.njit(lambda panels, tables, limit: asymmetric_kernels._within(panels, 0, tables, limit))
    rng = np.random.default_rng(0)
    for words, limit in [(1, 230), (2, 460)]:
        panels, tables = rng.integers(256, size=(1, words, 8, 64)), rng.integers(30, size=(16 * words, 16))
        nibbles = np.stack([panels & 15, panels >> 4], axis=3).reshape(words, 16, 64)
        sums = np.take_along_axis(tables.reshape(words, 16, 16), nibbles, axis=2).sum(axis=1).clip(max=255).sum(axis=0)
        expected = sum(1 << int(code) for code in np.flatnonzero(sums <= limit))
        assert 0 < within(panels.astype(np.uint8), tables.astype(np.uint8), limit) == expected < 2**64 - 1


@given(SEEDS, st.booleans())
def test_scores_are_those_of_the_euclidean_distance_to_the_signs(seed, by_group):
    rng = np.random.default_rng(seed)
    outputs, signs = rng.integers(-3, 4, (30, 5)), rng.choice([-1, 1], (40, 5))
    labels, groups = np.arange(40) % 3, rng.integers(5, size=40)
    options = {"query_groups": groups[:30], "database_groups": groups} if by_group else {"leave_own_out": False}
    mine, theirs = (
        cbirbench.score(outputs, labels[:30], signs, labels, index=name, cutoffs=[1, 7], **options)
        for name in ("asymmetric", "l2")
    )
    assert mine == pytest.approx(theirs)


def test_a_query_does_not_find_its_own_code():
    rng = np.random.default_rng(0)
    outputs, labels = rng.normal(size=(200, 32)), rng.integers(5, size=200)
    found = cbirbench.score(outputs[:80], labels[:80], outputs >= 0, labels, index="asymmetric")
    told = cbirbench.score(outputs[:80], labels[:80], outputs >= 0, labels, index="asymmetric", own_rows=np.arange(80))
    assert found == told and found["own_row_left_out"] and found["precision@1"] < 0.5


@pytest.mark.parametrize(
    ("queries", "database", "message"),
    [
        ([[0, 1]], [[0, 1]], "only 0 and 1"),
        (cbirbench.BinaryCodes(np.ones((1, 1), np.uint64), 2), [[0, 1]], "not their signs"),
        ([[0.5, 1]], [[0.5, 1]], "Take the signs"),
        ([[0.5, 1]], cbirbench.RealCodes([[0.5, 1]]), "binary codes as its database"),
        ([[0.5, np.nan]], [[0, 1]], "NaN"),
        ([[0.5, 1, 2]], [[0, 1]], "length 3"),
    ],
)
def test_the_wrong_codes_are_refused(queries, database, message):
    with pytest.raises(InputError, match=message):
        built(database).search(queries, 1)
