"""What must be said of a board's metrics."""

from cbirbench.reports.boards import Board
from cbirbench.scoring.names import ROBUSTNESS


def shown_robustness(board: Board) -> str:
    """The index that a table shows if its rows have it: the one that ranks it, or that of the middle cut-off."""
    cutoffs = board.first.scores.cutoffs
    ranks_by_it = board.rank_by.startswith(ROBUSTNESS.format(""))
    return board.rank_by if ranks_by_it else ROBUSTNESS.format(cutoffs[len(cutoffs) // 2])


def metric_notes(board: Board) -> list[str]:
    notes, metric = [], shown_robustness(board)
    if any(metric in row.metrics for row in board.rows):
        notes.append(
            f"{metric}: of the neighbours that share either the query's class or its site, but not both, the part "
            "that shares its class."
        )
    lacking = [row for row in board.rows if board.rank_by not in row.metrics and "map" in row.metrics]
    if any(record.scores.lack_metrics for row in lacking for record in row.records):
        notes.append(
            f"Rows that were scored before there was {board.rank_by} have no rank. Repeat their `bench run`, which "
            "scores their stored codes again and trains nothing."
        )
    return notes
