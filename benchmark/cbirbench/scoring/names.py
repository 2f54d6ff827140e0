"""The metrics that every method has, and that a board can therefore be ranked by."""

from collections.abc import Sequence

VOTERS = (1, 3, 5)
AT_CUTOFFS = ("precision@{}", "recall@{}", "map@{}", "map@{}-hits")


def rankable(cutoffs: Sequence[int]) -> list[str]:
    at_cutoffs = [name.format(r) for name in AT_CUTOFFS for r in cutoffs]
    votes = [f"vote{n}-{metric}" for n in VOTERS for metric in ("accuracy", "precision", "recall", "f1")]
    return ["map", "map-macro", "retrieval-rate", "roc-auc", "precision@radius2", *at_cutoffs, *votes]
