"""The project's own Kather boards."""

from cbirbench.reports.comparisons import paired_change
from findings.published import boards


def test_no_row_far_below_the_best_is_marked_level_with_it():
    far_below, units, marked = [], [], 0
    for board in boards().values():
        is_papers_split = (board.first.description.dataset, board.identity.split) == ("kather", "random")
        if is_papers_split and board.ranked and len(board.rows[0].records) == 5:
            units.append(
                len(set(board.first.scores.by_query.groups.tolist())) / len(board.first.scores.by_query.groups)
            )
            for row in board.rows:
                marked += board.level_with_best(row)
                if row.metrics["map"] < board.peers(row)[0].metrics["map"] - 0.3:
                    far_below.append((row.label, board.level_with_best(row)))
    assert {"lsh", "itq", "haqdh-literal"} <= {label for label, _ in far_below}
    assert [label for label, level in far_below if level] == [] and marked > 40
    assert set(units) == {1}  # each tile is a unit, since these splits are made tile by tile


def test_on_kathers_folds_the_mark_agrees_with_compare():
    board = boards()["9cd29fb0"]
    best, *others = board.divisions[8]
    worse = [row for row in others if paired_change(best, row)[1][1] < 0]
    assert [row.label for row in worse] == ["itq"] * 5
    assert [row for row in board.divisions[8] if not board.level_with_best(row)] == worse
