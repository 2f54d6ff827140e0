"""What the database holds for each query, whatever the ranking."""

import numpy as np
from numba import njit

from cbirbench.scoring.distinct import distinct_rows
from cbirbench.scoring.merged_rows import MergedRows
from cbirbench.scoring.relevance import NONE, Relevance, label_words
from cbirbench.scoring.threads import in_parallel

UNKNOWN_SITE, SAME_SITE, OTHER_SITE = range(3)


@njit(nogil=True, cache=True)
def _ones(word: np.uint64) -> int:
    count = 0
    while word:  # LLVM makes one instruction of this
        word &= word - np.uint64(1)
        count += 1
    return count


@njit(nogil=True, cache=True)
def _count(
    labels: np.ndarray,
    sites: np.ndarray,
    weights: np.ndarray,
    query_labels: np.ndarray,
    query_sites: np.ndarray,
    spans: np.ndarray,
    multi_label: bool,
    out: np.ndarray,
) -> None:
    for query in range(len(out)):
        mine, site = query_labels[query], query_sites[query]
        for start, stop in spans[query]:
            for row in range(start, stop):
                shared = 0
                for word in range(len(mine)):
                    shared += _ones(labels[row, word] & mine[word]) if multi_label else labels[row, word] == mine[word]
                relation = SAME_SITE if sites[row] == site else OTHER_SITE
                out[query, shared, UNKNOWN_SITE if min(site, sites[row]) == NONE else relation] += weights[row]


def totals(relevance: Relevance) -> np.ndarray:
    """Counts of the images outside each query's group, by the number of labels that they share with it and by site.

    The shape is (queries, shared labels, 3). The last index is `UNKNOWN_SITE`, `SAME_SITE` or `OTHER_SITE`.
    """
    words = relevance.query_words()
    firsts, kinds = distinct_rows(np.empty((len(words), 0), np.uint64), words)
    distinct = relevance.for_queries(firsts)
    merged = MergedRows.of(np.empty((len(relevance.database), 0), np.uint64), distinct)
    out = np.zeros((len(firsts), distinct.most_shared + 1, 3), np.int64)
    labels, query_labels = distinct.packed_labels[merged.rows], label_words(distinct.queries)
    sites, query_sites = np.full(len(labels), NONE, np.int32), np.full(len(firsts), NONE, np.int32)
    if distinct.sites:
        sites[:], query_sites[:] = distinct.sites.database[merged.rows], distinct.sites.queries

    def work(share: slice) -> None:
        mine = query_labels[share], query_sites[share], merged.spans[share]
        _count(labels, sites, merged.weights, *mine, relevance.multi_label, out[share])

    in_parallel(work, len(firsts), labels.size)
    return out[kinds]


def scored_queries(relevance: Relevance) -> np.ndarray:
    """A mask of the queries to which anything that they rank is relevant."""
    return totals(relevance)[:, 1:].sum(axis=(1, 2)) > 0


def have_both_kinds(counts: np.ndarray) -> np.ndarray:
    """From `totals`: the queries that could find both their class at another site and another class at their own."""
    return (counts[:, 1:, OTHER_SITE].sum(axis=1) > 0) & (counts[:, 0, SAME_SITE] > 0)
