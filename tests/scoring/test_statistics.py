"""Intervals and tests, in simulations whose truth is known. Run with -s to see the figures."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from cbirbench.scoring.classification import Predictions, classification_scores
from cbirbench.scoring.statistics import Estimate, estimate, leading_rows

RUNS = 2000  # of each setting, over all its methods
GROUP, QUERY, METHOD, SEED, TRAINING = 0.5, 1.0, 0.5, 0.15, 0.15  # deviations, on the logit scale
# The level of the scores, on the logit scale, and the share of the noise of seeds and training that runs have.
CONDITIONS = {"noisy": (1.5, 1.0), "quiet": (1.5, 0.2), "near 1": (4.0, 1.0)}
SPLITS = ["by group", "by image", "folds", "fixed"]


class Simulation:
    """Benchmarks of methods whose true scores are known, with one row of each array a benchmark.

    A score is expit(level + effects), with effects of the query and its group that all methods share; effects of both
    that are the method's own; one of the seed; and one of the training images, which overlapping splits share.
    A random split draws a third of the data, so that its queries are `groups` groups, or as many images as those hold.
    """

    def __init__(self, split, groups, repeats, condition, benchmarks):
        self.rng, self.benchmarks, self.split = np.random.default_rng([groups, repeats]), benchmarks, split
        self.level, self.noise = CONDITIONS[condition]
        total = 3 * groups if split.startswith("by") else groups
        self.members = np.repeat(np.arange(total), self.rng.integers(3, 10, total))
        if split == "by image":
            total, self.members = len(self.members), np.arange(len(self.members))
        if split.startswith("by"):
            self.queries = [np.isin(self.members, self.rng.permutation(total)[: total // 3]) for _ in range(repeats)]
        else:
            self.queries = [(self.members % 5 == repeat % 5) | (split == "fixed") for repeat in range(repeats)]
        self.shared = self._effects()

    def _effects(self):
        of_groups = self.rng.normal(0, GROUP, (self.benchmarks, self.members.max() + 1))
        return of_groups[:, self.members] + self.rng.normal(0, QUERY, (self.benchmarks, len(self.members)))

    def method(self, handicap=0.0):
        """Its scores in each repeat. A fixed split has one training set, which is then part of the truth."""
        own = self.level - handicap + self.shared + METHOD * self._effects()
        usefulness, scores = self.rng.normal(0, TRAINING, own.shape), []
        for queries in self.queries:
            trained = usefulness[:, ~queries].sum(axis=1) / np.sqrt(max(1, (~queries).sum()))
            run = self.noise * (self.rng.normal(0, SEED, self.benchmarks) + trained)
            scores.append(expit(own[:, queries] + run[:, None]))
        return scores

    def truth(self):
        of_runs = self.noise**2 * (SEED**2 + (0 if self.split == "fixed" else TRAINING**2))
        deviation = np.sqrt((GROUP**2 + QUERY**2) * (1 + METHOD**2) + of_runs)
        points, weights = np.polynomial.hermite_e.hermegauss(60)
        return np.average(expit(self.level + deviation * points), weights=weights)

    def estimate(self, values):
        runs = [len(self.queries[fold::5]) for fold in range(5)]
        weights = [1 / runs[repeat % 5] for repeat in range(len(values))] if self.split == "folds" else None
        return estimate(values, [self.members[rows] for rows in self.queries], self.split != "fixed", weights)

    def marks(self, methods):
        """A (benchmarks, methods) mask of those that get the mark."""
        order = np.argsort([-self.estimate(scores).mean for scores in methods], axis=0).T
        ranked = [np.take_along_axis(np.stack(one, axis=1), order[..., None], 1) for one in zip(*methods, strict=True)]
        gaps = self.estimate([(one[:, 1:] - one[:, :1]).reshape(-1, one.shape[2]) for one in ranked])
        parts = [part.reshape(self.benchmarks, -1) for part in vars(gaps).values()]
        leading = np.array([leading_rows(Estimate(*of_one)) for of_one in zip(*parts, strict=True)])
        return np.argsort(order, axis=1) < leading[:, None]


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("groups", [10, 50])
@pytest.mark.parametrize(("split", "repeats"), [*((split, n) for split in SPLITS for n in (3, 5)), ("folds", 7)])
def test_intervals_cover_the_truth(split, repeats, groups, condition):
    simulation = Simulation(split, groups, repeats, condition, RUNS)
    low, high = simulation.estimate(simulation.method()).interval()
    covered = np.mean((low <= simulation.truth()) & (simulation.truth() <= high))
    print(f"\ncover: {split}, {groups=}, {repeats=}, {condition}: {covered:.1%}")
    # The aim is 93% to 98%. Quiet runs and too few folds miss it on the wide side, as docs/statistics.md says.
    too_wide = condition == "quiet" or (split, repeats) == ("folds", 3)
    assert 0.93 <= covered <= (0.995 if too_wide else 0.98)


@pytest.mark.parametrize("rows", [2, 5, 20])
@pytest.mark.parametrize("groups", [10, 50])
@pytest.mark.parametrize("repeats", [3, 5])
@pytest.mark.parametrize("split", SPLITS)
def test_one_of_many_equal_rows_seldom_loses_its_mark(split, repeats, groups, rows):
    simulation = Simulation(split, groups, repeats, "noisy", RUNS // rows)
    lost = 1 - simulation.marks([simulation.method() for _ in range(rows)]).mean(axis=1)
    print(f"\nlost: {split}, {groups=}, {repeats=}, {rows=}: {lost.mean():.1%} ± {stats.sem(lost):.1%}")
    assert lost.mean() <= 0.05 + 2 * stats.sem(lost)


@pytest.mark.parametrize("groups", [10, 50])
@pytest.mark.parametrize("repeats", [3, 5])
@pytest.mark.parametrize("split", SPLITS)
def test_two_equal_rows_are_seldom_found_to_differ(split, repeats, groups):
    simulation = Simulation(split, groups, repeats, "noisy", RUNS)
    gaps = simulation.estimate([a - b for a, b in zip(simulation.method(), simulation.method(), strict=True)])
    differ = np.mean(abs(gaps.mean) > gaps.test_margin())
    print(f"\ndiffer: {split}, {groups=}, {repeats=}: {differ:.1%}")
    assert differ <= 0.06  # 5%, and two standard errors


def test_slides_that_differ_do_not_count_twice_when_they_make_the_folds():
    """No run has any noise, and each fold's two slides nearly cancel, so the ten slides are all the evidence."""
    slides = -0.25 + np.array([[0.1, -0.06], [0.2, -0.2], [0.25, -0.3], [0.05, -0.05], [0.15, -0.1]])
    gaps = estimate([fold[None] for fold in slides], np.arange(10).reshape(5, 2), True, [1] * 5)
    assert gaps.test_variance == pytest.approx(stats.sem(slides.ravel()) ** 2)


