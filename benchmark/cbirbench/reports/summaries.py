"""Rows as flat records, for JSON, CSV and pandas."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from cbirbench.reports.backbones import weights_of
from cbirbench.reports.boards import Board
from cbirbench.reports.confusion import confusion_matrices
from cbirbench.reports.escaping import spreadsheet
from cbirbench.reports.notes import row_notes, split_notes
from cbirbench.reports.rows import Row
from cbirbench.reports.training import SETTINGS, departures, training_in_words, value_used
from cbirbench.results.record import Record

PHASES = ("train", "encode", "index", "search")
_NESTED = ("by_class", "intervals", "confusion")


def summaries(boards: Iterable[Board]) -> list[dict[str, Any]]:
    return [summary(board, row) for board in boards for row in board.rows]


def summary(board: Board, row: Row) -> dict[str, Any]:
    inputs, healths = row.first.inputs, [record.health for record in row.records]
    low, high = row.intervals.get("map", (None, None))
    values = {
        "method": inputs.method,
        "variant": row.first.description.variant,
        "backbone": inputs.protocol.backbone,
        "made_elsewhere": row.made_elsewhere,
        "bits": row.bits,
        "bytes": row.bytes,
        "rank": board.rank(row),
        "dataset": row.first.description.dataset,
        "split": inputs.split,
        "test_site": row.first.description.test_site,
        "unit": row.first.description.unit,
        "protocol": inputs.protocol.name,
        "repeats": len(row.records),
        "map": row.metrics.get("map"),
        "map_std": row.deviation("map"),
        "map_low": low,
        "map_high": high,
        "level_with_best": board.level_with_best(row),
        "share_of_real": board.share_of_real(row),
        **row.metrics,
        **{f"{phase}_seconds": row.seconds(phase) for phase in PHASES},
        "bytes_per_image": row.bytes,
        "distinct_codes": fmean(health.distinct_codes for health in healths),
        "dead_bits": None if healths[0].dead_bits is None else fmean(h.dead_bits or 0 for h in healths),
        "collapsed": row.collapsed > 0,
        "scored_on": inputs.scored_on,
        "sweep": inputs.swept,
        "tuning_trials": inputs.tuning,
        "backbone_label": row.backbone,
        **_setup(row),
        "board": board.key,
        "hardware": row.hardware,
        "notes": " ".join([*(f"{row.label}: {note}." for note in row_notes(row)), *split_notes(board)]),
        "parameters": inputs.parameters,
        "intervals": row.intervals,
        "by_class": _by_class(row),
        "confusion": confusion_matrices(row, board.rank_by),
    }
    return values | dict.fromkeys(["protocol", "tuning_trials", *_setup(row)]) if row.made_elsewhere else values


def _setup(row: Row) -> dict[str, Any]:
    """The backbone, and the training that the row really had."""
    protocol = row.first.inputs.protocol
    return {
        "backbone": protocol.backbone,
        "own_weights": weights_of(row.first),
        **protocol.settings,
        **{setting: value_used(row, setting) for setting in SETTINGS},
        "warmup": max([protocol.warmup, *(stage.warmup or 0.0 for stage in row.first.stages)]),
        "off_budget": training_in_words(row, departures(row)),
    }


def _by_class(row: Row) -> dict[str, dict[str, float]]:
    values: dict[str, dict[str, float]] = {}
    for metric, classes in row.scores.by_class.items():
        for name, value in classes.items():
            values.setdefault(name, {})[metric] = value
    return dict(sorted(values.items()))


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    """Scores by class, confusion matrices and intervals other than MAP's are left to JSON and to other tables."""
    text = io.StringIO()
    columns = [name for name in dict.fromkeys(name for row in rows for name in row) if name not in _NESTED]
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        cells = [row.get(name) for name in columns]
        writer.writerow(json.dumps(cell) if isinstance(cell, dict) else spreadsheet(cell) for cell in cells)
    return text.getvalue()


def _named(row: dict[str, Any]) -> dict[str, Any]:
    """The columns that tell a row from the others."""
    names = (
        "method",
        "variant",
        "backbone",
        "bits",
        "dataset",
        "split",
        "protocol",
        "repeats",
        "board",
        "backbone_label",
        "made_elsewhere",
    )
    return {name: row[name] for name in names}


def class_rows(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [_named(row) | {"class": label} | metrics for row in rows for label, metrics in row["by_class"].items()]


def confusion_rows(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        _named(row) | {"predicted_by": classifier, "class": true, "predicted": predicted, "queries": count}
        for row in rows
        for classifier, matrix in row["confusion"].items()
        for true, counts in matrix.items()
        for predicted, count in counts.items()
    ]


def trial_rows(records: Iterable[Record]) -> list[dict[str, Any]]:
    return [
        {name: getattr(record.inputs, name) for name in ("method", "bits", "split")}
        | {"variant": record.description.variant, "dataset": record.description.dataset}
        | {"protocol": record.inputs.protocol.name, "repeat": record.inputs.repeat + 1}
        | {"parameters": record.inputs.parameters, **record.scores.metrics}
        | _setup(Row((record,)))
        for record in records
        if record.inputs.trial
    ]
