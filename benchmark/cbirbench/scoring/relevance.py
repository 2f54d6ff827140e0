"""Which database rows are relevant to which queries: those that share a label."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cbirbench.api.errors import InputError
from cbirbench.api.tensors import as_array

NONE = -1


@dataclass(frozen=True, eq=False)
class Membership:
    """The number of each query's and each database row's group or site. `NONE` matches nothing, not even itself."""

    queries: np.ndarray
    database: np.ndarray

    def same(self, queries: Any, rows: Any = slice(None)) -> np.ndarray:
        mine = self.queries[queries]
        return (self.database[rows] == mine) & (mine != NONE)

    @cached_property
    def sizes(self) -> np.ndarray:
        """For each query, how many database rows it matches."""
        counts = np.bincount(self.database[self.database != NONE], minlength=self.queries.max() + 2)
        return np.where(self.queries == NONE, 0, counts[self.queries])


@dataclass(frozen=True, eq=False)
class Relevance:
    """Both sides' labels: `int32` class numbers below `classes`, or boolean (rows, classes) matrices.

    With `groups`, the database rows of a query's own group are left out of its ranking, in every metric.
    With `sites`, the robustness index is scored too.
    """

    queries: np.ndarray
    database: np.ndarray
    classes: int
    groups: Membership | None = None
    sites: Membership | None = None

    @property
    def multi_label(self) -> bool:
        return self.queries.ndim == 2

    @property
    def database_size(self) -> int:
        """The length of the longest ranking."""
        return len(self.database) - (int(self.groups.sizes.min()) if self.groups else 0)

    @property
    def most_shared(self) -> int:
        """No query shares more labels with any image."""
        return int(self.queries.sum(axis=1).max(initial=1)) if self.multi_label else 1

    def of_query(self, query: int) -> np.ndarray:
        """A mask over the whole database."""
        if self.multi_label:
            return self._by_class[self.queries[query]].any(axis=0)
        return self.database == self.queries[query]

    def ranked_for(self, query: int) -> np.ndarray | slice:
        """An index of the database rows that the query ranks."""
        return ~self.groups.same(query) if self.groups and self.groups.sizes[query] else slice(None)

    def for_queries(self, queries: np.ndarray) -> "Relevance":
        groups, sites = (one and replace(one, queries=one.queries[queries]) for one in (self.groups, self.sites))
        return replace(self, queries=self.queries[queries], groups=groups, sites=sites)

    def query_words(self) -> np.ndarray:
        """All that tells queries apart but their codes, as (queries, words) of `uint64`."""
        return _side_by_side(self.queries, *(one.queries for one in (self.groups, self.sites) if one))

    def database_words(self) -> np.ndarray:
        """Likewise for database rows, but without their groups."""
        return _side_by_side(self.database, self.sites.database) if self.sites else self.packed_labels

    @cached_property
    def packed_labels(self) -> np.ndarray:
        """The database's labels as `label_words`."""
        return label_words(self.database)

    @cached_property
    def _by_class(self) -> np.ndarray:
        return np.ascontiguousarray(self.database.T)


