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


@dataclass(frozen=True)
class Estimate:
    """One entry a metric. `error` is NaN where there are too few groups."""

    mean: np.ndarray
    error: np.ndarray
    freedom: np.ndarray
    effective_groups: np.ndarray

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Wilson's interval at the sample size that would give this error, since scores lie from 0 to 1."""
        mean = self.mean.clip(0, 1)
        spread = mean * (1 - mean)
        with np.errstate(invalid="ignore", divide="ignore"):
            size = np.where(spread < 1e-9, self.effective_groups + 0 * self.error, spread / self.error**2)
            pull = stdtrit(self.freedom, (1 + LEVEL) / 2) ** 2 / size
        centre, half = (mean + pull / 2) / (1 + pull), np.sqrt(pull * spread + pull**2 / 4) / (1 + pull)
        return np.minimum(centre - half, mean).clip(0), np.maximum(centre + half, mean).clip(max=1)

    def differs_from_zero(self, rows: int) -> np.ndarray:
        """For a difference between two of `rows` rows. The best is picked after the fact, so every pair counts."""
        chance = 2 * stdtr(self.freedom, -abs(self.mean) / np.maximum(self.error, 1e-9))
        return chance < (1 - LEVEL) / max(1, rows * (rows - 1) // 2)


def estimate(values: Sequence[np.ndarray], groups: Sequence[np.ndarray], overlap: float) -> Estimate:
    """From (metrics, queries) values and the queries' groups, for each repeat.

    `overlap` is queries over training images if the repeats' splits differ, and otherwise 0.
    """
    repeats = len(values)
    means = np.array([np.nanmean(table, axis=1, dtype=np.float64) for table in values])  # (repeats, metrics)
    weights = np.hstack([~np.isnan(t) / (repeats * (~np.isnan(t)).sum(axis=1, keepdims=True)) for t in values])
    residuals = np.nan_to_num(np.hstack([table - mean[:, None] for table, mean in zip(values, means, strict=True)]))
    pooled = np.concatenate(groups)
    order = np.argsort(pooled, kind="stable")
    starts = np.flatnonzero(np.diff(pooled[order], prepend=-1))
    shares, pulls = (np.add.reduceat(x[:, order], starts, axis=1) for x in (weights, weights * residuals))

    count, effective = (shares > 0).sum(axis=1), 1 / (shares**2).sum(axis=1)
    enough = (count >= FEWEST_GROUPS) & (effective >= _FEWEST_EFFECTIVE_GROUPS)
    # A jackknife over groups. A group that several repeats share is left out of all of them at once.
    from_queries = ((pulls / np.maximum(1 - shares, 1e-9)) ** 2).sum(axis=1) * (count - 1) / count
    from_seeds = means.var(axis=0, ddof=1) * (1 / repeats + overlap) if repeats > 1 else 0 * from_queries
    variance, query_freedom = from_queries + from_seeds, np.maximum(effective - 1, 1)
    noise = from_queries**2 / query_freedom + from_seeds**2 / max(1, repeats - 1)
    freedom = np.divide(variance**2, noise, out=query_freedom.copy(), where=noise > 0)  # Satterthwaite's
    return Estimate(means.mean(axis=0), np.where(enough, np.sqrt(variance), np.nan), freedom, effective)
