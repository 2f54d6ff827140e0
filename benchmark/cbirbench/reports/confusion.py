"""Confusion matrices: which classes a row's queries are taken for."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cbirbench.reports.rows import Row
from cbirbench.results.record import ByQuery

Matrix = dict[str, dict[str, float]]  # queries by true class, then by predicted class; zeros are left out


def confusion_matrices(row: Row, rank_by: str) -> dict[str, Matrix]:
    """Of the nearest image's vote, the vote that ranks the board, and the method's own classifier, where it has them.

    Folds are added up, so that each query counts once, and other repeats are averaged.
    """
    tables = [record.scores.by_query for record in row.records]
    weights = row.scores.fold_weights or [1 / len(tables)] * len(tables)
    wanted = dict.fromkeys(["vote1", rank_by.partition("-")[0], "classifier"])
    kept = [name for name in wanted if all(name in t.predictions and f"{name}-accuracy" in t.names for t in tables)]
    return {name: _matrix(tables, weights, name) for name in kept}


def _matrix(tables: Sequence[ByQuery], weights: Sequence[float], classifier: str) -> Matrix:
    classes, cells = tables[0].classes, Counter[int]()
    for table, weight in zip(tables, weights, strict=True):
        predictions = table.predictions[classifier]
        scored = ~np.isnan(table.select([f"{classifier}-accuracy"])[0][predictions.queries])
        places = table.labels[predictions.queries].astype(np.int64) * len(classes) + predictions.classes
        found, numbers = np.unique(places[scored], return_inverse=True)
        counts = weight * np.bincount(numbers, predictions.shares[scored])
        cells.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
    matrix: Matrix = {}
    for place in sorted(cells):
        true, predicted = divmod(place, len(classes))
        matrix.setdefault(classes[true], {})[classes[predicted]] = round(float(cells[place]), 9)
    return matrix
