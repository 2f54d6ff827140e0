"""The robustness index of Kömen et al. (2025, arXiv:2507.17845): whether neighbours follow the class or the site."""

from collections.abc import Mapping, Sequence

import numpy as np

from cbirbench.scoring.names import CLASS_NOT_SITE, ROBUSTNESS, SITE_NOT_CLASS
from cbirbench.scoring.relevance import Relevance
from cbirbench.scoring.totals import have_both_kinds, totals


def robustness(
    by_query: Mapping[str, np.ndarray], cutoffs: Sequence[int], weights: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Values by query, whose weighted mean is the index, from the two shares in `by_query`.

    The index is a ratio of sums over all queries, so a query's value is the index plus its first-order effect on it.
    A cut-off within which no query has a neighbour of either kind has no index.
    """
    found = {}
    for k in cutoffs:
        if CLASS_NOT_SITE.format(k) not in by_query or SITE_NOT_CLASS.format(k) not in by_query:
            continue
        of_class = by_query[CLASS_NOT_SITE.format(k)].astype(np.float64)
        either = of_class + by_query[SITE_NOT_CLASS.format(k)]
        known = ~np.isnan(either)
        counted = None if weights is None else weights[known]
        if known.any() and (mean := np.average(either[known], weights=counted)) > 0:
            index = np.average(of_class[known], weights=counted) / mean
            found[ROBUSTNESS.format(k)] = index + (of_class - index * either) / mean
    return found


def shares_are_possible(by_query: Mapping[str, np.ndarray], cutoffs: Sequence[int], relevance: Relevance) -> bool:
    """Whether stored values hold both shares for just the queries that count, and no index without its shares."""
    names = [name.format(k) for k in cutoffs for name in (CLASS_NOT_SITE, SITE_NOT_CLASS)]
    if by_query.keys() - robustness(by_query, cutoffs).keys() != set(names):
        return False
    shares, known = np.array([by_query[name] for name in names]), have_both_kinds(totals(relevance))
    return bool((np.isnan(shares) != known).all() and (abs(shares[:, known] - 0.5) < 0.500001).all())
