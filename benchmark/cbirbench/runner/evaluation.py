"""Scoring one run against the labels and masks that its encoder never saw."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.api.encoder import Inspection
from cbirbench.data.labelling import Labelling
from cbirbench.results.arrays import RunArrays
from cbirbench.results.export import OF_THE_ENCODER
from cbirbench.results.record import METRICS_VERSION, ByQuery, Record, Scores
from cbirbench.runner.spec import RunSpec
from cbirbench.scoring.approximate import evaluate_approximate
from cbirbench.scoring.classification import Predictions
from cbirbench.scoring.exact import ExactIndex
from cbirbench.scoring.metrics import Evaluation, evaluate
from cbirbench.scoring.relevance import Relevance


def _relevance(spec: RunSpec, order: np.ndarray | slice = slice(None)) -> Relevance:
    return Labelling.of(spec.data).relevance(spec.split, order)


def evaluate_codes(spec: RunSpec, queries: Codes, database: Codes) -> Evaluation:
    index = spec.recipe.configure(spec.task)[1]()
    if isinstance(index, ExactIndex):
        index.build(database)
        return evaluate(index, queries, _relevance(spec), spec.cutoffs, detailed=True)
    # An approximate index cuts ties by row order, and rows sorted by id are sorted by class.
    order = np.random.default_rng(spec.inputs.repeat).permutation(len(database))
    exact = spec.recipe.exact_index()
    for built in (index, exact):
        built.build(database[order])
    return evaluate_approximate(index, exact, queries, _relevance(spec, order), spec.cutoffs)


def evaluate_inspection(spec: RunSpec, evaluation: Evaluation, inspection: Inspection, order: np.ndarray) -> None:
    """Add the scores of the encoder's own classifier and masks. `order` puts them in the order of the queries."""
    data, rows = spec.data, spec.split.queries
    trained = data.classes_in(spec.split.train)
    knows_classes = np.isin(data.classes_in(rows), trained).any()
    if inspection.class_scores is not None and knows_classes and not data.multi_label:
        best = (inspection.class_scores == inspection.class_scores.max(axis=1, keepdims=True))[order]
        predictions = Predictions.of(best / best.sum(axis=1, keepdims=True))
        predictions = replace(predictions, classes=trained[predictions.classes])
        evaluation.add_classifier("classifier", predictions, _relevance(spec))
    known = data.has_mask[rows]
    if inspection.masks is not None and known.any():
        truths = data.images.masks(inspection.masks.shape[1], rows)
        overlaps = [dice(inspection.masks[place], truths[i][..., 0] > 127) for i, place in enumerate(order)]
        evaluation.add("dice", np.where(known, overlaps, np.nan))


def dice(predicted: np.ndarray, true: np.ndarray) -> float:
    """Two empty masks agree fully."""
    total = int(np.count_nonzero(predicted) + np.count_nonzero(true))
    return 2 * int(np.count_nonzero(np.logical_and(predicted, true))) / total if total else 1.0


def as_scores(spec: RunSpec, evaluation: Evaluation) -> Scores:
    data = spec.data
    by_class = {
        metric: {name: value for name, value in zip(data.classes, row.tolist(), strict=True) if value == value}
        for metric, row in evaluation.by_class.items()
    }
    names, values = list(evaluation.by_query), np.array(list(evaluation.by_query.values()), np.float32)
    units, labels = spec.split.units.astype(np.int32), data.labels[spec.split.queries]
    by_query = ByQuery(names, values, units, list(data.classes), labels, evaluation.predictions)
    return Scores(spec.cutoffs, evaluation.metrics, by_class, evaluation.curves, by_query, METRICS_VERSION)


def rescored(spec: RunSpec, record: Record, arrays: RunArrays) -> Record:
    """A stored run, scored again from its codes. The scores of its own classifier and masks stay as they were."""
    old = record.scores

    def of_the_encoder(named: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in named.items() if name.startswith(OF_THE_ENCODER)}

    evaluation = evaluate_codes(spec, arrays.query_codes, arrays.database_codes)
    evaluation.by_query |= of_the_encoder(dict(zip(old.by_query.names, old.by_query.values, strict=True)))
    evaluation.predictions |= of_the_encoder(old.by_query.predictions)
    new = as_scores(spec, evaluation)
    metrics, by_class = new.metrics | of_the_encoder(old.metrics), new.by_class | of_the_encoder(old.by_class)
    return replace(record, scores=replace(new, metrics=metrics, by_class=by_class))
