"""Intervals and paired tests that allow for seeds, for queries that come in groups, and for overlapping splits.

docs/statistics.md gives the formulas and how well they do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

LEVEL = 0.95
FEWEST_GROUPS = 3
_FEWEST_EFFECTIVE_GROUPS = 2
# Splits that share training images vary less than fresh data would. This much of their variance is added for that.
_SHARED_TRAINING = 0.5
_CAUTION = 1.25  # standard errors; with 1, equal rows on five folds lost their mark 6.2% of the time
_ROUNDING = 1e-7  # values by query are stored as float32
_TINY = 1e-30


def _t(freedom: np.ndarray) -> np.ndarray:
    """Rounded, so that published tables do not depend on SciPy's version."""
    return stdtrit(np.maximum(freedom, 1), (1 + LEVEL) / 2).round(4)


@dataclass(frozen=True)
class Estimate:
    """One entry a metric. The variances are those of the mean, and are NaN if there are too few groups."""

    mean: np.ndarray
    variance: np.ndarray
    freedom: np.ndarray  # Welch's degrees of freedom
    test_variance: np.ndarray  # for differences between rows, in which training noise has a larger part
    test_freedom: np.ndarray
    effective_groups: np.ndarray

    def margin(self) -> np.ndarray:
        """Half the width of a two-sided interval."""
        return _t(self.freedom) * np.sqrt(self.variance)

    def test_margin(self) -> np.ndarray:
        """The same for a difference between two rows. The mark rests on the same variance."""
        return _t(self.test_freedom) * np.sqrt(self.test_variance)

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Wilson's interval at the sample size that would give this margin, since scores lie from 0 to 1."""
        mean, margin = self.mean.clip(0, 1), self.margin()
        spread = mean * (1 - mean)
        at_an_end = np.where(np.isnan(margin), np.nan, _t(self.effective_groups - 1) ** 2 / self.effective_groups)
        pull = np.where(spread < 1e-9, at_an_end, margin**2 / np.maximum(spread, 1e-9))
        centre, half = (mean + pull / 2) / (1 + pull), np.sqrt(pull * spread + pull**2 / 4) / (1 + pull)
        return np.minimum(centre - half, mean).clip(0), np.maximum(centre + half, mean).clip(max=1)


