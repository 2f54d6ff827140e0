"""Leaving out a query's group must equal deleting those rows for that query alone."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cbirbench
from cbirbench.scoring.approximate import evaluate_approximate
from cbirbench.scoring.metrics import evaluate
from cbirbench.scoring.relevance import Membership, Relevance
from cbirbench.scoring.totals import scored_queries

CUTOFFS = [1, 4, 30]
OVER_QUERIES = re.compile("-(macro|precision|recall|f1)$|^robustness")  # a query's value depends on the others


class Chebyshev(cbirbench.ExactIndex):
    """A plugin's index, whose distances are whole numbers, some of them negative."""

    def distances(self, queries):
        return np.abs(queries.values[:, None] - self.database.values).max(axis=2).astype(np.int64) - 1


def sample(kind, rng, rows, different):
    """Queries and a database with many ties, and a way to make an empty index for them."""
    picks = rng.integers(different, size=(2, rows))
    if kind == "hamming":
        codes = cbirbench.pack(rng.integers(2, size=(different, rng.choice([5, 70]))))
        return codes[picks[0]], codes[picks[1]], lambda: cbirbench.create_index(kind)
    vectors = cbirbench.RealCodes(rng.integers(3, size=(different, 3)))
    database = vectors
    if kind == "quantised":
        choices = rng.integers(3, size=(different, 2), dtype=np.uint8)
        database = cbirbench.QuantisedCodes(choices, rng.integers(-2, 3, size=(2, 256, 3)).astype(np.float32))
    return (
        vectors[picks[0]],
        database[picks[1]],
        Chebyshev if kind == "plugin" else lambda: cbirbench.create_index(kind),
    )


def built(make, codes):
    index = make()
    index.build(codes)
    return index


def compare_with_deleting(scorer, queries, database, relevance):
    groups, scored = relevance.groups, []
    alone = {}
    for query in range(len(queries)):
        kept = np.flatnonzero((groups.database != groups.queries[query]) | (groups.queries[query] < 0))
        mine, theirs = relevance.queries[query : query + 1], relevance.database[kept]
        scored.append((theirs & mine).any() if relevance.multi_label else (theirs == mine).any())
        if scored[-1]:
            sites = Membership(relevance.sites.queries[[query]], relevance.sites.database[kept])
            alone[query] = scorer(queries[[query]], database[kept], Relevance(mine, theirs, 3, sites=sites))
    assert scored_queries(relevance).tolist() == scored
    if not alone:
        with pytest.raises(cbirbench.InputError, match="nothing can be scored"):
            scorer(queries, database, relevance)
        return
    result = scorer(queries, database, relevance)
    assert result.scored.tolist() == scored
    assert result.facts["chance"] == pytest.approx(np.mean([one.facts["chance"] for one in alone.values()]))
    for query, one in alone.items():
        expected = {name: values[0] for name, values in one.by_query.items() if not OVER_QUERIES.search(name)}
        assert {name: result.by_query[name][query] for name in expected} == pytest.approx(expected, abs=1e-12)


def relevance_for(rng, queries, rows, groups, several_labels=False):
    labels = rng.random((2, rows, 3)) < 0.4 if several_labels else rng.integers(3, size=(2, rows), dtype=np.int32)
    numbers = rng.integers(-1, groups, size=(2, rows)) if groups > 1 else np.zeros((2, rows), int)
    sites = rng.integers(-1, 2, size=(2, rows))
    numbers[0, 0] = groups  # one that the database lacks
    return Relevance(
        labels[0, :queries],
        labels[1],
        3,
        Membership(numbers[0, :queries], numbers[1]),
        Membership(sites[0, :queries], sites[1]),
    )


@pytest.mark.parametrize("kind", ["hamming", "l2", "quantised", "plugin"])
@settings(max_examples=20)
@given(
    st.integers(0, 10**6),
    st.sampled_from([6, 60]),
    st.sampled_from([2, 99]),
    st.sampled_from([1, 2, 20]),
    st.booleans(),
)
def test_it_equals_deleting_the_group(kind, seed, rows, different, groups, several_labels):
    rng = np.random.default_rng(seed)
    queries, database, make = sample(kind, rng, rows, different)

    def scorer(queries, database, relevance):
        return evaluate(built(make, database), queries, relevance, CUTOFFS, detailed=True)

    compare_with_deleting(scorer, queries[:6], database, relevance_for(rng, 6, rows, groups, several_labels))


