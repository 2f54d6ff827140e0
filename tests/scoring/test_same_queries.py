"""Intervals when five repeats rotate their training folds under the same queries, as with `--test-site`."""

import numpy as np
import pytest
from scipy.special import expit

from cbirbench.scoring.statistics import estimate

RUNS = 2000
GROUP, QUERY, DATABASE = 0.5, 1.0, 0.3  # deviations on the logit scale. The last is of a query in one repeat


@pytest.mark.parametrize("of_runs", [0.03, 0.15])
@pytest.mark.parametrize("groups", [10, 50])
def test_intervals_cover_the_truth(groups, of_runs):
    """`of_runs` is the deviation that the seed causes, and also the one that the training folds cause."""
    rng = np.random.default_rng(groups)
    members = np.repeat(np.arange(groups), rng.integers(3, 10, groups))
    shape = RUNS, len(members)
    queries = 1.5 + rng.normal(0, GROUP, (RUNS, groups))[:, members] + rng.normal(0, QUERY, shape)
    folds = rng.normal(0, of_runs, (5, RUNS, 1))
    runs = (folds + np.roll(folds, 1, axis=0)) / np.sqrt(2) + rng.normal(0, of_runs, folds.shape)
    scores = [expit(queries + run + rng.normal(0, DATABASE, shape)) for run in runs]
    low, high = estimate(scores, [members] * 5, splits_differ=True).interval()

    points, weights = np.polynomial.hermite_e.hermegauss(60)
    deviation = np.sqrt(GROUP**2 + QUERY**2 + DATABASE**2 + 2 * of_runs**2)
    truth = np.average(expit(1.5 + deviation * points), weights=weights)
    covered = np.mean((low <= truth) & (truth <= high))
    print(f"\ncover: {groups=}, {of_runs=}: {covered:.1%}")
    assert 0.93 <= covered <= 0.99  # noisy runs on many groups are a little wider than the aim of 98%