@dataclass(frozen=True)
class Noise:
    """The parts of a mean's variance, with one entry a metric."""

    from_queries: np.ndarray
    query_freedom: np.ndarray
    between_repeats: np.ndarray
    repeat_freedom: np.ndarray
    explained: np.ndarray  # how much of `between_repeats` their different queries give, which is counted already
    doubt: np.ndarray  # how much of that a test does not trust
    effective_groups: np.ndarray

    @classmethod
    def of_sum(cls, parts: Sequence["Noise"], shares: Sequence[float]) -> "Noise":
        """For a weighted mean of independent means, with Satterthwaite's degrees of freedom."""
        squares = np.square(shares)[:, None]

        def added(variances: list[np.ndarray], freedoms: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            each = squares * variances
            freedom = each.sum(axis=0) ** 2 / ((each**2 / freedoms).sum(axis=0) + _TINY)
            return each.sum(axis=0), np.maximum(freedom, np.min(freedoms, axis=0))

        return cls(
            *added([part.from_queries for part in parts], [part.query_freedom for part in parts]),
            *added([part.between_repeats for part in parts], [part.repeat_freedom for part in parts]),
            (squares * [part.explained for part in parts]).sum(axis=0),
            np.linalg.norm(squares * [part.doubt for part in parts], axis=0),
            1 / (squares / [part.effective_groups for part in parts]).sum(axis=0),
        )

    def around(self, mean: np.ndarray) -> Estimate:
        queries, between = self.from_queries, self.between_repeats
        variance = queries + np.maximum(between - self.explained, 0)
        welch = variance**2 / (queries**2 / self.query_freedom + between**2 / self.repeat_freedom + _TINY)
        freedom = np.maximum(welch, np.minimum(self.query_freedom, self.repeat_freedom))

        from_training = np.maximum(between - self.explained + self.doubt, 0)
        # Welch's formula squares the two shares, and then rejects too often with three repeats. A test does not.
        share = from_training / (queries + from_training + _TINY)
        test_freedom = 1 / ((1 - share) / self.query_freedom + share / self.repeat_freedom)
        return Estimate(mean, variance, freedom, queries + from_training, test_freedom, self.effective_groups)


def estimate(
    values: Sequence[np.ndarray],
    groups: Sequence[np.ndarray],
    splits_differ: bool,
    fold_weights: Sequence[float] | None = None,
) -> Estimate:
    """From (metrics, queries) values and the queries' groups, for each repeat.

    Repeats count alike, unless they are folds. Then all queries are pooled, each with the weight of its repeat.
    """
    table, sizes = np.hstack(values), [len(numbers) for numbers in groups]
    known, repeat_of = ~np.isnan(table), np.repeat(np.arange(len(values)), sizes)
    if fold_weights is None:
        weights = known / np.repeat(_sums(known, repeat_of), sizes, axis=1)
    else:
        weights = known * np.repeat(np.asarray(fold_weights, float), sizes)
    weights /= weights.sum(axis=1, keepdims=True)
    table = np.where(known, table, 0)
    noise = noise_of(table, weights, np.concatenate(groups), repeat_of, splits_differ)
    return noise.around((weights * table).sum(axis=1))


def noise_of(
    table: np.ndarray, weights: np.ndarray, groups: np.ndarray, repeat_of: np.ndarray, splits_differ: bool
) -> Noise:
    """From (metrics, queries) values with weights that add up to 1, and each query's group and repeat, from 0."""
    repeats = int(repeat_of.max()) + 1
    pulls = weights * (table - (weights * table).sum(axis=1, keepdims=True))  # how far each query moves the mean

    _, group_of = np.unique(groups, return_inverse=True)
    group_pulls, shares = _sums(pulls, group_of), _sums(weights, group_of)

    effective = 1 / (shares**2).sum(axis=1)
    enough = ((shares > 0).sum(axis=1) >= FEWEST_GROUPS) & (effective >= _FEWEST_EFFECTIVE_GROUPS)
    # A group that several repeats share is left out of all of them at once.
    from_queries = np.where(enough, _jackknife(shares, group_pulls**2), np.nan)
    query_freedom = np.maximum(effective - 1, 1)
    if repeats == 1:
        none = np.zeros(len(table))
        return Noise(from_queries, query_freedom, none, query_freedom, none, none, effective)

    scale = 1 + repeats * _SHARED_TRAINING if splits_differ else 1
    between_repeats = scale * _jackknife(_sums(weights, repeat_of), _sums(pulls, repeat_of) ** 2)
    # Repeats also differ because their queries do, and that much is in `from_queries` already.
    cells, cell_of = np.unique(group_of * repeats + repeat_of, return_inverse=True)  # one group in one repeat
    uneven = repeats * _sums(_sums(pulls, cell_of) ** 2, cells // repeats) - group_pulls**2
    explained = scale * _jackknife(shares, uneven) / (repeats - 1)
    # Few repeats cannot show how much of their spread the queries explain, unless each repeat is one group.
    # So a test takes off less, in step with the relative standard error of that spread.
    of_one_group = (_sums(weights, cell_of) ** 2).sum(axis=1) / (_sums(weights, repeat_of) ** 2).sum(axis=1)
    error = np.sqrt(2 * np.maximum(1 - of_one_group, 0) / (repeats - 1))
    doubt, repeat_freedom = explained * np.minimum(_CAUTION * error, 1), np.full(len(table), repeats - 1)
    return Noise(from_queries, query_freedom, between_repeats, repeat_freedom, explained, doubt, effective)


def leading_rows(gaps: Estimate) -> int:
    """How many rows lie above the first that is measurably worse than the best, the best included.

    `gaps` has an entry for each row but the best, in order of rank: its difference from the best.
    """
    # Among many rows, some agree with the best in every repeat by luck. So no gap counts as surer than is
    # typical of the rows down to it. Rows further down have no say in that.
    own = gaps.test_variance
    typical = [np.median(np.nan_to_num(own[: place + 1])) for place in range(len(own))]
    p_values = stdtr(gaps.test_freedom, (gaps.mean + _ROUNDING) / np.sqrt(np.maximum(own, typical) + _TINY))
    # Holm's step-down. A row that is worse takes the rows below it out of the comparisons with it.
    left = len(p_values)
    while left and (worse := np.flatnonzero(p_values[:left] < (1 - LEVEL) / left)).size:
        left = int(worse[0])
    return 1 + left


def _sums(table: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Each row's sum for each part, from the number of each column's part."""
    return np.array([np.bincount(parts, row) for row in table])


def _jackknife(shares: np.ndarray, squared_pulls: np.ndarray) -> np.ndarray:
    """The variance of a weighted mean, from leaving out each part in turn. Both arrays are (metrics, parts)."""
    parts = (shares > 0).sum(axis=1)
    return (squared_pulls / np.maximum(1 - shares, 1e-6) ** 2).sum(axis=1) * (parts - 1) / parts
