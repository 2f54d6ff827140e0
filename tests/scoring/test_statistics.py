"""Intervals and tests, in simulations whose truth is known. Run with -s to see the figures."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from cbirbench.scoring.classification import Predictions, classification_scores
from cbirbench.scoring.statistics import estimate

WORLDS = 2000
GROUP, QUERY, METHOD, SEED, TRAINING = 0.5, 1.0, 0.5, 0.15, 0.3  # deviations, on the logit scale
LEVEL = 1.5


def simulate(groups, repeats, methods, by_group):
    """Each method's scores for each repeat, with one row a world, and the queries' groups.

    All methods are equally good. A score is expit(LEVEL + effects), with effects of the query and its group that all
    methods share; effects of both that are the method's own; one of the seed; and one of the training images,
    which overlapping splits share. With `by_group`, a split draws `groups` of three times as many.
    """
    rng = np.random.default_rng([groups, repeats])
    total = groups * (3 if by_group else 1)
    members = np.repeat(np.arange(total), rng.integers(10, 30, total) * (1 if by_group else 3))

    def effects():
        return rng.normal(0, GROUP, (WORLDS, total))[:, members] + rng.normal(0, QUERY, (WORLDS, len(members)))

    splits = [
        np.isin(members, rng.permutation(total)[:groups]) if by_group else rng.random(len(members)) < 1 / 3
        for _ in range(repeats)
    ]
    shared, scores = effects(), []
    for _ in range(methods):
        own, usefulness = shared + METHOD * effects(), rng.normal(0, TRAINING, (WORLDS, len(members)))
        trained = [usefulness[:, ~split].sum(1) / np.sqrt((~split).sum()) / 2 for split in splits]
        runs = [rng.normal(0, SEED, WORLDS) + effect for effect in trained]
        scores.append([expit(LEVEL + own[:, split] + run[:, None]) for split, run in zip(splits, runs, strict=True)])
    return scores, [members[split] for split in splits]


def truth():
    deviation = np.sqrt((GROUP**2 + QUERY**2) * (1 + METHOD**2) + SEED**2 + TRAINING**2 / 4)
    return stats.norm(LEVEL, deviation).expect(expit)


@pytest.mark.parametrize("by_group", [True, False])
@pytest.mark.parametrize("repeats", [3, 5])
@pytest.mark.parametrize("groups", [3, 10, 50])
def test_intervals_cover_and_equal_methods_are_seldom_called_different(groups, repeats, by_group):
    scores, members = simulate(groups, repeats, 3, by_group)
    low, high = estimate(scores[0], members, 0.5).interval()
    covered = np.mean((low <= truth()) & (truth() <= high))
    gaps = [estimate(list(map(np.subtract, *pair)), members, 0.5) for pair in itertools.combinations(scores, 2)]
    of_two, of_three = gaps[0].differs_from_zero(2).mean(), np.any([gap.differs_from_zero(3) for gap in gaps], 0).mean()
    needed = gaps[0].margin() - gaps[0].mean
    print(
        f"\n{groups=} {repeats=} {by_group=}: cover {covered:.1%}, false {of_two:.1%} of 2 and {of_three:.1%} of 3, "
        f"gap found 4 times in 5: {np.quantile(needed, 0.8):.3f}"
    )
    assert covered >= 0.93 and max(of_two, of_three) <= 0.06 and np.quantile(needed, 0.8) < 0.3


def test_with_one_repeat_and_no_groups_it_is_students_test():
    values = np.random.default_rng(0).normal(0.05, 0.2, (200, 30))
    found = estimate([values], [np.arange(30)], 0)
    assert found.margin() == pytest.approx(stats.t.ppf(0.975, 29) * stats.sem(values, axis=1), rel=1e-4)
    chances = stats.ttest_1samp(values, 0, axis=1).pvalue
    assert np.array_equal(found.differs_from_zero(2), chances < 0.05)
    assert np.array_equal(found.differs_from_zero(5), chances < 0.005)


def test_repeating_the_same_queries_does_not_narrow_an_interval():
    values, groups = np.random.default_rng(0).random((1, 40)), np.arange(40)
    assert estimate([values] * 5, [groups] * 5, 0).margin() == pytest.approx(estimate([values], [groups], 0).margin())


def test_a_perfect_score_on_few_queries_is_not_certain():
    low, high = estimate([np.ones((1, 20))], [np.arange(20)], 0).interval()
    assert (low[0], high[0]) == pytest.approx((20 / (20 + stats.t.ppf(0.975, 19) ** 2), 1), rel=1e-4)


@pytest.mark.parametrize("groups", [[0, 1] * 10, [0] * 18 + [1, 2]])
def test_too_few_groups_give_no_interval(groups):
    for values in (np.random.default_rng(0).random((1, 20)), np.ones((1, 20))):
        assert np.isnan(estimate([values], [np.array(groups)], 0).interval()).all()


def test_the_error_of_f1_agrees_with_the_bootstrap():
    from sklearn.metrics import f1_score

    rng = np.random.default_rng(0)
    labels = rng.choice(3, 400, p=[0.7, 0.2, 0.1])
    predicted = np.where(rng.random(400) < 0.7, labels, rng.integers(3, size=400))
    by_query, _ = classification_scores(Predictions.of(np.eye(3)[predicted]), labels, np.ones(400, bool), 3)
    resampled = [
        f1_score(labels[rows], predicted[rows], average="macro") for rows in rng.integers(400, size=(600, 400))
    ]
    assert by_query["f1"].mean() == pytest.approx(f1_score(labels, predicted, average="macro"))
    assert stats.sem(by_query["f1"]) == pytest.approx(np.std(resampled), rel=0.1)
