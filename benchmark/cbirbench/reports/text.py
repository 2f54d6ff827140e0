"""Boards as text: for a terminal, and as Markdown."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import Any

import rich.table
from rich.box import Box
from rich.console import Console

from cbirbench.reports.boards import Board
from cbirbench.reports.comparisons import board_table
from cbirbench.reports.escaping import one_line
from cbirbench.reports.table import Number, Table

_DASHES_UNDER_HEADER = Box("    \n    \n -  \n    \n    \n    \n    \n    \n")
_WORDS = ("method", "backbone", "kind", "data and split", "left out (queries)")  # columns that are aligned left
_NO_WRAPPING = Console(width=1_000_000, height=1, markup=False, emoji=False, highlight=False)


def aligned(header: Sequence[str], rows: Iterable[Iterable[object]], numeric: Container[int] = ()) -> str:
    """A table that is the same on any terminal and in a pipe. The `numeric` columns are aligned to the right."""
    table = rich.table.Table(box=_DASHES_UNDER_HEADER, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for column, name in enumerate(header):
        table.add_column(one_line(name), justify="right" if column in numeric else "left")
    for row in rows:
        table.add_row(*(one_line(str(cell)) for cell in row))
    lines = _NO_WRAPPING.render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def as_text(board: Board) -> str:
    return table_as_text(board_table(board, narrow=True))


def table_as_text(table: Table) -> str:
    cells = [[cell.text() if isinstance(cell, Number) else cell or "" for cell in row] for row in table.rows]
    numeric = [column for column, name in enumerate(table.header) if name not in _WORDS]
    header, rule, *rows = aligned(table.header, cells, numeric).split("\n")
    body = table.divided(rows, lambda name: f"-- {name} ".ljust(len(rule), "-"))
    if not table.divisions:
        body.insert(0, rule)
    notes = [f"- {one_line(note)}" for note in table.notes]
    return "\n".join([one_line(table.caption), "", header, *body, "", *notes]).rstrip()


def plain_table(rows: Sequence[dict[str, Any]]) -> str:
    return aligned(list(rows[0]), ([value or "" for value in row.values()] for row in rows)) if rows else ""


def as_markdown(boards: Sequence[Board], above: Iterable[Table] = ()) -> str:
    parts = ["# Leaderboard\n\nRows are ranked within a board and a size. Search is for every query's top 100.\n"]
    parts += [table.markdown() for table in above]
    for number, board in enumerate(boards):
        table = board_table(board)
        apart = [board.identity.differences(other.identity) for other in boards[:number]]
        notes = list(table.notes)
        if apart:
            nearest = min(range(number), key=lambda other: ("data" in apart[other], len(apart[other])))
            notes.insert(0, f"Kept apart from board {nearest + 1}, which differs in: {', '.join(apart[nearest])}.")
        parts.append(
            replace(table, caption=f"{number + 1}. {table.caption} (board {board.key})", notes=notes).markdown()
        )
    return "\n".join(parts)
