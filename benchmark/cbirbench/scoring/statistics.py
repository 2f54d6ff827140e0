"""Intervals and paired tests that allow for seeds, for queries that come in groups, and for overlapping splits.

docs/statistics.md gives the formulas and how well they do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.95
FEWEST_GROUPS = 3
_FEWEST_EFFECTIVE_GROUPS = 2


def _t(samples: np.ndarray | int, level: float) -> np.ndarray:
    """Rounded, so that published tables do not depend on SciPy's version."""
    return stdtrit(np.maximum(samples - 1, 1), level).round(4)


@dataclass(frozen=True)
class Estimate:
    """One entry a metric. The variance of the mean has two parts; the queries' is NaN if there are too few groups."""

    mean: np.ndarray
    from_queries: np.ndarray
    from_seeds: np.ndarray
    effective_groups: np.ndarray
    repeats: int

    def margin(self, rows: int = 2) -> np.ndarray:
        """Half the width of an interval, for every pair of `rows` rows at once, since the best is picked afterwards.

        Each part gets its own t, as Banerjee proposed: pooled degrees of freedom cover too seldom with few repeats.
        """
        level = 1 - (1 - LEVEL) / max(2, rows * (rows - 1))
        of_queries, of_seeds = (_t(n, level) for n in (self.effective_groups, self.repeats))
        return np.sqrt(of_queries**2 * self.from_queries + of_seeds**2 * self.from_seeds)

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Wilson's interval at the sample size that would give this margin, since scores lie from 0 to 1."""
        mean, margin = self.mean.clip(0, 1), self.margin()
        spread = mean * (1 - mean)
        at_an_end = _t(self.effective_groups, (1 + LEVEL) / 2) ** 2 / self.effective_groups
        pull = np.where(spread < 1e-9, at_an_end + 0 * margin, margin**2 / np.maximum(spread, 1e-9))
        centre, half = (mean + pull / 2) / (1 + pull), np.sqrt(pull * spread + pull**2 / 4) / (1 + pull)
        return np.minimum(centre - half, mean).clip(0), np.maximum(centre + half, mean).clip(max=1)

    def differs_from_zero(self, rows: int) -> np.ndarray:
        """For the difference between two of `rows` rows."""
        return abs(self.mean) > self.margin(rows) + 1e-7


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
    return Estimate(means.mean(axis=0), np.where(enough, from_queries, np.nan), from_seeds, effective, repeats)
