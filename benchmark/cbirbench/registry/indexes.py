"""Indexes and scores for codes that the user already has."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.api.errors import InputError, unknown
from cbirbench.api.index import Index
from cbirbench.api.options import DEFAULT_CUTOFFS, whole_numbers
from cbirbench.registry.parameters import checked_value
from cbirbench.registry.plugins import Registry
from cbirbench.scoring.exact import ExactIndex, HammingIndex
from cbirbench.scoring.metrics import evaluate
from cbirbench.scoring.relevance import relevance_from


@cache
def _installed() -> Registry:
    return Registry(groups=["cbirbench.indexes"])


def create_index(name: str, **parameters: Any) -> Index:
    """An empty index, by its name in `bench list`."""
    registry = _installed() if name in _installed().names("index") else Registry()
    index = registry.get("index", name)
    declared = index.declared()
    for key in parameters:
        if key not in declared:
            raise unknown(f"parameter of {name}", key, declared)
    return index.configured(**{k: checked_value(f"{name}.{k}", declared[k], v) for k, v in parameters.items()})()


def score(
    query_codes: Any,
    query_labels: Any,
    database_codes: Any,
    database_labels: Any,
    *,
    index: str | None = None,
    cutoffs: Iterable[int] = DEFAULT_CUTOFFS,
    leave_own_out: bool | None = None,
) -> dict[str, float]:
    """Exact, tie-aware metrics, by name. docs/metrics.md defines them.

    Codes have one column a bit (0/1, -1/+1 or bool), or come from `pack`; real vectors need an `index`.
    Labels are a vector of numbers or strings, or a 0/1 matrix. If the queries are the database, row for row,
    each query's own row is left out, unless `leave_own_out` says otherwise.
    """
    ranker = HammingIndex() if index is None else create_index(index)
    if not isinstance(ranker, ExactIndex):
        raise InputError(f"The {index} index is approximate, so it has no full ranking to score.")
    ranker.build(database_codes)
    queries, relevance = ranker.checked(query_codes), relevance_from(query_labels, database_labels)
    sides = ("query", queries, relevance.queries), ("database", ranker.database, relevance.database)
    for side, codes, labels in sides:
        if len(codes) != len(labels):
            raise InputError(
                f"{side}_codes has {len(codes)} rows but {side}_labels has {len(labels)}. Give one label a code."
            )
    if leave_own_out is None:
        leave_own_out = _same(queries, ranker.database, relevance.queries, relevance.database)
    elif leave_own_out and not _same(queries, ranker.database, relevance.queries, relevance.database):
        raise InputError("leave_own_out needs the same codes and labels as queries and as database.")
    result = evaluate(ranker, queries, relevance, whole_numbers("cutoffs", cutoffs), leave_own_out=leave_own_out)
    return result.metrics | {"own_row_left_out": leave_own_out}


def _same(queries: Codes, database: Codes, query_labels: np.ndarray, database_labels: np.ndarray) -> bool:
    return np.array_equal(queries.values, database.values) and np.array_equal(query_labels, database_labels)
