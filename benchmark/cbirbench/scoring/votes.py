"""Retrieval as a classifier: the nearest images vote for their classes."""

import numpy as np
from numba import njit

from cbirbench.scoring.classification import Predictions
from cbirbench.scoring.neighbours import Neighbours


@njit(nogil=True, cache=True)
def _winners(
    labels: np.ndarray,
    weights: np.ndarray,
    first_entries: np.ndarray,
    sizes: np.ndarray,
    first_ties: np.ndarray,
    voters: int,
    votes: np.ndarray,
    counts: np.ndarray,
    winners: np.ndarray,
) -> int:
    """Write each query's winning classes in turn, and how many they are. Returns their total."""
    total = 0
    for query in range(len(counts)):
        tie, last, places = first_ties[query], first_ties[query + 1] - 1, voters
        start = cut = stop = first_entries[tie]
        tied = 1
        if tie <= last:
            while sizes[tie] < places and tie < last:
                places -= sizes[tie]
                tie += 1
            cut, stop = first_entries[tie], first_entries[tie + 1]
            tied, places = max(sizes[tie], 1), min(places, sizes[tie])
        for entry in range(start, stop):  # counted times `tied`, so that votes are whole numbers
            votes[labels[entry]] += weights[entry] * (tied if entry < cut else places)
        most, counts[query] = 1, 0
        for label in labels[start:stop]:
            most = max(most, votes[label])
        for label in labels[start:stop]:
            if votes[label] == most:
                winners[total] = label
                counts[query] += 1
                total += 1
            votes[label] = 0
        if not counts[query]:  # its group is the whole database, so it is not scored
            winners[total], counts[query] = 0, 1
            total += 1
    return total


def vote(near: Neighbours, labels: np.ndarray, classes: int, voters: int, first_query: int = 0) -> Predictions:
    """What the top `voters` predict, from the `labels` of the entries.

    Images tied at the cut share the places that are left, and classes that draw share the prediction.
    """
    counts, votes = np.empty(near.count, np.int64), np.zeros(classes, np.int64)
    winners = np.empty(len(labels) + len(counts), np.int64)
    total = _winners(
        labels, near.weights, near.first_entries, near.sizes, near.first_ties, voters, votes, counts, winners
    )
    queries = np.arange(len(counts)).repeat(counts)
    return Predictions(queries + first_query, winners[:total].copy(), 1 / counts[queries])
