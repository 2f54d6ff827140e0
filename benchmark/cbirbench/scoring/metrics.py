"""From every query's scores to named metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.api.errors import InputError
from cbirbench.scoring import ties
from cbirbench.scoring.classification import Predictions, classification_scores
from cbirbench.scoring.distinct import distinct_rows
from cbirbench.scoring.exact import ExactIndex, HammingIndex
from cbirbench.scoring.names import AT_CUTOFFS, voters
from cbirbench.scoring.rankings import RADIUS, QueryScores, score_queries
from cbirbench.scoring.relevance import Relevance, over_classes
from cbirbench.scoring.robustness import robustness
from cbirbench.scoring.top_scores import TopScores

FALSE_RATES = np.linspace(0, 1, 41) ** 2  # dense near 0, where good methods differ
_CURVE_POINTS = 32


@dataclass
class Evaluation:
    """A metric is the mean of its values `by_query`, which are NaN for queries that it leaves out."""

    scored: np.ndarray
    facts: dict[str, float]
    by_query: dict[str, np.ndarray] = field(default_factory=dict)
    by_class: dict[str, np.ndarray] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)
    predictions: dict[str, Predictions] = field(default_factory=dict)

    @classmethod
    def of(cls, scores: QueryScores, database_size: int) -> "Evaluation":
        scored = scores.overall[:, ties.RELEVANT] > 0
        if not scored.any():
            raise InputError(
                "No query shares a label with any database image but itself and its group, so nothing can be scored."
            )
        chance = float(scores.overall[scored, ties.CHANCE].mean())
        counts = {"queries": int(scored.sum()), "queries_left_out": int((~scored).sum())}
        return cls(scored, {"chance": chance, **counts, "database_size": database_size})

    @property
    def metrics(self) -> dict[str, float]:
        means = np.nanmean(list(self.by_query.values()), axis=1).clip(0, 1)
        return dict(zip(self.by_query, means.tolist(), strict=True)) | self.facts

    def add(self, name: str, values: np.ndarray) -> None:
        values = np.where(self.scored, values, np.nan)
        if not np.isnan(values).all():
            self.by_query[name] = values

    def add_cutoffs(self, scores: QueryScores, cutoffs: Sequence[int]) -> None:
        for name, values in zip(AT_CUTOFFS, _at_cutoffs(scores, cutoffs), strict=True):
            self.by_query |= {name.format(r): column for r, column in zip(cutoffs, values.T, strict=True)}

    def add_top_scores(self, by_query: dict[str, np.ndarray], cutoffs: Sequence[int]) -> None:
        for name, values in by_query.items():
            self.add(name, values)
        self.by_query |= robustness(self.by_query, cutoffs)

    def add_classifier(self, name: str, predictions: Predictions, relevance: Relevance) -> None:
        self.predictions[name] = predictions
        by_query, by_class = classification_scores(predictions, relevance.queries, self.scored, relevance.classes)
        self.by_query |= {f"{name}-{metric}": values for metric, values in by_query.items()}
        self.by_class |= {f"{name}-{metric}": values for metric, values in by_class.items()}


def evaluate(
    index: ExactIndex,
    queries: Codes,
    relevance: Relevance,
    cutoffs: Sequence[int],
    *,
    detailed: bool = False,
) -> Evaluation:
    """Score queries against a built index. `detailed` adds the curves, and each vote's scores by class."""
    queries = index.checked(queries)
    size = relevance.database_size
    curve = np.unique(np.geomspace(1, max(size, 1), _CURVE_POINTS).round()).astype(int).tolist() if detailed else []
    firsts = kinds = np.arange(len(queries))
    if isinstance(index, HammingIndex):  # queries that are alike in every way are scored once
        firsts, kinds = distinct_rows(np.ascontiguousarray(queries.values), relevance.query_words())
        queries = queries[firsts]
    by_kind = QueryScores.empty(len(firsts), cutoffs, curve, FALSE_RATES if detailed else FALSE_RATES[:0])
    of_kinds = relevance.for_queries(firsts)
    top = TopScores(of_kinds, cutoffs, () if relevance.multi_label else voters(cutoffs))
    score_queries(index, queries, of_kinds, by_kind, top)
    scores = by_kind.take(kinds)
    result = Evaluation.of(scores, size)
    average_precision, areas = scores.overall[:, ties.AVERAGE_PRECISION], scores.overall[:, ties.ROC_AREA]
    result.by_class["map"], balanced = over_classes(average_precision, relevance.queries, relevance.classes)
    result.add("map", average_precision)
    result.add("map-macro", balanced)
    result.add_cutoffs(scores, cutoffs)
    of_top = top.by_query(by_kind.overall[:, ties.RELEVANT])
    result.add_top_scores({name: values[kinds] for name, values in of_top.items()}, cutoffs)
    result.add("retrieval-rate", scores.overall[:, ties.RETRIEVAL_RATE])
    result.add("roc-auc", areas)  # a query to which everything is relevant has none
    if isinstance(index, HammingIndex):
        sizes, hits = scores.ball.T
        result.add(f"precision@radius{RADIUS}", hits / np.maximum(sizes, 1))
        result.add(f"empty@radius{RADIUS}", sizes == 0)
    for count, predictions in top.predictions().items():
        if detailed:
            result.add_classifier(f"vote{count}", predictions.take(kinds), relevance)
        else:
            result.add(f"vote{count}-accuracy", predictions.right(of_kinds.queries)[kinds])
    if detailed:
        copies = np.bincount(kinds)
        precision, recall = (_mean_curve(points, copies) for points in _at_cutoffs(by_kind, curve)[:2])
        result.curves |= {"r": curve, "precision": precision, "recall": recall}
        if "roc-auc" in result.by_query:
            result.by_class["roc-auc"] = over_classes(areas, relevance.queries, relevance.classes)[0]
            result.curves["false-positive-rate"] = FALSE_RATES.tolist()
            result.curves["true-positive-rate"] = _mean_curve(by_kind.true_rates, copies)
    return result


def _mean_curve(points: np.ndarray, copies: np.ndarray) -> list[float]:
    known = ~np.isnan(points[:, 0])
    return np.average(points[known], axis=0, weights=copies[known]).tolist()


def _at_cutoffs(scores: QueryScores, cutoffs: Sequence[int]) -> list[np.ndarray]:
    """A (queries, cutoffs) array for each of `AT_CUTOFFS`."""
    hits, *others = np.moveaxis(scores.at_cutoffs[:, np.searchsorted(scores.cutoffs, cutoffs)], 2, 0)
    return [hits / cutoffs, hits / scores.overall[:, ties.RELEVANT, None], *others]
