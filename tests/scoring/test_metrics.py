import itertools
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

import cbirbench
from cbirbench.scoring import exact
from cbirbench.scoring.metrics import FALSE_RATES, evaluate
from cbirbench.scoring.relevance import relevance_from


def at_distances(distances, bits=12):
    return np.arange(bits) < np.array(distances)[:, None]


def ranking(text, cutoffs=(3,)):
    """One query, with no ties."""
    labels = [int(sign == "+") for sign in text.split()]
    return cbirbench.score(at_distances([0]), [1], at_distances(range(len(labels))), labels, cutoffs=cutoffs)


def test_a_ranking_with_no_ties():
    scores = ranking("+ - + - + +")
    expected = {"map": 0.7333, "map@3": 0.5556, "map@3-hits": 0.8333, "precision@3": 0.6667, "recall@3": 0.5}
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("labels", sorted(set(itertools.permutations([1, 1, 0, 0]))))
def test_four_equal_codes_in_any_row_order(labels):
    scores = cbirbench.score(np.ones((1, 8)), [1], np.ones((4, 8)), labels, cutoffs=[2])
    assert [scores[name] for name in ("map", "map@2", "map@2-hits")] == pytest.approx([49 / 72, 5 / 12, 2 / 3])
    assert scores["chance"] == pytest.approx(49 / 72)


def test_a_query_with_no_hit_in_its_top_is_not_dropped():
    scores = cbirbench.score(at_distances([0, 0]), [0, 1], at_distances(range(4)), [0, 0, 0, 1], cutoffs=[3])
    assert scores["map@3-hits"] == 0.5


def test_losing_a_hit_never_raises_map_at_k():
    assert (ranking("+ - + -")["map@3"], ranking("+ - - +")["map@3"]) == pytest.approx((5 / 6, 0.5))


def test_an_empty_ball_scores_zero_and_is_counted():
    scores = cbirbench.score(at_distances([0, 12]), [1, 1], at_distances([1, 2, 3]), [1, 0, 1])
    assert (scores["precision@radius2"], scores["empty@radius2"]) == (0.25, 0.5)


def test_places_past_the_end_of_the_database_are_misses():
    scores = ranking("+ + -", cutoffs=[10])
    assert (scores["precision@10"], scores["recall@10"], scores["map@10"], scores["database_size"]) == (0.2, 1, 1, 3)


def test_queries_with_nothing_relevant_are_left_out_and_counted():
    scores = cbirbench.score(at_distances([0, 0]), ["a", "z"], at_distances([1, 2, 3]), ["b", "a", "b"])
    assert (scores["map"], scores["queries"], scores["queries_left_out"]) == (0.5, 1, 1)


def test_map_over_classes_weighs_a_rare_class_like_a_common_one():
    scores = cbirbench.score(at_distances([0, 0, 0, 0]), [0, 0, 0, 1], at_distances([1, 2]), [0, 1])
    assert (scores["map"], scores["map-macro"]) == (3.5 / 4, 0.75)


def by_enumeration(distances, relevant, k):
    """The plain metrics, averaged over every order that sorts the distances."""
    totals, orders = np.zeros(6, object), 0
    groups = [[r for d, r in zip(distances, relevant, strict=True) if d == value] for value in sorted(set(distances))]
    for order in itertools.product(*map(itertools.permutations, groups)):
        hits = [hit for group in order for hit in group]
        precisions = [Fraction(sum(hits[: i + 1]), i + 1) * hit for i, hit in enumerate(hits)]
        everything, found = sum(hits), sum(hits[:k])
        totals += [
            sum(precisions) / everything,
            Fraction(found, k),
            Fraction(found, everything),
            sum(precisions[:k]) / min(k, everything),
            sum(precisions[:k]) / max(found, 1),
            Fraction(sum(hits[:everything]), everything),
        ]
        orders += 1
    names = "map", f"precision@{k}", f"recall@{k}", f"map@{k}", f"map@{k}-hits", "retrieval-rate"
    return {name: float(total / orders) for name, total in zip(names, totals, strict=True)}


@pytest.mark.parametrize("index", [None, "l1", "l2"])
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1)), min_size=2, max_size=7).filter(
        lambda rows: any(hit for _, hit in rows)
    ),
    st.integers(1, 8),
)
def test_metrics_equal_the_mean_over_all_tie_orders(index, rows, k):
    distances, labels = zip(*rows, strict=True)
    scores = cbirbench.score(at_distances([0]), [1], at_distances(distances), labels, cutoffs=[k], index=index)
    expected = by_enumeration(distances, labels, k)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-12)


