"""The metrics that every method has, and that a board can therefore be ranked by."""

from collections.abc import Sequence

AT_CUTOFFS = ("precision@{}", "recall@{}", "map@{}", "map@{}-hits", "hit-rate@{}")
NDCG = "ndcg@{}"
CLASS_NOT_SITE, SITE_NOT_CLASS, ROBUSTNESS = "class-not-site@{}", "site-not-class@{}", "robustness@{}"
_OF_SITES = (CLASS_NOT_SITE, SITE_NOT_CLASS, ROBUSTNESS)


def voters(cutoffs: Sequence[int]) -> list[int]:
    return sorted({1, 3, 5, *cutoffs})


def needs_sites(metric: str) -> bool:
    return metric.startswith(tuple(name.format("") for name in _OF_SITES))


def rankable(cutoffs: Sequence[int]) -> list[str]:
    at_cutoffs = [name.format(r) for name in (*AT_CUTOFFS, NDCG, CLASS_NOT_SITE, ROBUSTNESS) for r in cutoffs]
    votes = [f"vote{n}-{metric}" for n in voters(cutoffs) for metric in ("accuracy", "precision", "recall", "f1")]
    return ["map", "map-macro", "retrieval-rate", "roc-auc", "precision@radius2", *at_cutoffs, *votes]
