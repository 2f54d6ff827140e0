"""The tables of a paper: a board, and an ablation."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from math import isnan

from cbirbench.io.console import counted
from cbirbench.registry.parameters import shown
from cbirbench.reports.boards import Board
from cbirbench.reports.metric_notes import shown_robustness
from cbirbench.reports.notes import LEVEL_MARK, SHARE_HEADING, all_notes, backbone_notes, departure_notes, title
from cbirbench.reports.rows import Row
from cbirbench.reports.table import Cell, Number, Table

_HEADINGS = {"map": "MAP", "dice": "Dice", "classifier-accuracy": "own classifier"}
_WHERE_PRESENT = ("classifier-accuracy", "dice")


def name_of(row: Row) -> str:
    return f"{row.label} (collapsed)" if row.collapsed else row.label


def number_of(board: Board, row: Row | None, metric: str = "map", *, deviation: bool = True) -> Number | None:
    if row is None or metric not in row.metrics:
        return None
    value = row.metrics[metric]
    best = board.ranked and all(value >= other.metrics.get(metric, 0) for other in board.divisions[row.division])
    return Number(value, row.deviation(metric) if deviation else None, best)


def heading(metric: str) -> str:
    return _HEADINGS.get(metric, metric.replace("precision@", "P@"))


def board_table(board: Board, narrow: bool = False) -> Table:
    """If it is `narrow`, every second cut-off is left out."""
    cutoffs, ranking = board.first.scores.cutoffs, board.rank_by
    precisions = [f"precision@{r}" for r in cutoffs[:: 2 if narrow and len(cutoffs) > 3 else 1]]
    optional = (*_WHERE_PRESENT, shown_robustness(board))
    extras = [metric for metric in optional if any(metric in row.metrics for row in board.rows)]
    others = [metric for metric in ("map", *precisions, *extras) if metric != ranking]
    columns: dict[str, list[Cell]] = defaultdict(list)
    for row in board.rows:
        share = board.share_of_real(row)
        cells: dict[str, Cell] = {
            "#": (f"{LEVEL_MARK} " if board.level_with_best(row) else "") + str(board.rank(row) or ""),
            "method": name_of(row),
            "backbone": row.backbone,
            "bits": Number(row.bits, form="d") if row.bits else None,
            heading(ranking): number_of(board, row, ranking),
            "95% interval": "{:.3f} to {:.3f}".format(*row.intervals[ranking]) if ranking in row.intervals else None,
            SHARE_HEADING: None if share is None else Number(share, form=".1%"),
            **{heading(metric): number_of(board, row, metric, deviation=False) for metric in others},
            "train s": _time(row.seconds("train"), ".1f"),
            "encode s": _time(row.seconds("encode"), ".1f"),
            "search ms": _time(row.seconds("search"), ".2f", 1000),
            "bytes": Number(row.bytes, form="d"),
        }
        for name, cell in cells.items():
            columns[name].append(cell)
    if len(board.backbones) == 1:
        del columns["backbone"]
    if not any(columns[SHARE_HEADING]):
        del columns[SHARE_HEADING]
    rows = list(zip(*columns.values(), strict=True))
    return Table(title(board), list(columns), rows, all_notes(board), divisions=division_headings(board))


def _time(seconds: float | None, form: str, scale: int = 1) -> Number | None:
    return None if seconds is None else Number(scale * seconds, form=form)


def division_headings(board: Board) -> dict[int, str]:
    """By the place of each division's first row. A board of one size has none."""
    if len(board.divisions) == 1:
        return {}
    starts = accumulate(map(len, board.divisions.values()), initial=0)
    return dict(zip(starts, map(division_name, board.divisions), strict=False))


def division_name(size: int | None) -> str:
    return f"{counted(size, 'byte')} an image" if size else "real values, of any size"


def lengths_of(rows: Sequence[Row]) -> list[int | None]:
    return sorted({row.bits for row in rows}, key=lambda bits: (bits is None, bits))


