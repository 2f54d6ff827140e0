"""A suite's score, and its interval from resampling each dataset's groups across all its tasks.

docs/suites.md gives the method and how well it does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cbirbench.scoring.statistics import Estimate, Noise, noise_of


def queries_by_class(rows: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """How many different images of each class are among these queries. One that several repeats share counts once."""
    distinct = labels[np.unique(rows, return_index=True)[1]]
    return distinct.sum(axis=0) if labels.ndim == 2 else np.bincount(distinct, minlength=classes)


class Entries(NamedTuple):
    """One for each counted label of each scored query."""

    queries: np.ndarray
    pools: np.ndarray  # its repeat, unless the repeats are folds, which make one pool
    cells: np.ndarray  # its class in that pool
    weights: np.ndarray  # in the task's score


@dataclass(frozen=True, eq=False)
class TaskQueries:
    """A task's queries, repeat after repeat. Its score is the mean over the `counted` classes of their means."""

    dataset: str  # tasks of one dataset number their images and units alike
    rows: np.ndarray
    units: np.ndarray  # the row of one image of the query's group
    repeats: np.ndarray
    labels: np.ndarray  # class numbers, or a boolean matrix
    scored: np.ndarray  # false for a query to which nothing is relevant
    counted: np.ndarray  # a mask of the classes
    fold_weights: Sequence[float] | None  # as in `estimate`: folds are pooled, and other repeats are averaged
    splits_differ: bool

    @cached_property
    def entries(self) -> Entries:
        labels = self.labels
        queries, classes = np.nonzero(labels) if labels.ndim == 2 else (np.arange(len(labels)), labels)
        kept = self.scored[queries] & self.counted[classes]
        queries, classes = queries[kept], classes[kept]
        repeats = self.repeats[queries]
        if self.fold_weights is None:
            pools, weights = _numbered(repeats), np.ones(len(queries))
        else:
            pools, weights = np.zeros(len(queries), int), np.asarray(self.fold_weights, float)[repeats]
        cells = _numbered(pools * len(self.counted) + classes)
        weights = weights / np.bincount(cells, weights)[cells]
        weights = weights / np.bincount(pools, weights)[pools]
        return Entries(queries, pools, cells, weights / weights.sum())

    def score(self, values: np.ndarray) -> np.ndarray:
        """From (rows, queries) values."""
        queries, _, _, weights = self.entries
        return values[:, queries] @ weights

    def deviations(self, values: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each entry: how far it lies from its class's mean, and how far its pool lies from the score.

        The first is scaled to the exact change in that mean when the entry's whole unit is left out.
        """
        queries, pools, cells, weights = self.entries
        table = values[:, queries].astype(float)
        of_unit = _numbered(cells * (units.max() + 1) + units[queries])
        share = np.bincount(of_unit, weights)[of_unit] / np.bincount(cells, weights)[cells]
        within = (table - _means(table, weights, cells)) / np.where(share < 1 - 1e-9, 1 - share, np.inf)
        return within, _means(table, weights, pools) - self.score(values)[:, None]


def suite_estimate(tasks: Sequence[TaskQueries], shares: Sequence[float], values: Sequence[np.ndarray]) -> Estimate:
    """For the sum of the tasks' scores times their `shares`, from each task's (rows, queries) values.

    Datasets are independent, so their variances add.
    """
    by_dataset: dict[str, list[tuple[TaskQueries, float, np.ndarray]]] = {}
    for task in zip(tasks, shares, values, strict=True):
        by_dataset.setdefault(task[0].dataset, []).append(task)
    parts = [_of_one_dataset(*zip(*own, strict=True)) for own in by_dataset.values()]
    noise = Noise.of_sum(parts, [sum(share for _, share, _ in own) for own in by_dataset.values()])
    scores = [share * task.score(own) for task, share, own in zip(tasks, shares, values, strict=True)]
    return noise.around(np.sum(scores, axis=0))


def _of_one_dataset(tasks: Sequence[TaskQueries], shares: Sequence[float], values: Sequence[np.ndarray]) -> Noise:
    """A unit is left out of all the dataset's tasks and repeats at once."""
    unit_of = _joined_units(tasks)
    queries = [task.entries.queries for task in tasks]
    units = np.concatenate([unit_of[task.rows[own]] for task, own in zip(tasks, queries, strict=True)])
    repeats = np.concatenate([task.repeats[own] for task, own in zip(tasks, queries, strict=True)])
    weights = np.concatenate([share * task.entries.weights for task, share in zip(tasks, shares, strict=True)])
    weights /= weights.sum()
    pairs = [task.deviations(own, unit_of[task.rows]) for task, own in zip(tasks, values, strict=True)]
    within, between = map(np.hstack, zip(*pairs, strict=True))
    # The jackknife divides by the share of the dataset that is left, which `within` has already allowed for.
    table = within * (1 - np.bincount(units, weights)[units]) + between
    differ = any(task.splits_differ for task in tasks)
    return noise_of(table, np.broadcast_to(weights, table.shape), units, _numbered(repeats), differ)


def _joined_units(tasks: Sequence[TaskQueries]) -> np.ndarray:
    """A number for each row of the dataset. Images that any task puts in one unit have the same."""
    from scipy.sparse import coo_array, csgraph

    rows, units = np.concatenate([task.rows for task in tasks]), np.concatenate([task.units for task in tasks])
    size = 1 + max(rows.max(), units.max())
    return csgraph.connected_components(coo_array((np.ones(len(rows)), (rows, units)), (size, size)), False)[1]


def _numbered(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]


def _means(table: np.ndarray, weights: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Each value replaced by the mean of its part."""
    sums = np.array([np.bincount(parts, row * weights) for row in table])
    return (sums / np.bincount(parts, weights))[:, parts]
