"""The hit rate, NDCG, votes at any k and the robustness index, against plain loops and scikit-learn."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import hypergeom
from sklearn.metrics import ndcg_score
from sklearn.neighbors import KNeighborsClassifier

import cbirbench

LABELS = st.sets(st.integers(0, 2), min_size=1)
SITES = ["north", "south", ""]


def at_distances(distances, bits=12):
    return np.arange(bits) < np.array(distances)[:, None]


def matrix(label_sets):
    return [[label in labels for label in range(3)] for labels in label_sets]


def in_every_order(rows):
    """Each order of the rows that sorts their distances, which come first in a row."""
    ties = [list(tie) for _, tie in itertools.groupby(sorted(rows, key=lambda row: row[0]), lambda row: row[0])]
    return [[row for tie in order for row in tie] for order in itertools.product(*map(itertools.permutations, ties))]


def discounted(shared):
    return sum((2**count - 1) / math.log2(place + 2) for place, count in enumerate(shared))


@pytest.mark.parametrize("index", [None, "l2"])
@settings(max_examples=60)
@given(LABELS, st.lists(st.tuples(st.integers(0, 2), LABELS, st.sampled_from(SITES)), max_size=5), st.integers(1, 7))
def test_they_equal_the_mean_over_all_tie_orders(index, mine, rows, k):
    rows = [*rows, (1, mine, "south")]
    distances, labels, sites = zip(*rows, strict=True)
    scores = cbirbench.score(
        *(at_distances([0]), matrix([mine]), at_distances(distances), matrix(labels)),
        **{"index": index, "cutoffs": [k], "leave_own_out": False, "query_sites": ["north"], "database_sites": sites},
    )
    tops = [[(len(theirs & mine), site) for _, theirs, site in order[:k]] for order in in_every_order(rows)]
    best = discounted(sorted((len(theirs & mine) for theirs in labels), reverse=True)[:k])
    expected = {
        f"hit-rate@{k}": np.mean([any(shared for shared, _ in top) for top in tops]),
        f"ndcg@{k}": np.mean([discounted([shared for shared, _ in top]) / best for top in tops]),
    }
    if any(site == "north" and not theirs & mine for _, theirs, site in rows):
        of_class = np.mean([sum(shared > 0 and site == "south" for shared, site in top) / k for top in tops])
        of_site = np.mean([top.count((0, "north")) / k for top in tops])
        expected |= {f"class-not-site@{k}": of_class, f"site-not-class@{k}": of_site}
        if of_class + of_site:
            expected[f"robustness@{k}"] = of_class / (of_class + of_site)
    new = {name: value for name, value in scores.items() if name.startswith(("hit", "ndcg", "class", "site", "robust"))}
    assert new == pytest.approx(expected, abs=1e-12)


def test_the_hit_rate_in_a_large_tie_is_hypergeometric():
    labels = np.r_[np.zeros(30), np.arange(5000) < 12]
    scores = cbirbench.score(at_distances([0]), [1], at_distances([1] * 30 + [2] * 5000), labels, cutoffs=[30, 400])
    assert (scores["hit-rate@30"], scores["hit-rate@400"]) == pytest.approx((0, hypergeom.sf(0, 5000, 12, 370)))


@pytest.mark.parametrize("index", [None, "l1"])
@pytest.mark.parametrize("classes", [4, 70])
def test_ndcg_agrees_with_scikit_learn_which_also_averages_ties(index, classes):
    rng = np.random.default_rng(0)
    codes, labels = rng.integers(2, size=(2800, 9)), rng.random((2800, classes)) < 0.3
    labels[:, -1] |= ~labels.any(axis=1)
    scores = cbirbench.score(codes[:300], labels[:300], codes[300:], labels[300:], index=index, cutoffs=[1, 20, 9999])
    gains = 2.0 ** (labels[:300].astype(int) @ labels[300:].T) - 1
    similarities = (2 * codes[:300] - 1) @ (2 * codes[300:] - 1).T
    for k in (1, 20, 9999):
        assert scores[f"ndcg@{k}"] == pytest.approx(ndcg_score(gains, similarities, k=k))


def test_votes_at_any_k_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=700)
    vectors = rng.normal(size=(700, 4)) + labels[:, None] / 2
    scores = cbirbench.score(vectors[:300], labels[:300], vectors[300:], labels[300:], index="l2", cutoffs=[7, 151])
    for k in (1, 3, 5, 7, 151):
        peer = KNeighborsClassifier(k).fit(vectors[300:], labels[300:])
        assert scores[f"vote{k}-accuracy"] == pytest.approx(peer.score(vectors[:300], labels[:300]))


def test_classes_that_no_query_has_do_not_vote_together():
    scores = cbirbench.score(at_distances([0]), ["a"], at_distances(range(1, 6)), list("xyzaa"), cutoffs=[5])
    assert scores["vote5-accuracy"] == 1


@pytest.mark.parametrize("index", [None, "l1"])
def test_the_robustness_index_is_a_ratio_of_sums_over_the_queries_that_could_find_both_kinds(index):
    # The first query's top 3 has one of its class elsewhere, and two of its site; the second's has one and none.
    # The third's site is not in the database, so it could only add to the first kind, and does not count.
    queries, database = at_distances([0, 12, 0]), at_distances([1, 2, 3, 9, 10, 11])
    sites = {"query_sites": list("nnw"), "database_sites": list("snnssn")}
    scores = cbirbench.score(queries, list("aaa"), database, list("abbbaa"), index=index, cutoffs=[3], **sites)
    assert [scores[f"{name}@3"] for name in ("class-not-site", "site-not-class", "robustness")] == pytest.approx(
        [2 / 6, 2 / 6, 0.5]
    )
    elsewhere = sites | {"query_sites": list("www")}
    assert not any(
        "site" in name or "robust" in name
        for name in cbirbench.score(queries, list("aaa"), database, list("abbbaa"), **elsewhere)
    )