def test_large_tie_groups_agree_with_a_sum_over_places():
    from scipy.stats import hypergeom

    sizes, hits, k = [70, 3000, 900], [50, 1200, 30], 2000
    labels = np.concatenate([np.arange(n) < m for n, m in zip(sizes, hits, strict=True)])
    scores = cbirbench.score(at_distances([0]), [1], at_distances(np.repeat([1, 2, 3], sizes)), labels, cutoffs=[k])

    def group(n, m, before, hits_before):
        return sum(m / n * (hits_before + 1 + i * (m - 1) / (n - 1)) / (before + i + 1) for i in range(n))

    first = group(70, 50, 0, 0)
    assert scores["map"] == pytest.approx(
        (first + group(3000, 1200, 70, 50) + group(900, 30, 3070, 1250)) / 1280, 1e-12
    )
    found = np.arange(650, 900)
    by_hits = [(first + group(k - 70, j, 70, 50)) / (50 + j) for j in found]
    assert scores[f"map@{k}-hits"] == pytest.approx(hypergeom.pmf(found, 3000, 1200, k - 70) @ by_hits, 1e-9)


@pytest.mark.parametrize(("index", "metric"), [("l1", "cityblock"), ("l2", "euclidean"), ("cosine", "cosine")])
def test_without_ties_it_agrees_with_scikit_learn(index, metric):
    from scipy.spatial.distance import cdist

    rng = np.random.default_rng(0)
    queries, database = rng.normal(size=(20, 9)), rng.normal(size=(300, 9))
    query_labels, labels = rng.integers(4, size=20), rng.integers(4, size=300)
    pairs = list(zip(query_labels[:, None] == labels, -cdist(queries, database, metric), strict=True))
    scores = cbirbench.score(queries, query_labels, database, labels, index=index)
    assert scores["map"] == pytest.approx(np.mean([average_precision_score(*pair) for pair in pairs]), abs=1e-6)
    assert scores["roc-auc"] == pytest.approx(np.mean([roc_auc_score(*pair) for pair in pairs]), abs=1e-6)


def test_roc_with_ties_agrees_with_scikit_learn():
    rng = np.random.default_rng(1)
    distances, labels = rng.integers(8, size=203), rng.integers(2, size=203)
    index = cbirbench.create_index("hamming")
    index.build(at_distances(distances))
    result = evaluate(index, cbirbench.pack(at_distances([0])), relevance_from([1], labels), [1], detailed=True)
    false_rates, true_rates, _ = roc_curve(labels, -distances)
    assert result.metrics["roc-auc"] == pytest.approx(roc_auc_score(labels, -distances))
    assert result.curves["true-positive-rate"] == pytest.approx(np.interp(FALSE_RATES, false_rates, true_rates))


@given(st.integers(0, 1000), st.sampled_from([1, 12, 64, 130]), st.sampled_from([3, 70]), st.booleans())
def test_histograms_agree_with_sorted_distances(seed, bits, classes, several_labels):
    rng = np.random.default_rng(seed)
    codes = rng.integers(2, size=(40, bits))[rng.integers(40, size=2300)]
    labels = rng.random((2300, classes)) < 0.1 if several_labels else rng.integers(classes, size=2300)
    arrays = codes[:35], labels[:35], codes[35:], labels[35:]
    counted, ranked = cbirbench.score(*arrays), cbirbench.score(*arrays, index="l1")
    assert {name: counted[name] for name in ranked} == pytest.approx(ranked, abs=1e-12)


def test_several_labels_are_relevant_if_any_is_shared():
    labels = [[0, 0, 1], [1, 0, 1], [0, 1, 0]]
    assert cbirbench.score(at_distances([0]), [[1, 1, 0]], at_distances([0, 1, 2]), labels)["map"] == pytest.approx(
        7 / 12
    )


@pytest.mark.parametrize("index", [None, "l2"])
@pytest.mark.parametrize("as_matrix", [False, True])
def test_own_rows_are_left_out_by_position_not_by_rank(index, as_matrix):
    codes, labels = at_distances([0, 0, 5, 6]), np.array([0, 1, 0, 1])
    labels = np.eye(2)[labels] if as_matrix else labels
    scores = cbirbench.score(codes, labels, codes.copy(), labels.copy(), index=index)
    # Row 0 sees - + -, row 1 sees - - +, and rows 2 and 3 see a miss and then a tie of a hit with a miss.
    assert scores["map"] == pytest.approx((1 / 2 + 1 / 3 + 5 / 12 + 5 / 12) / 4)
    assert scores["own_row_left_out"] is True and scores["database_size"] == 3
    assert cbirbench.score(codes, labels, codes, labels, index=index, leave_own_out=False)["map"] > scores["map"]