def over_classes(
    values: np.ndarray, labels: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's mean of a value by query, or NaN; and values by query whose mean is that of the classes."""
    weights = np.where(np.isnan(values), 0, 1 if weights is None else weights)
    rows, numbers = np.nonzero(labels) if labels.ndim == 2 else (np.arange(len(values)), labels)
    known = weights[rows] > 0
    rows, numbers = rows[known], numbers[known]
    counts = np.bincount(numbers, weights[rows], classes)
    means = np.bincount(numbers, values[rows] * weights[rows], classes) / np.where(counts, counts, np.nan)
    effects = np.bincount(rows, (values[rows] - means[numbers]) / counts[numbers], len(values))
    return means, np.where(weights > 0, np.nanmean(means) + effects * weights.sum() / np.count_nonzero(counts), np.nan)


def label_words(labels: np.ndarray) -> np.ndarray:
    """Labels as (rows, words) of `uint64`: a class number, or one bit a class."""
    if labels.ndim == 1:
        return labels.astype(np.uint64)[:, None]
    octets = np.zeros((len(labels), -(-labels.shape[1] // 64) * 8), np.uint8)
    octets[:, : -(-labels.shape[1] // 8)] = np.packbits(labels, axis=1)
    return octets.view(np.uint64)


def _side_by_side(*columns: np.ndarray) -> np.ndarray:
    return np.hstack([label_words(column) for column in columns])


def relevance_from(query_labels: Any, database_labels: Any) -> Relevance:
    """Read users' labels: vectors of numbers or strings, or 0/1 matrices, which may be one-hot."""
    queries, database = _labels(query_labels, "query_labels"), _labels(database_labels, "database_labels")
    if queries.shape[1:] != database.shape[1:]:
        raise InputError(
            f"query_labels has shape {queries.shape} and database_labels {database.shape}. "
            "Give two vectors, or two 0/1 matrices with the same columns."
        )
    if queries.ndim == 2:
        classes = queries.shape[1]
        if all(np.count_nonzero(side) == len(side) and side.any(axis=1).all() for side in (queries, database)):
            queries, database = (side.argmax(axis=1).astype(np.int32) for side in (queries, database))
        return Relevance(queries, database, classes)
    return Relevance(*_numbered(queries, database, "labels"))


def membership_from(of_queries: Any, of_database: Any, what: str, relevance: Relevance) -> Membership | None:
    """Read users' groups or sites: a vector of numbers or strings for each side.

    An empty name is unknown. Such images are of no site, but of one group, since they may be one patient's.
    """
    if of_queries is None and of_database is None:
        return None
    vectors = []
    for side, given, labels in (
        ("query", of_queries, relevance.queries),
        ("database", of_database, relevance.database),
    ):
        name = f"{side}_{what}"
        if given is None:
            raise InputError(f"{name} is missing. Give both query_{what} and database_{what}, or neither.")
        advice = f"Give a vector of {len(labels):,} numbers or strings, one for each row of {side}_codes."
        vectors.append(_array(given, name, advice))
        if vectors[-1].shape != (len(labels),):
            raise InputError(f"{name} has shape {vectors[-1].shape}. {advice}")
    numbers = _numbered(vectors[0], vectors[1], what)[:2]
    if what == "groups":
        return Membership(*numbers)
    return Membership(*(np.where(names == "", NONE, side) for names, side in zip(vectors, numbers, strict=True)))


def _numbered(queries: np.ndarray, database: np.ndarray, what: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Numbers for the names on both sides, and how many names there are."""
    if (queries.dtype.kind == "U") != (database.dtype.kind == "U"):
        raise InputError(f"One side's {what} are strings and the other's are numbers. Make them alike.")
    names, numbered = np.unique(queries, return_inverse=True)
    matched = np.minimum(np.searchsorted(names, database), len(names) - 1)
    unmatched = names[matched] != database
    others, places = np.unique(database[unmatched], return_inverse=True)
    matched[unmatched] = len(names) + places
    return numbered.astype(np.int32), matched.astype(np.int32), len(names) + len(others)


def _labels(labels: Any, name: str) -> np.ndarray:
    advice = "Give a vector of numbers or strings, or a 0/1 matrix with one column a class."
    array = _array(labels, name, advice)
    if array.ndim == 1:
        return array
    if array.dtype.kind == "U" or ((array != 0) & (array != 1)).any():
        raise InputError(f"{name} is a matrix with values other than 0 and 1. {advice}")
    return array.astype(bool, copy=False)


def _array(given: Any, name: str, advice: str) -> np.ndarray:
    """A vector or a matrix of numbers or strings, with none missing."""
    try:
        array = as_array(given)
        if array.dtype.kind in "OT":
            values = array.tolist()
            if array.ndim == 1 and any(value is None or value != value for value in values):
                raise InputError(f"{name} has missing values. Every image needs one.")
            array = np.asarray(values)
    except InputError:
        raise
    except (ValueError, TypeError):
        raise InputError(f"{name} has missing values or rows of different lengths. {advice}") from None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufUS" or array.size == 0:
        raise InputError(f"{name} has shape {array.shape} of {array.dtype}. {advice}")
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise InputError(f"{name} has missing values (NaN). Every image needs one.")
    return np.strings.decode(array) if array.dtype.kind == "S" else array
