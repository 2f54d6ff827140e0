"""A board as text: for a terminal, and as Markdown."""

from collections.abc import Callable, Sequence
from typing import Any

from tabulate import tabulate

from cbirbench.reports import escaping
from cbirbench.reports.boards import Board, Row, differences
from cbirbench.reports.notes import LEVEL_MARK, all_notes, title

_HEADINGS = {"map": "MAP", "dice": "Dice", "classifier-accuracy": "own classifier"}
_WHERE_PRESENT = ("classifier-accuracy", "dice")


def heading(metric: str) -> str:
    return _HEADINGS.get(metric, metric.replace("precision@", "P@"))


def _score(row: Row, metric: str, with_deviation: bool) -> str:
    if metric not in row.metrics:
        return ""
    deviation = row.deviation(metric) if with_deviation else None
    return f"{row.metrics[metric]:.4f}" + ("" if deviation is None else f" ± {deviation:.4f}")


def _table(board: Board, cutoffs: Sequence[int], style: str, escape: Callable[[str], str]) -> str:
    extras = [metric for metric in _WHERE_PRESENT if any(metric in row.metrics for row in board.rows)]
    metrics = list(dict.fromkeys([board.rank_by, "map", *(f"precision@{r}" for r in cutoffs), *extras]))
    first, *others = map(heading, metrics)
    header = ["#", "method", "bits", first, "95% interval", *others, "train s", "encode s", "search ms", "bytes"]
    cells = [
        [
            f"{LEVEL_MARK} " * bool(board.level_with_best(row)) + str(board.rank(row) or ""),
            escape(row.label) + " (collapsed)" * bool(row.collapsed),
            str(row.bits or "-"),
            _score(row, board.rank_by, with_deviation=True),
            "{:.3f} to {:.3f}".format(*row.intervals[board.rank_by]) if board.rank_by in row.intervals else "",
            *(_score(row, metric, with_deviation=False) for metric in metrics[1:]),
            f"{row.seconds('train'):.1f}",
            f"{row.seconds('encode'):.1f}",
            f"{1000 * row.seconds('search'):.2f}",
            f"{row.first.health.bytes_per_image:,}",
        ]
        for row in board.rows
    ]
    alignment = ["right", "left", *["right"] * (len(header) - 2)]
    return tabulate(cells, header, style, disable_numparse=True, colalign=alignment)


def as_text(board: Board) -> str:
    cutoffs = board.first.scores.cutoffs
    table = _table(board, cutoffs[:: 2 if len(cutoffs) > 3 else 1], "simple", escaping.one_line)
    notes = [f"- {escaping.one_line(note)}" for note in all_notes(board)]
    return "\n".join([escaping.one_line(title(board)), "", table, "", *notes])


def plain_table(rows: Sequence[dict[str, Any]]) -> str:
    cells = [{name: escaping.one_line(str(value or "")) for name, value in row.items()} for row in rows]
    return tabulate(cells, "keys", disable_numparse=True)


def as_markdown(boards: Sequence[Board]) -> str:
    lines = [
        "# Leaderboard",
        "",
        "Rows are ranked within a board and a bit length. Search is for every query's top 100.",
    ]
    for number, board in enumerate(boards):
        lines += ["", f"## {number + 1}. {escaping.markdown(title(board))}", ""]
        if number:
            apart = [differences(board, other) for other in boards[:number]]
            nearest = min(range(number), key=lambda other: ("data" in apart[other], len(apart[other])))
            lines += [f"Kept apart from board {nearest + 1}, which differs in: {', '.join(apart[nearest])}.", ""]
        lines += [_table(board, board.first.scores.cutoffs, "pipe", escaping.markdown), ""]
        lines += [f"- {escaping.markdown(note)}" for note in all_notes(board)]
    return "\n".join([*lines, ""])
