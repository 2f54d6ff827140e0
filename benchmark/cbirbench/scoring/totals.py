"""What the database holds for each query, whatever the ranking."""

import numpy as np
from numba import njit

from cbirbench.scoring.distinct import distinct_rows
from cbirbench.scoring.merged_rows import MergedRows
from cbirbench.scoring.relevance import Relevance, label_words


@njit(nogil=True, cache=True)
def _count(
    labels: np.ndarray,
    weights: np.ndarray,
    query_labels: np.ndarray,
    spans: np.ndarray,
    multi_label: bool,
    out: np.ndarray,
) -> None:
    for query in range(len(out)):
        for span in range(2):
            for row in range(spans[query, span, 0], spans[query, span, 1]):
                shared = 0
                if multi_label:
                    for word in range(labels.shape[1]):
                        both = labels[row, word] & query_labels[query, word]
                        while both:
                            both &= both - np.uint64(1)
                            shared += 1
                else:
                    shared += labels[row, 0] == query_labels[query, 0]
                out[query, shared] += weights[row]


def totals(relevance: Relevance) -> np.ndarray:
    """`[query, n]` is the number of images outside the query's group that share just n labels with it."""
    words = relevance.query_words()
    firsts, kinds = distinct_rows(np.empty((len(words), 0), np.uint64), words)
    distinct = relevance.for_queries(firsts)
    merged = MergedRows.of(np.empty((len(relevance.database), 0), np.uint64), distinct)
    most = int(distinct.queries.sum(axis=1).max()) if relevance.multi_label else 1
    out = np.zeros((len(firsts), most + 1), np.int64)
    labels, query_labels = label_words(relevance.database[merged.rows]), label_words(distinct.queries)
    _count(labels, merged.weights, query_labels, merged.spans, relevance.multi_label, out)
    return out[kinds]


def scored_queries(relevance: Relevance) -> np.ndarray:
    """A mask of the queries to which anything that they rank is relevant."""
    return totals(relevance)[:, 1:].sum(axis=1) > 0
