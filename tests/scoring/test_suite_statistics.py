"""A suite's score and interval, against plain loops, a bootstrap and a simulation. Run with -s to see the figures."""

import numpy as np
import pytest

from cbirbench.scoring.suite_statistics import TaskQueries, queries_by_class, suite_estimate

RUNS, REPEATS = 1000, 5


def task(name, rows, groups, labels, repeats=None, pooled=False, counted=None):
    """`groups` and `labels` are the dataset's."""
    repeats = np.zeros(len(rows), int) if repeats is None else repeats
    classes = labels.shape[1] if labels.ndim == 2 else labels.max() + 1
    counted = np.ones(classes, bool) if counted is None else np.array(counted)
    units, differ = np.searchsorted(groups, groups[rows]), bool(repeats.any())
    weights = [1] * REPEATS if pooled else None
    return TaskQueries(name, rows, units, repeats, labels[rows], np.ones(len(rows), bool), counted, weights, differ)


def test_a_score_by_hand():
    labels, values = np.array([0, 0, 1, 0, 1, 2]), np.array([[0.2, 0.4, 1.0, 0.9, 0.0, 0.7]])
    queries = "d", np.arange(6), np.arange(6), labels, np.array([0, 0, 0, 1, 1, 1])
    assert task(*queries, pooled=True, counted=[True, True, False]).score(values) == pytest.approx((0.5 + 0.5) / 2)
    assert task(*queries, counted=[True, True, False]).score(values) == pytest.approx((0.65 + 0.45) / 2)
    several = np.array([[1, 0], [1, 1], [0, 1]], bool)
    assert task("d", np.arange(3), np.arange(3), several).score(values[:, :3]) == pytest.approx((0.3 + 0.7) / 2)


def test_a_query_that_every_repeat_has_counts_once():
    assert queries_by_class(np.tile([4, 7, 9], 5), np.tile([0, 0, 2], 5), 3).tolist() == [2, 0, 1]


@pytest.fixture
def two_datasets():
    """The first has two tasks, whose values rise and fall together. Returns them, and the score of any resample."""
    rng, tasks, values, members = np.random.default_rng(0), [], [], {}
    for name, count, parts in (("one", 150, [1, 2]), ("other", 120, [1])):
        members[name] = groups = np.repeat(np.arange(count), rng.integers(1, 6, count))
        labels, effects = rng.choice(3, count, p=[0.6, 0.25, 0.15])[groups], rng.normal(0, 0.12, count)[groups]
        for step in parts:
            rows = np.arange(0, len(groups), step)
            tasks.append(task(name, rows, groups, labels))
            values.append((0.3 + 0.2 * labels + effects + rng.normal(0, 0.03, len(groups)))[None, rows])
    shares = [0.25, 0.5, 0.25]

    def score(draws):
        total = 0
        for one, share, (own,) in zip(tasks, shares, values, strict=True):
            times = draws[one.dataset][members[one.dataset][one.rows]]
            total += share * np.mean([np.average(own, weights=times * (one.labels == c)) for c in range(3)])
        return total

    return tasks, shares, values, score, {"one": np.ones(150), "other": np.ones(120)}


def test_the_interval_agrees_with_a_bootstrap_of_groups_across_tasks(two_datasets):
    tasks, shares, values, score, once = two_datasets
    rng = np.random.default_rng(1)
    draws = [{name: rng.multinomial(len(g), g / len(g)) for name, g in once.items()} for _ in range(2000)]
    resampled, found = list(map(score, draws)), suite_estimate(tasks, shares, values)
    print(f"\nerror: {np.sqrt(found.variance[0]):.5f}, by the bootstrap {np.std(resampled):.5f}")
    assert found.mean == pytest.approx(score(once))
    assert np.sqrt(found.variance) == pytest.approx(np.std(resampled), rel=0.08)
    assert np.ravel(found.interval()) == pytest.approx(np.percentile(resampled, [2.5, 97.5]), abs=0.003)


def test_the_variance_is_that_of_leaving_each_group_out_of_all_its_tasks(two_datasets):
    tasks, shares, values, score, once = two_datasets
    variance = 0
    for name, groups in once.items():
        changes = np.array([score(once | {name: groups - left_out}) - score(once) for left_out in np.eye(len(groups))])
        variance += (changes**2).sum() * (len(groups) - 1) / len(groups)
    assert suite_estimate(tasks, shares, values).variance == pytest.approx(variance, rel=1e-3)


def test_a_dataset_of_two_groups_gives_no_interval():
    few = task("d", np.arange(8), np.repeat([0, 1], 4), np.tile([0, 1], 4))
    assert np.isnan(suite_estimate([few], [1], [np.random.default_rng(0).random((1, 8))]).interval()).all()


def simulated(groups, noise, class_effects):
    """A suite of three datasets whose true score is 0.5, with one row of each array a benchmark.

    Each has five folds, on which half the training noise is shared. Two also have new classes, drawn in each repeat.
    The first has `groups` groups of several classes each, and the others 200 of one class, of which some are rare.
    """
    rng, tasks, values, shares = np.random.default_rng([groups, round(1000 * noise)]), [], [], []
    for name, count in (("slides", groups), ("lesions", 200), ("knees", 200)):
        members = np.repeat(np.arange(count), rng.integers(20, 60, count) if name == "slides" else 2)
        labels = rng.choice(4, count, p=[0.6, 0.2, 0.1, 0.1])[members]
        if name == "slides":
            labels = np.concatenate([rng.choice(4, size, p=rng.dirichlet([1] * 4)) for size in np.bincount(members)])
        of_classes = rng.normal(0, class_effects, (RUNS, 4))
        own = 0.5 + (of_classes - of_classes.mean(axis=1, keepdims=True))[:, labels]
        own = own + rng.normal(0, 0.08, (RUNS, count))[:, members] + rng.normal(0, 0.08, own.shape)
        own += rng.normal(0, 0.05, (RUNS, count, 4))[:, members, labels]
        folds = members % REPEATS
        searched = np.array([rng.permutation(4) < 2 for _ in range(REPEATS)])
        for kind in ["known", "new"] if name != "knees" else ["known"]:
            rows = np.flatnonzero(searched[folds, labels] | (kind == "known"))
            usefulness = rng.normal(0, noise / np.sqrt(2), (RUNS, REPEATS))
            of_runs = rng.normal(0, noise, (RUNS, REPEATS)) + np.roll(usefulness, 1, 1) + np.roll(usefulness, 2, 1)
            tasks.append(task(name, rows, members, labels, folds[rows], pooled=kind == "known"))
            values.append(own[:, rows] + of_runs[:, folds[rows]])
            shares.append(1 / 6 if kind == "known" else 1 / 4)
    return suite_estimate(tasks, shares, values)


@pytest.mark.parametrize("class_effects", [0, 0.05])
@pytest.mark.parametrize("noise", [0.003, 0.02])
@pytest.mark.parametrize("groups", [10, 50])
def test_intervals_cover_the_truth(groups, noise, class_effects):
    found = simulated(groups, noise, class_effects)
    low, high = found.interval()
    covered, differ = np.mean((low <= 0.5) & (high >= 0.5)), np.mean(abs(found.mean - 0.5) > found.test_margin())
    print(f"\n{groups=}, {noise=}, {class_effects=}: covered {covered:.1%}, tested as different {differ:.1%}")
    assert 0.93 <= covered < 1 and differ <= 0.05
