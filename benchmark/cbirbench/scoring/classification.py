"""Accuracy, precision, recall and F1 of predictions that may be shared between classes."""

from dataclasses import dataclass

import numpy as np

# Each is a class's right predictions over a total: this share of its predictions, and the rest of its queries.
RATIOS = {"precision": 1.0, "recall": 0.0, "f1": 0.5}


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

    def right(self, labels: np.ndarray) -> np.ndarray:
        """The share of each query's prediction that goes to its own class."""
        return np.bincount(self.queries, self.shares * (self.classes == labels[self.queries]), len(labels))

    def take(self, queries: np.ndarray) -> "Predictions":
        """The predictions of these queries, which may repeat, numbered in their order."""
        sizes = np.bincount(self.queries)
        takers = np.repeat(np.arange(len(queries)), sizes[queries])
        shifts = sizes.cumsum()[queries] - sizes[queries].cumsum()
        entries = np.arange(len(takers)) + shifts[takers]
        return Predictions(takers, self.classes[entries], self.shares[entries])


def class_ratios(
    name: str, correct: np.ndarray, actual: np.ndarray, predicted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One of `RATIOS` for each class, and 1 over its denominator. Both are 0 for a class with no query."""
    total = RATIOS[name] * predicted + (1 - RATIOS[name]) * actual
    inverse = np.divide(actual > 0, total, out=np.zeros(len(total)), where=total > 0)
    return correct * inverse, inverse


def classification_scores(
    predictions: Predictions, labels: np.ndarray, weights: np.ndarray, classes: int
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Values by query, whose weighted means are the metrics, and values by class. NaN marks a weight of 0.

    Precision, recall and F1 are averaged over the classes that have queries. They are ratios, so a query's value
    is the metric plus its first-order effect on it. A class that is never predicted has a precision of 0.
    """
    queries, chosen, shares = predictions.queries, predictions.classes, predictions.shares
    right = predictions.right(labels)
    correct, actual = np.bincount(labels, right * weights, classes), np.bincount(labels, weights, classes)
    predicted, present = np.bincount(chosen, shares * weights[queries], classes), actual > 0
    by_query, by_class = {"accuracy": right}, {}
    for name, of_predicted in RATIOS.items():
        ratio, inverse = class_ratios(name, correct, actual, predicted)
        effect = (right - (1 - of_predicted) * ratio[labels]) * inverse[labels]
        effect -= of_predicted * np.bincount(queries, shares * (ratio * inverse)[chosen], len(labels))
        by_query[name] = ratio[present].mean() + effect * weights.sum() / present.sum()
        by_class[name] = np.where(present, ratio, np.nan)
    return {name: np.where(weights > 0, values, np.nan) for name, values in by_query.items()}, by_class
