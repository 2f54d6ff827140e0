"""Scoring one run against the labels and masks that its encoder never saw."""

from dataclasses import replace

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.api.encoder import Inspection
from cbirbench.api.errors import RunError
from cbirbench.api.index import Index
from cbirbench.results.arrays import RunArrays
from cbirbench.results.record import Record, Scores
from cbirbench.runs.spec import RunSpec
from cbirbench.scoring.exact import ExactIndex
from cbirbench.scoring.metrics import Evaluation, evaluate
from cbirbench.scoring.relevance import Relevance
from cbirbench.scoring.votes import Tally


def judge(spec: RunSpec, index: Index, queries: Codes) -> Evaluation:
    if not isinstance(index, ExactIndex):
        raise RunError(f"the {index.name} index cannot be scored: derive it from cbirbench.ExactIndex")
    labels, split = spec.catalogue.labels, spec.split
    relevance = Relevance(labels[split.queries], labels[split.database], len(spec.catalogue.classes))
    return evaluate(index, queries, relevance, spec.cutoffs, detailed=True)


def judge_inspection(spec: RunSpec, evaluation: Evaluation, inspection: Inspection, rows: np.ndarray) -> None:
    """Add the scores of the encoder's own classifier and masks, which are of the images in `rows`."""
    catalogue = spec.catalogue
    trained = catalogue.classes_in(spec.split.train)
    knows_classes = np.isin(catalogue.classes_in(rows), trained).any()
    if inspection.class_scores is not None and knows_classes and not catalogue.multi_label:
        best = inspection.class_scores == inspection.class_scores.max(axis=1, keepdims=True)
        shares = np.zeros((len(rows), len(catalogue.classes)))
        shares[:, trained] = best / best.sum(axis=1, keepdims=True)
        tally = Tally.empty(len(catalogue.classes))
        tally.add(shares, catalogue.labels[rows])
        evaluation.add_classifier("classifier", tally)
    has_mask = np.flatnonzero([catalogue.items[row].mask is not None for row in rows])
    if inspection.masks is not None and has_mask.size:
        truths = catalogue.images.masks(inspection.masks.shape[1], rows)
        evaluation.metrics["dice"] = float(
            np.mean([dice(inspection.masks[i], truths[i][..., 0] > 127) for i in has_mask])
        )


def dice(predicted: np.ndarray, true: np.ndarray) -> float:
    """Two empty masks agree fully."""
    total = np.count_nonzero(predicted) + np.count_nonzero(true)
    return 2 * np.count_nonzero(np.logical_and(predicted, true)) / total if total else 1.0


def as_scores(spec: RunSpec, evaluation: Evaluation) -> Scores:
    classes = spec.catalogue.classes
    by_class = {
        metric: {name: value for name, value in zip(classes, values.tolist(), strict=True) if not np.isnan(value)}
        for metric, values in evaluation.by_class.items()
    }
    return Scores(spec.cutoffs, evaluation.metrics, by_class, evaluation.curves)


def rescored(spec: RunSpec, record: Record, arrays: RunArrays) -> Record:
    """A stored run at other cut-offs, from its codes."""
    index = spec.recipe.configure(spec.task)[1]()
    index.build(arrays.database_codes)
    new, old = as_scores(spec, judge(spec, index, arrays.query_codes)), record.scores
    metrics = new.metrics | {name: value for name, value in old.metrics.items() if "@" not in name}
    return replace(record, scores=replace(new, metrics=metrics, by_class=old.by_class))
