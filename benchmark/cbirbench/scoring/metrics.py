"""From every query's scores to named metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.api.errors import InputError
from cbirbench.scoring import ties
from cbirbench.scoring.exact import ExactIndex, HammingIndex
from cbirbench.scoring.names import AT_CUTOFFS
from cbirbench.scoring.rankings import RADIUS, QueryScores, score_queries
from cbirbench.scoring.relevance import Relevance
from cbirbench.scoring.votes import Tally

FALSE_RATES = np.linspace(0, 1, 41) ** 2  # dense near 0, where good methods differ
_CURVE_POINTS = 32


@dataclass
class Evaluation:
    metrics: dict[str, float]
    average_precision: np.ndarray  # of each query; NaN if it has nothing relevant
    by_class: dict[str, np.ndarray] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)

    def add_classifier(self, name: str, tally: Tally) -> None:
        self.metrics[f"{name}-accuracy"] = tally.accuracy
        for metric, values in tally.by_class().items():
            self.by_class[f"{name}-{metric}"] = values
            self.metrics[f"{name}-{metric}"] = float(np.nanmean(values))


def evaluate(
    index: ExactIndex,
    queries: Codes,
    relevance: Relevance,
    cutoffs: Sequence[int],
    *,
    leave_own_out: bool = False,
    detailed: bool = False,
) -> Evaluation:
    """Score queries against a built index. `detailed` adds the curves and the votes."""
    size = len(index.database) - leave_own_out
    curve = np.unique(np.geomspace(1, size, _CURVE_POINTS).round()).astype(int).tolist() if detailed else []
    scores = score_queries(
        index,
        index.checked(queries),
        relevance,
        np.array(sorted({*cutoffs, *curve}), np.int64),
        FALSE_RATES if detailed else FALSE_RATES[:0],
        leave_own_out=leave_own_out,
        with_votes=detailed and not relevance.multi_label,
    )
    scored = scores.overall[:, ties.RELEVANT] > 0
    if not scored.any():
        raise InputError("No query shares a label with any other database image, so nothing can be scored.")
    average_precision, areas = scores.overall[:, ties.AVERAGE_PRECISION], scores.overall[:, ties.ROC_AREA]
    by_class = {"map": relevance.class_means(average_precision), "roc-auc": relevance.class_means(areas)}
    at = _at_cutoffs(scores, scored)
    metrics = {"map": average_precision[scored].mean(), "map-macro": np.nanmean(by_class["map"])}
    metrics |= {name.format(r): values[r] for name, values in at.items() for r in cutoffs}
    metrics["retrieval-rate"] = scores.overall[scored, ties.RETRIEVAL_RATE].mean()
    has_roc = ~np.isnan(areas)  # a query to which everything is relevant has none
    if has_roc.any():
        metrics["roc-auc"] = areas[has_roc].mean()
    if isinstance(index, HammingIndex):
        sizes, hits = scores.ball[scored].T
        metrics[f"precision@radius{RADIUS}"] = (hits / np.maximum(sizes, 1)).mean()
        metrics[f"empty@radius{RADIUS}"] = (sizes == 0).mean()
    metrics["chance"] = scores.overall[scored, ties.CHANCE].mean()
    counts = {"queries": int(scored.sum()), "queries_left_out": int((~scored).sum()), "database_size": size}
    result = Evaluation({name: float(v) for name, v in metrics.items()} | counts, average_precision, by_class)
    for voters, tally in scores.votes.items():
        result.add_classifier(f"vote{voters}", tally)
    if detailed:
        result.curves["r"] = curve
        result.curves |= {name: [at[name + "@{}"][r] for r in curve] for name in ("precision", "recall")}
        if has_roc.any():
            result.curves["false-positive-rate"] = FALSE_RATES.tolist()
            result.curves["true-positive-rate"] = scores.true_rates[has_roc].mean(axis=0).tolist()
    return result


def _at_cutoffs(scores: QueryScores, scored: np.ndarray) -> dict[str, dict[int, float]]:
    hits, precision, by_hits = np.moveaxis(scores.at_cutoffs[scored], 2, 0)
    columns = hits / scores.cutoffs, hits / scores.overall[scored, ties.RELEVANT, None], precision, by_hits
    return {
        name: dict(zip(scores.cutoffs.tolist(), column.mean(axis=0).tolist(), strict=True))
        for name, column in zip(AT_CUTOFFS, columns, strict=True)
    }
