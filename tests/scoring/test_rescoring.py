"""The rescoring index, against a plain loop."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import cbirbench
from cbirbench import InputError
from cbirbench.scoring.metrics import evaluate
from cbirbench.scoring.relevance import Membership, Relevance
from support import REPOSITORY

SEEDS, RESCORED = st.integers(0, 2**32), st.sampled_from([1, 2, 9, 100])


def built(codes, rescored):
    index = cbirbench.create_index("rescore", rescored=rescored)
    index.build(codes)
    return index


def sample(rng, rows):
    """Short codes and few different vectors, so that both distances tie."""
    vectors = rng.normal(size=(12, 7))[rng.integers(12, size=rows)]
    return cbirbench.pair(rng.integers(2, size=(rows, 4)), vectors)


def brute_force(query, database, rescored, kept):
    hamming = (query.unpack() != database.unpack()).sum(axis=1)
    radius = np.sort(hamming[kept])[:rescored].max(initial=0)
    return np.where(hamming <= radius, cdist(query.vectors, database.vectors, "cosine")[0].round(12), 2 + hamming)


def test_a_hand_calculation():
    database = cbirbench.pair([[1, 1], [1, 0], [0, 1], [0, 0]], [[-1, 0], [0, 0], [3, 4], [1, 0]])
    distances, rows = built(database, 2).search(cbirbench.pair([[1, 1]], [[2, 0]]), 4)
    assert rows.tolist() == [[2, 1, 0, 3]] and distances[0] == pytest.approx([0.4, 1, 2, 4])
    assert database.bytes_per_image == 1 + 2 * 4


@given(SEEDS, RESCORED, st.sampled_from([1, 5, 60]))
def test_search_is_the_stable_sort_of_all_distances(seed, rescored, k):
    codes = sample(np.random.default_rng(seed), 45)
    true = np.stack([brute_force(codes[query], codes[5:], rescored, slice(None)) for query in range(5)])
    distances, rows = built(codes[5:], rescored).search(codes[:5], k)
    assert np.array_equal(rows, true.argsort(axis=1, kind="stable")[:, :k])
    np.testing.assert_allclose(distances, np.sort(true)[:, :k], atol=1e-6)


@settings(max_examples=25)
@given(SEEDS, RESCORED)
def test_a_group_that_is_left_out_takes_none_of_the_rescored_places(seed, rescored):
    rng = np.random.default_rng(seed)
    codes, labels, groups = sample(rng, 40), np.arange(40) % 2, rng.permutation(40) % 3
    true = np.stack([brute_force(codes[query], codes, rescored, groups != groups[query]) for query in range(40)])

    class Given(cbirbench.ExactIndex):
        def distances(self, queries):
            return true

    reference, relevance = Given(), Relevance(labels, labels, 2, groups=Membership(groups, groups))
    reference.build(codes.vectors)
    expected = evaluate(reference, cbirbench.RealCodes(codes.vectors), relevance, [1, 6]).metrics
    assert evaluate(built(codes, rescored), codes, relevance, [1, 6]).metrics == pytest.approx(expected)


@settings(max_examples=25)
@given(SEEDS)
def test_scores_do_not_depend_on_the_order_of_the_rows(seed):
    rng = np.random.default_rng(seed)
    outputs, labels, order = rng.normal(size=(330, 3)), rng.integers(3, size=330), rng.permutation(300)
    one, other = (
        cbirbench.score(outputs[300:], labels[300:], outputs[rows], labels[rows], index="rescore")
        for rows in (np.sort(order), order)
    )
    assert one == pytest.approx(other, abs=1e-12)


def test_rescoring_every_row_gives_the_cosine_scores_without_the_own_row():
    rng = np.random.default_rng(0)
    outputs, labels = rng.normal(size=(90, 3)), rng.integers(3, size=90)
    mine, theirs = (cbirbench.score(outputs[:50], labels[:50], outputs, labels, index=n) for n in ("rescore", "cosine"))
    assert mine == pytest.approx(theirs) and mine["own_row_left_out"]


def test_the_example_in_the_docs_works():
    names = {}
    exec((REPOSITORY / "docs" / "indexes.md").read_text("utf-8").split("```python")[1].split("```")[0], names)
    assert names["scores"]["map"] == pytest.approx(0.1, abs=0.02) and names["rows"].shape == (100, 10)


def test_the_wrong_codes_are_refused():
    index = built(cbirbench.pair([[0, 1]], [[1, 2, 3]]), 1)
    for queries, message in [
        ([[0, 1]], "only 0 and 1"),
        ([[0.5, 1]], "length 2"),
        (cbirbench.pack([[0, 1]]), "paired"),
    ]:
        with pytest.raises(InputError, match=message):
            index.search(queries, 1)
    with pytest.raises(InputError, match="one vector a code"):
        cbirbench.pair([[0, 1]], [[1], [2]])
    with pytest.raises(InputError, match="NaN"):
        cbirbench.pair([[0, 1]], [[np.nan]])