@pytest.mark.parametrize(("different", "groups"), [(3000, 2), (3000, 900), (40, 3), (40, 900)])
@pytest.mark.parametrize("most_bins", [0, 9999], ids=["rows are listed", "kinds are counted"])
def test_groups_that_straddle_the_kernels_blocks(different, groups, most_bins, monkeypatch):
    monkeypatch.setattr("cbirbench.scoring.hamming_rankings._MOST_BINS", most_bins)
    monkeypatch.setattr("cbirbench.scoring.hamming_rankings._BINS_A_PLACE", 0)
    rng = np.random.default_rng(0)
    codes = cbirbench.pack(rng.integers(2, size=(different, 70)))[rng.integers(different, size=7000)]

    def scorer(queries, database, relevance):
        if relevance.groups:
            return evaluate(built(cbirbench.HammingIndex, database), queries, relevance, CUTOFFS)
        return evaluate(
            built(lambda: cbirbench.create_index("l1"), database.unpack()), queries.unpack(), relevance, CUTOFFS
        )

    compare_with_deleting(scorer, codes[:8], codes, relevance_for(rng, 8, 7000, groups))


@pytest.mark.parametrize("groups", [1, 2, 20])
def test_an_approximate_index_is_asked_for_enough_rows(groups):
    rng = np.random.default_rng(groups)
    queries, database, make = sample("l2", rng, 80, 50)

    def scorer(queries, database, relevance):
        index = built(make, database)
        return evaluate_approximate(index, index, queries, relevance, CUTOFFS)

    compare_with_deleting(scorer, queries[:10], database, relevance_for(rng, 10, 80, groups))


def look_alike_patients():
    """Each of 200 patients has a look of their own, and a label at random."""
    rng = np.random.default_rng(0)
    patients = np.arange(200).repeat(5)
    codes = rng.integers(2, size=(200, 64))[patients] ^ (rng.random((1000, 64)) < 0.05)
    return codes, rng.integers(2, size=200)[patients], np.char.add("p", patients.astype(str))


def test_labels_that_mean_nothing_score_chance(bench):
    codes, labels, patients = look_alike_patients()
    assert cbirbench.score(codes, labels, codes, labels)["precision@1"] == 1
    arrays = {"codes": codes, "labels": labels, "groups": patients}
    np.savez("codes.npz", **{f"{side}_{name}": arrays[name] for name in arrays for side in ("query", "database")})
    scores = json.loads(bench("score", "codes.npz", "--format", "json").out)
    assert scores["map"] == pytest.approx(scores["chance"], abs=0.01) and abs(scores["precision@1"] - 0.5) < 0.1
    assert scores["own_group_left_out"] is True and scores["database_size"] == 995


def test_images_of_unknown_patients_are_one_group():
    codes, labels, patients = look_alike_patients()
    blank, named = (np.where(np.arange(1000) < 300, name, patients) for name in ("", "unknown"))
    scores = [cbirbench.score(codes, labels, codes, labels, query_groups=g, database_groups=g) for g in (blank, named)]
    assert scores[0] == scores[1]


def test_bad_groups_name_their_cause():
    codes, labels, patients = look_alike_patients()
    for given_options, message in [
        ({"database_groups": None}, "database_groups is missing"),
        ({"query_groups": patients[:9]}, r"query_groups has shape \(9,\)"),
        ({"query_groups": np.arange(1000)}, "groups are strings and the other's are numbers"),
        ({"query_groups": [None, *patients[1:]]}, "query_groups has missing values"),
        ({"query_groups": np.char.upper(patients)}, "Name each group alike"),
        ({"own_rows": np.arange(1000)}, "Give neither own_rows"),
        ({"leave_own_out": False}, "Give neither own_rows"),
    ]:
        options = {"query_groups": patients, "database_groups": patients} | given_options
        with pytest.raises(cbirbench.InputError, match=message):
            cbirbench.score(codes, labels, codes, labels, **options)
