"""Retrieval as a classifier: the nearest images vote for their classes."""

import numpy as np
from numba import njit

from cbirbench.scoring.names import VOTERS


@njit(nogil=True, cache=True)
def vote(distances: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    """Fill `out[query, i, class]` with the class's share of the prediction made by the top `VOTERS[i]`.

    Images tied at the cut share the places that are left, and classes that draw share the prediction.
    """
    most = min(VOTERS[-1], distances.shape[1])
    lowest = np.empty(most, np.float64)
    inside, at_cut = np.empty(out.shape[1:], np.int64), np.empty(out.shape[1:], np.int64)
    for query in range(len(distances)):
        row = distances[query]
        lowest[:], limit = np.inf, np.inf
        for value in row:
            if value < limit:
                place = most - 1
                while place and lowest[place - 1] > value:
                    lowest[place] = lowest[place - 1]
                    place -= 1
                lowest[place], limit = value, lowest[most - 1] if place < most - 1 else value
        inside[:], at_cut[:] = 0, 0
        for image in range(len(row)):
            if row[image] <= limit:
                for i in range(len(VOTERS)):
                    cut = lowest[min(VOTERS[i], most) - 1]
                    inside[i, labels[image]] += row[image] < cut
                    at_cut[i, labels[image]] += row[image] == cut
        for i in range(len(VOTERS)):
            tied, places = at_cut[i].sum(), min(VOTERS[i], most) - inside[i].sum()
            best = winners = 0
            for label in range(out.shape[2]):
                inside[i, label] = inside[i, label] * tied + at_cut[i, label] * places  # votes times `tied`
                if inside[i, label] > best:
                    best, winners = inside[i, label], 0
                winners += inside[i, label] == best
            for label in range(out.shape[2]):
                out[query, i, label] = (inside[i, label] == best) / winners
