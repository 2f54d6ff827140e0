"""The scores of a row, from those of its repeats: folds are pooled, and other repeats are averaged."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from cbirbench.results.migrations import predicted_counts
from cbirbench.results.record import Record
from cbirbench.scoring.classification import RATIOS, Predictions, class_ratios, classification_scores
from cbirbench.scoring.names import needs_sites
from cbirbench.scoring.relevance import over_classes
from cbirbench.scoring.robustness import robustness

_ROTATING = ("folds", "held-out", "given", "official")
_COUNTS = ("queries", "queries_left_out")


@dataclass
class RowScores:
    metrics: dict[str, float]
    by_class: dict[str, dict[str, float]]  # metric, then class
    by_query: dict[str, np.ndarray]  # the queries of each repeat in turn; a metric without them has no interval
    fold_weights: list[float] | None = None  # if it is pooled: how much a query of each repeat counts
    unpooled: list[str] = field(default_factory=list)  # metrics left out, since their records hold too little


def splits_differ(records: Sequence[Record]) -> bool:
    return len({record.inputs.split_digest for record in records}) > 1


def row_scores(records: Sequence[Record]) -> RowScores:
    """Repeats that all have the same queries, as with another site's, are averaged whatever trains in them."""
    first = records[0]
    queries_differ = any(not np.array_equal(record.split.queries, first.split.queries) for record in records[1:])
    are_folds = first.inputs.split in _ROTATING and queries_differ
    return _Folds(records).pooled() if are_folds else _averaged(records)


def _averaged(records: Sequence[Record]) -> RowScores:
    tables = [record.scores.metrics for record in records]
    shared = [name for name in tables[0] if all(name in table for table in tables)]
    by_class: dict[str, dict[str, list[float]]] = {}
    for record in records:
        for metric, classes in record.scores.by_class.items():
            for name, value in classes.items():
                by_class.setdefault(metric, {}).setdefault(name, []).append(value)
    return RowScores(
        {name: _mean([table[name] for table in tables]) for name in shared},
        {metric: {name: fmean(found) for name, found in classes.items()} for metric, classes in by_class.items()},
        {name: _joined(records, name) for name in records[0].scores.by_query.names if name in shared},
    )


def _mean(values: list[float]) -> float:
    return values[0] if len(set(values)) == 1 else fmean(values)  # a count stays a whole number


def _joined(records: Sequence[Record], metric: str) -> np.ndarray:
    """NaN for the queries of a repeat that lacks the metric."""
    tables = [record.scores.by_query for record in records]
    return np.concatenate(
        [t.values[t.names.index(metric)] if metric in t.names else np.full(len(t.groups), np.nan) for t in tables]
    )


class _Folds:
    """All the folds' queries as one set. A fold that was run twice counts no more than one that was run once."""

    def __init__(self, records: Sequence[Record]) -> None:
        runs = Counter(record.inputs.split_digest for record in records)
        self.fold_weights = [1 / runs[record.inputs.split_digest] for record in records]
        self.records, self.tables = records, [record.scores.by_query for record in records]
        self.sizes = [len(table.groups) for table in self.tables]
        self.weights = np.repeat(self.fold_weights, self.sizes)
        self.classes, self.labels = self.tables[0].classes, np.concatenate([table.labels for table in self.tables])
        self.scores = _averaged(records)

    def pooled(self) -> RowScores:
        scores, by_class = self.scores, self.scores.by_class
        scores.fold_weights, scores.by_class = self.fold_weights, {}
        for metric in dict.fromkeys(name for table in self.tables for name in table.names):
            if metric in ("roc-auc", "dice") or needs_sites(metric):  # a fold has them only if one of its queries does
                scores.by_query[metric] = _joined(self.records, metric)
        scores.by_query |= robustness(scores.by_query, self.records[0].scores.cutoffs, self.weights)
        for metric in [name for name in by_class if name in scores.by_query]:
            if metric.rpartition("-")[2] not in RATIOS:
                self._add_classes(metric)
        for metric in [name for name in scores.by_query if name.endswith("-accuracy")]:
            self._add_classifier(metric.removesuffix("-accuracy"))
        for metric, values in scores.by_query.items():
            known = ~np.isnan(values)
            scores.metrics[metric] = float(np.average(values[known], weights=self.weights[known]).clip(0, 1))
        counts = {name: self._of_each(name) * self.fold_weights for name in _COUNTS}
        scores.metrics |= {name: round(each.sum()) for name, each in counts.items()}
        scores.metrics["chance"] = float(np.average(self._of_each("chance"), weights=counts["queries"]))
        return scores

    def _of_each(self, metric: str) -> np.ndarray:
        return np.array([record.scores.metrics[metric] for record in self.records])

    def _set_by_class(self, metric: str, values: np.ndarray) -> None:
        self.scores.by_class[metric] = {self.classes[n]: float(values[n]) for n in np.flatnonzero(~np.isnan(values))}

    def _add_classes(self, metric: str) -> None:
        means, balanced = over_classes(self.scores.by_query[metric], self.labels, len(self.classes), self.weights)
        self._set_by_class(metric, means)
        if f"{metric}-macro" in self.scores.by_query:
            self.scores.by_query[f"{metric}-macro"] = balanced

    def _add_classifier(self, classifier: str) -> None:
        right = self.scores.by_query[f"{classifier}-accuracy"]
        weights = self.weights * ~np.isnan(right)
        if not all(classifier in table.predictions for table in self.tables):
            self._add_from_counts(classifier, right, weights)
            return
        each = zip((table.predictions[classifier] for table in self.tables), np.cumsum([0, *self.sizes]), strict=False)
        predictions = Predictions.joined([replace(one, queries=one.queries + first) for one, first in each])
        by_query, by_class = classification_scores(predictions, self.labels, weights, len(self.classes))
        for name in RATIOS:
            self.scores.by_query[f"{classifier}-{name}"] = by_query[name]
            self._set_by_class(f"{classifier}-{name}", by_class[name])

    def _add_from_counts(self, classifier: str, right: np.ndarray, weights: np.ndarray) -> None:
        """Recall needs no predictions. Precision and F1 need their counts, and get no interval from those."""
        scores, classes = self.scores, len(self.classes)
        recall, balanced = over_classes(right, self.labels, classes, self.weights)
        scores.by_query[f"{classifier}-recall"] = balanced
        self._set_by_class(f"{classifier}-recall", recall)
        counts = [predicted_counts(record, classifier) for record in self.records]
        correct = np.bincount(self.labels, np.nan_to_num(right) * weights, classes)
        actual = np.bincount(self.labels, weights, classes)
        for name in ("precision", "f1"):
            metric = f"{classifier}-{name}"
            del scores.by_query[metric]
            if any(count is None for count in counts):
                del scores.metrics[metric]
                scores.unpooled.append(metric)
            else:
                ratios = class_ratios(name, correct, actual, self.fold_weights @ np.array(counts))[0]
                scores.metrics[metric] = float(ratios[actual > 0].mean())
                self._set_by_class(metric, np.where(actual > 0, ratios, np.nan))
