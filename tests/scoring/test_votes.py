from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support
from sklearn.neighbors import KNeighborsClassifier

import cbirbench
from cbirbench.scoring.health import code_health
from cbirbench.scoring.metrics import evaluate
from cbirbench.scoring.neighbours import Neighbours
from cbirbench.scoring.relevance import Relevance
from cbirbench.scoring.votes import vote


def shares(distances, labels, classes=3, copies=None):
    order, copies = np.argsort(distances), np.array(copies or [1] * len(labels), np.int32)
    near = Neighbours.of(1, np.zeros(len(order), int), np.array(distances)[order], order, copies[order])
    out = np.zeros((3, classes))
    for row, voters in zip(out, (1, 3, 5), strict=True):
        predictions = vote(near, np.array(labels, np.int32)[order], classes, voters)
        row[predictions.classes] = predictions.shares
    return out.tolist()


def test_tied_images_share_the_places_that_are_left():
    # The top 3 is one image of class 0, and two places shared by three of class 1 and one of class 2.
    assert shares([0, 1, 1, 1, 1, 9], [0, 1, 1, 1, 2, 0]) == [[1, 0, 0], [0, 1, 0], [0, 1, 0]]


def test_classes_that_draw_share_the_prediction():
    assert shares([1, 1], [0, 2]) == [[0.5, 0, 0.5]] * 3


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2)), min_size=1, max_size=12), st.randoms())
def test_row_order_does_not_change_a_vote(rows, random):
    assert shares(*zip(*rows, strict=True)) == shares(*zip(*random.sample(rows, len(rows)), strict=True))


def test_an_image_with_copies_votes_for_each():
    # The top 3 is one of class 0 and two of class 1. The top 5 adds two more of class 0.
    assert shares([0, 1, 2], [0, 1, 0], copies=[1, 2, 9]) == [[1, 0, 0], [0, 1, 0], [1, 0, 0]]


def votes_by_counting(distances, labels, voters, classes):
    places = min(voters, len(distances))
    cut = sorted(distances)[places - 1]
    inside, tied = labels[distances < cut], labels[distances == cut]
    votes = [
        sum(inside == c) + Fraction(int(sum(tied == c)) * (places - len(inside)), len(tied)) for c in range(classes)
    ]
    winners = np.array(votes) == max(votes)
    return winners / winners.sum()


@given(st.integers(0, 1000), st.sampled_from([2, 8, 70]), st.sampled_from([1, 4, 30, 400]), st.sampled_from([2, 200]))
def test_repeated_codes_vote_and_score_as_if_each_were_alone(seed, bits, rows, different):
    rng = np.random.default_rng(seed)
    codes = rng.integers(2, size=(different, bits))[rng.integers(different, size=20 + rows)]
    labels = rng.integers(3, size=20 + rows, dtype=np.int32)
    labels[0] = labels[20]
    index = cbirbench.create_index("hamming")
    index.build(codes[20:])
    result = evaluate(index, codes[:20], Relevance(labels[:20], labels[20:], 3), [3], detailed=True)
    distances = (codes[:20, None] != codes[20:]).sum(axis=2)
    for voters in (1, 3, 5):
        found, predictions = np.zeros((20, 3)), result.predictions[f"vote{voters}"]
        found[predictions.queries, predictions.classes] = predictions.shares
        assert found == pytest.approx(np.array([votes_by_counting(row, labels[20:], voters, 3) for row in distances]))

    by_sorting = cbirbench.create_index("l1")
    by_sorting.build(codes[20:])
    expected = evaluate(by_sorting, codes[:20], Relevance(labels[:20], labels[20:], 3), [3], detailed=True)
    for name, values in expected.by_query.items():
        assert result.by_query[name] == pytest.approx(values, abs=1e-12, nan_ok=True)
    for name, curve in expected.curves.items():
        assert result.curves[name] == pytest.approx(curve, abs=1e-12)


@pytest.mark.parametrize("voters", [1, 3, 5])
def test_without_ties_it_agrees_with_scikit_learn(voters):
    rng = np.random.default_rng(0)
    labels = (rng.random(260) < 0.3).astype(np.int32)
    vectors = rng.normal(size=(260, 4)) + labels[:, None]
    index = cbirbench.create_index("l2")
    index.build(vectors[60:])
    result = evaluate(index, vectors[:60], Relevance(labels[:60], labels[60:], 2), [1], detailed=True)
    predicted = KNeighborsClassifier(voters).fit(vectors[60:], labels[60:]).predict(vectors[:60])
    expected = precision_recall_fscore_support(labels[:60], predicted, average=None)
    for metric, values in zip(("precision", "recall", "f1"), expected, strict=False):
        assert result.by_class[f"vote{voters}-{metric}"] == pytest.approx(values)
    assert result.metrics[f"vote{voters}-accuracy"] == pytest.approx((predicted == labels[:60]).mean())


def test_health_counts_codes_and_dead_bits():
    codes = cbirbench.pack([[1, 0, 0, 1], [1, 1, 0, 1], [1, 0, 0, 1], [1, 1, 0, 0]])
    assert code_health(codes, np.array([0, 1, 0, 1])) == (3, 2, False)
    assert code_health(codes[[0, 0, 0, 0]], np.array([0, 1, 0, 1])) == (1, 4, True)


def test_one_code_for_a_very_common_class_is_no_collapse():
    labels = np.array([0] * 96 + [1] * 4)
    assert code_health(cbirbench.pack(labels[:, None]), labels) == (2, 0, False)


def test_two_codes_for_eight_classes_are_a_collapse_unless_there_is_only_one_bit():
    labels = np.arange(80) % 8
    assert [code_health(cbirbench.pack(np.tile(labels[:, None] < 4, bits)), labels)[2] for bits in (64, 1)] == [
        True,
        False,
    ]
