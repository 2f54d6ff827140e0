"""Boards as text: for a terminal, and as Markdown."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tabulate import tabulate

from cbirbench.reports.boards import Board, differences
from cbirbench.reports.comparisons import board_sheet
from cbirbench.reports.escaping import one_line
from cbirbench.reports.sheets import Figure


def as_text(board: Board) -> str:
    sheet = board_sheet(board, narrow=True)
    cells = [[cell.text() if isinstance(cell, Figure) else one_line(cell or "") for cell in row] for row in sheet.rows]
    alignment = ["right", "left", *["right"] * (len(sheet.header) - 2)]
    table = tabulate(cells, sheet.header, disable_numparse=True, colalign=alignment)
    return "\n".join([one_line(sheet.caption), "", table, "", *(f"- {one_line(note)}" for note in sheet.notes)])


def plain_table(rows: Sequence[dict[str, Any]]) -> str:
    cells = [{name: one_line(str(value or "")) for name, value in row.items()} for row in rows]
    return tabulate(cells, "keys", disable_numparse=True)


def as_markdown(boards: Sequence[Board]) -> str:
    parts = ["# Leaderboard\n\nRows are ranked within a board and a bit length. Search is for every query's top 100.\n"]
    for number, board in enumerate(boards):
        sheet = board_sheet(board)
        apart = [differences(board, other) for other in boards[:number]]
        notes = list(sheet.notes)
        if apart:
            nearest = min(range(number), key=lambda other: ("data" in apart[other], len(apart[other])))
            notes.insert(0, f"Kept apart from board {nearest + 1}, which differs in: {', '.join(apart[nearest])}.")
        parts.append(replace(sheet, caption=f"{number + 1}. {sheet.caption}", notes=notes).markdown())
    return "\n".join(parts)
