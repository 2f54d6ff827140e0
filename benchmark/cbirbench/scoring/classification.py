"""Accuracy, precision, recall and F1 of predictions that may be shared between classes."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Predictions:
    """Query `queries[i]` gives the share `shares[i]` of its prediction to class `classes[i]`."""

    queries: np.ndarray
    classes: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, shares: np.ndarray, first_query: int = 0) -> "Predictions":
        """From a (queries, classes) array whose rows add up to 1."""
        queries, classes = np.nonzero(shares)
        return cls(queries + first_query, classes, shares[queries, classes])

    @classmethod
    def joined(cls, blocks: "list[Predictions]") -> "Predictions":
        return cls(*map(np.concatenate, zip(*(vars(block).values() for block in blocks), strict=True)))


def classification_scores(
    predictions: Predictions, labels: np.ndarray, scored: np.ndarray, classes: int
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Values by query, whose means are the metrics, and values by class. NaN marks what is not scored.

    Precision, recall and F1 are averaged over the classes that have queries. They are ratios, so a query's value
    is the metric plus its first-order effect on it. A class that is never predicted has a precision of 0.
    """
    queries, chosen = predictions.queries, predictions.classes
    shares = predictions.shares * scored[queries]
    right = np.bincount(queries, shares * (chosen == labels[queries]), len(labels))
    correct, actual = np.bincount(labels, right, classes), np.bincount(labels, scored, classes)
    predicted, present = np.bincount(chosen, shares, classes), actual > 0
    by_query, by_class = {"accuracy": right}, {}
    for name, of_predicted in {"precision": 1.0, "recall": 0.0, "f1": 0.5}.items():
        total = of_predicted * predicted + (1 - of_predicted) * actual
        inverse = np.divide(present, total, out=np.zeros(classes), where=total > 0)
        ratio = correct * inverse
        effect = (right - (1 - of_predicted) * ratio[labels]) * inverse[labels]
        effect -= of_predicted * np.bincount(queries, shares * (ratio * inverse)[chosen], len(labels))
        by_query[name] = ratio[present].mean() + effect * scored.sum() / present.sum()
        by_class[name] = np.where(present, ratio, np.nan)
    return {name: np.where(scored, values, np.nan) for name, values in by_query.items()}, by_class