@pytest.mark.parametrize("index", ["l1", "l2", "cosine"])
def test_the_block_size_does_not_change_the_score(index, monkeypatch):
    rng = np.random.default_rng(2)
    vectors = (rng.normal(size=(30, 33)) + 100)[rng.integers(30, size=400)]  # far out, with many exact ties
    arrays = vectors[:50], rng.integers(3, size=50), vectors[50:], rng.integers(3, size=350)
    whole = cbirbench.score(*arrays, index=index)
    for size in (1, 7 * 350):
        monkeypatch.setattr(exact, "BLOCK_DISTANCES", size)
        assert cbirbench.score(*arrays, index=index) == whole


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("index", [None, "l2"])
def test_5000_queries_against_200000_rows_stay_under_1_gb(index):
    program = f"""
import re, numpy as np, cbirbench
rng = np.random.default_rng(0)
codes = rng.normal(size=(205_000, 16)).astype("f4") if {index!r} else rng.integers(2, size=(205_000, 64), dtype="u1")
labels = rng.integers(100, size=205_000)
scores = cbirbench.score(codes[:5000], labels[:5000], codes[5000:], labels[5000:], index={index!r})
print(scores["map"], re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""
    score, kilobytes = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert float(score) == pytest.approx(0.01, abs=1e-3) and int(kilobytes) < 1e6


@pytest.mark.parametrize(
    "form",
    [
        lambda labels: labels.astype(float),
        lambda labels: labels[:, None],
        lambda labels: np.array(["x", "y", "01"])[labels],
        lambda labels: np.array(["x", "y", "01"], object)[labels],
        lambda labels: np.array([b"x", b"y", b"z"])[labels],
        lambda labels: np.eye(3, dtype=int)[labels].tolist(),
    ],
)
def test_every_form_of_labels_gives_the_same_scores(form):
    rng = np.random.default_rng(3)
    codes, labels = rng.integers(2, size=(50, 8)), rng.integers(3, size=50)
    expected = cbirbench.score(codes[:9], labels[:9], codes[9:], labels[9:])
    assert cbirbench.score(codes[:9], form(labels[:9]), codes[9:], form(labels[9:])) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query_labels": [0, 1, 1]}, "query_codes has 2 rows but query_labels has 3"),
        ({"query_codes": np.ones((2, 5))}, "length 5 but database codes have length 4"),
        ({"query_codes": np.full((2, 4), 0.3)}, "hold 0.3"),
        ({"query_codes": np.full((2, 4), np.nan), "index": "l2"}, "NaN"),
        ({"query_codes": np.ones(4)}, "one row an image"),
        ({"query_labels": ["0", "1"]}, "strings and the other's are numbers"),
        ({"query_labels": [0, None]}, "missing"),
        ({"query_labels": [0, np.nan]}, "missing"),
        ({"query_labels": np.eye(2)}, "two vectors, or two 0/1 matrices"),
        ({"query_labels": [7, 8]}, "No query shares a label"),
        ({"database_codes": np.ones((0, 4))}, "empty"),
        ({"cutoffs": [0]}, "whole numbers"),
        ({"index": "cosin"}, "Did you mean 'cosine'"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    good = {"query_codes": np.ones((2, 4)), "query_labels": [0, 1], "database_codes": np.ones((3, 4))}
    with pytest.raises(cbirbench.InputError, match=message):
        cbirbench.score(**good | {"database_labels": [0, 1, 1]} | change)


@pytest.mark.parametrize("index", [None, "cosine"])
@pytest.mark.parametrize("form", ["bfloat16", "gradient", "rows"])
def test_tensors_straight_from_a_network_are_scored(index, form):
    import torch

    rng = np.random.default_rng(0)
    codes, labels = rng.choice([-1.0, 1.0], size=(60, 16)), rng.integers(3, size=60)
    tensor = torch.tensor(
        codes, dtype=torch.float32 if form == "gradient" else torch.bfloat16, requires_grad=form != "bfloat16"
    )
    given_codes = list(tensor) if form == "rows" else tensor
    one_hot = torch.eye(3, dtype=torch.bfloat16)[labels]
    expected = cbirbench.score(codes[:9], labels[:9], codes[9:], labels[9:], index=index)
    assert cbirbench.score(given_codes[:9], one_hot[:9], given_codes[9:], one_hot[9:], index=index) == expected
    assert np.array_equal(cbirbench.sign_codes(given_codes).unpack(), codes > 0)