def length_heading(bits: int | None) -> str:
    return f"{bits} bits" if bits else "no bits"


def ablation_tables(board: Board, chosen: Sequence[Sequence[str]]) -> list[Table]:
    """On each backbone, one for each chosen list of rows, and one for each other method that has variants."""
    tables = []
    for rows in board.backbones.values():
        labels = list(dict.fromkeys(row.label for row in rows))
        lists = [[label for label in wanted if label in labels] for wanted in chosen if wanted[0] in labels]
        methods = {row.first.inputs.method for row in rows} & set(labels)
        for base in sorted(methods - {wanted[0] for wanted in chosen}):
            lists.append([base, *sorted(label for label in labels if label.startswith(f"{base}:"))])
        tables += [_ablation(board, rows, wanted) for wanted in lists if len(wanted) > 1]
    return tables


def _ablation(board: Board, of_backbone: Sequence[Row], labels: Sequence[str]) -> Table:
    found = {(row.label, row.bits): row for row in of_backbone if row.label in labels}
    lengths = _compared_lengths(list(found.values()), labels[0])
    rows = []
    for label in labels:
        own = next(row for row in found.values() if row.label == label)
        base = found.get((labels[0], own.bits)) or next(row for row in found.values() if row.label == labels[0])
        cells: list[Cell] = [name_of(own), _what_differs(base, own)]
        for bits in lengths:
            row, first = (found.get((name, bits)) for name in (label, labels[0]))
            mine, best = number_of(board, row), max(r.metrics.get("map", 0) for r in found.values() if r.bits == bits)
            cells.append(mine and Number(mine.value, mine.deviation, board.ranked and mine.value == best))
            cells += _change(first, row)
        rows.append(cells)
    spans = ["", "", *(length_heading(bits) for bits in lengths for _ in range(3))]
    header = ["row", f"differs from {labels[0]} in", *["MAP", "change", "95% interval"] * len(lengths)]
    note = "Each interval is of the change, query by query, and makes no allowance for the number of rows."
    notes = [note, *backbone_notes(of_backbone), *departure_notes(list(found.values()))]
    return Table(f"Ablation of {of_backbone[0].on_backbone(labels[0])}. {title(board)}", header, rows, notes, spans)


def _compared_lengths(rows: Sequence[Row], base: str) -> list[int | None]:
    """Those of the variants. If the base lacks one of them, its own lengths are shown too."""
    varied, of_base = {r.bits for r in rows if r.label != base}, {r.bits for r in rows if r.label == base}
    return [bits for bits in lengths_of(rows) if bits in varied or not varied <= of_base]


def paired_change(base: Row, row: Row, metric: str = "map") -> tuple[float, tuple[float, float] | None]:
    """How far a row lies above another on the same splits, with a two-sided 95% interval if there can be one."""
    change, margin = row.metrics[metric] - base.metrics[metric], base.gaps([row], metric).test_margin().item()
    return change, None if isnan(margin) else (change - margin, change + margin)


def _change(base: Row | None, row: Row | None) -> list[Cell]:
    if base is None or row is None or row is base or "map" not in base.metrics.keys() & row.metrics.keys():
        return [None, None]
    change, interval = paired_change(base, row)
    return [Number(change, form="+.4f"), interval and "{:+.4f} to {:+.4f}".format(*interval)]


def _what_differs(base: Row, row: Row) -> str:
    theirs, mine = base.first.inputs.parameters, row.first.inputs.parameters
    changes = [
        f"{name}: {shown(theirs[name])} to {shown(mine[name])}"
        for name in mine
        if theirs.get(name, mine[name]) != mine[name]
    ]
    if row.first.inputs.method != base.first.inputs.method:
        changes.insert(0, f"method: {row.first.inputs.method}")
    elif not any(isinstance(value, str) and theirs.get(name, value) != value for name, value in mine.items()):
        # No part was swapped, so these are optional parameters, which a record leaves out at their defaults.
        changes += [f"{name}: {shown(mine[name])}" for name in mine if name not in theirs]
    return "; ".join(changes)