@pytest.mark.parametrize("repeats", [3, 5])
@pytest.mark.parametrize("split", SPLITS)
def test_twenty_far_weaker_rows_change_no_mark(split, repeats):
    simulation = Simulation(split, 10, repeats, "quiet", 100)
    close = [simulation.method(handicap) for handicap in (0, 0, 0.3, 0.6, 0.9)]
    alone, crowded = simulation.marks(close), simulation.marks([*close, *(simulation.method(3) for _ in range(20))])
    changed = (alone != crowded[:, :5]).any(axis=1).mean()
    print(
        f"\nweak: {split}, {repeats=}: {changed:.0%} of boards change; {crowded[:, 5:].mean():.0%} of weak rows marked"
    )
    assert alone[:, :2].mean() > 0.9 and alone[:, -1].mean() < 0.9
    if (split, repeats) == ("folds", 3):  # six groups in all, which cannot always show even these rows to be worse
        assert changed <= 0.02 and crowded[:, 5:].mean() < 0.125
    else:
        assert changed == 0 and not crowded[:, 5:].any()


def test_with_one_repeat_and_no_groups_it_is_students_test():
    values = np.random.default_rng(0).normal(-0.05, 0.2, (200, 30))
    found = estimate([values], [np.arange(30)], False)
    assert found.margin() == pytest.approx(stats.t.ppf(0.975, 29) * stats.sem(values, axis=1), rel=1e-4)
    alone = [leading_rows(estimate([row[None]], [np.arange(30)], False)) == 1 for row in values]
    assert alone == (stats.ttest_1samp(values, 0, axis=1, alternative="less").pvalue < 0.05).tolist()


@pytest.mark.parametrize(
    ("p_values", "leading"),
    [
        ([0.3, 0.02, 0.018], 4),  # 0.018 is over 0.05 / 3
        ([0.3, 0.02, 0.016], 2),  # the last goes at 0.05 / 3, and then the third at 0.05 / 2
        ([0.04, 0.02, 0.016], 1),
        ([0.3, 0.001, 0.2], 2),  # a noisy row below a worse one is not marked
    ],
)
def test_the_mark_steps_down_as_holms_does(p_values, leading):
    ones = np.ones(3)
    assert leading_rows(Estimate(stats.t.ppf(p_values, 9), ones, 9 * ones, ones, 9 * ones, 10 * ones)) == leading


def test_repeating_the_same_queries_does_not_narrow_an_interval():
    values, groups = np.random.default_rng(0).random((1, 40)), np.arange(40)
    once = estimate([values], [groups], False).margin()
    assert estimate([values] * 5, [groups] * 5, False).margin() == pytest.approx(once)


def test_a_fold_for_each_group_is_students_interval_over_the_groups():
    values = np.random.default_rng(0).random((12, 1, 6))
    found = estimate(list(values), [np.full(6, group) for group in range(12)], True, [1] * 12)
    assert found.margin() == pytest.approx(stats.t.ppf(0.975, 11) * stats.sem(values.mean(axis=2)), rel=1e-4)


def test_a_perfect_score_on_few_queries_is_not_certain():
    low, high = estimate([np.ones((1, 20))], [np.arange(20)], False).interval()
    assert (low[0], high[0]) == pytest.approx((20 / (20 + stats.t.ppf(0.975, 19) ** 2), 1), rel=1e-4)


@pytest.mark.parametrize("groups", [[0, 1] * 10, [0] * 18 + [1, 2]])
def test_too_few_groups_give_no_interval(groups):
    for values in (np.random.default_rng(0).random((1, 20)), np.ones((1, 20))):
        assert np.isnan(estimate([values], [np.array(groups)], False).interval()).all()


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
