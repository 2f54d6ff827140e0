"""Indexes and scores for codes that the user already has."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from cbirbench.api.config import checked
from cbirbench.api.errors import InputError, unknown
from cbirbench.api.index import Index
from cbirbench.registry.parameters import checked_value
from cbirbench.registry.plugins import Registry
from cbirbench.scoring.exact import ExactIndex, HammingIndex
from cbirbench.scoring.metrics import evaluate
from cbirbench.scoring.own_rows import own_groups
from cbirbench.scoring.relevance import membership_from, relevance_from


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
    cutoffs: Iterable[int] | None = None,
    own_rows: Any = None,
    leave_own_out: bool | None = None,
    query_groups: Any = None,
    database_groups: Any = None,
    query_sites: Any = None,
    database_sites: Any = None,
) -> dict[str, float]:
    """Exact, tie-aware metrics, by name. docs/metrics.md defines them.

    Codes have one column a bit (0/1, -1/+1 or bool), or come from `pack`; real vectors need an `index`.
    Labels are a vector of numbers or strings, or a 0/1 matrix.

    A query's own row in the database is left out of its ranking. `own_rows` gives that row for each query, or -1.
    Without it, own rows are left out if all queries are evidently in the database, and an evident overlap of only
    some is refused. `leave_own_out=True` says that all are there, and `leave_own_out=False` keeps every row.

    `query_groups` and `database_groups` name each image's patient or slide. A query then ranks no image of its own.
    `query_sites` and `database_sites` name each image's hospital, and add the robustness index.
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
    ranks = checked("cutoffs", cutoffs)
    groups = membership_from(query_groups, database_groups, "groups", relevance)
    sites = membership_from(query_sites, database_sites, "sites", relevance)
    relevance = replace(relevance, groups=groups, sites=sites)
    own = own_groups(queries, ranker.database, relevance, own_rows, leave_own_out)
    result = evaluate(ranker, queries, replace(relevance, groups=own), ranks)
    left_out = "own_group_left_out" if groups else "own_row_left_out"
    return result.metrics | {left_out: own is not None and bool(own.sizes.any())}
