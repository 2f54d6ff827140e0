"""Choosing two rows of a suite, to set against each other."""

from collections import Counter
from collections.abc import Sequence
from itertools import product

from cbirbench.api.errors import InputError, unknown
from cbirbench.reports.suites import SuiteBoard, SuiteRow
from cbirbench.results.record import Record
from cbirbench.results.selection import choices, fits


def pair_in(boards: Sequence[SuiteBoard], name: str, first: str, second: str) -> tuple[SuiteBoard, SuiteRow, SuiteRow]:
    """The rows that the words fit, with the first's table. They may differ in budget, but not in data or splits."""
    board_of = {row: board for board in boards if board.suite.name == name for row in board.rows}
    if not board_of:
        raise unknown("suite with results", name, {board.suite.name for board in boards})
    uses = Counter(own.first for row in board_of for own in row.present)
    records = {row: min((own.first for own in row.present), key=uses.__getitem__) for row in board_of}

    def choose_again(problem: str, rows: Sequence[SuiteRow]) -> InputError:
        lines = choices([records[row] for row in rows], list(records.values()))
        return InputError(f"{problem} of the suite {name}. Copy one of these, or enough of it, or its id:{lines}")

    sides = []
    for wanted in (first, second):
        fitting = [row for row in board_of if any(fits(wanted, own.first) for own in row.present)]
        if not fitting:
            raise choose_again(f"'{wanted}' fits no row", list(board_of))
        if not any(row.complete for row in fitting):
            raise InputError(f"'{wanted}' lacks a task of the suite {name}. Without --suite, compare it on one task.")
        sides.append([row for row in fitting if row.complete])
    pairs = [(a, b) for a, b in product(*sides) if _terms(board_of[a], a) == _terms(board_of[b], b)]
    if not pairs:
        raise InputError(
            f"'{first}' and '{second}' were not scored on the same tasks and data, so they cannot be paired."
        )
    for wanted, side in zip((first, second), zip(*pairs, strict=True), strict=True):
        if len(found := list(dict.fromkeys(side))) > 1:
            raise choose_again(f"'{wanted}' fits {len(found)} rows", found)
    ((mine, theirs),) = pairs
    if mine is theirs:
        raise InputError(f"'{first}' and '{second}' are the same row.")
    return board_of[mine], mine, theirs


def _terms(board: SuiteBoard, row: SuiteRow) -> tuple[object, ...]:
    """All that two rows must share."""
    suite, records = board.suite, [record for own in row.present for record in own.records]
    return suite.version, suite.fewest_queries, [task.kind for task in suite.tasks], list(map(task_of, records))


def task_of(record: Record) -> tuple[str | int, ...]:
    """Records with the same have the same queries and database."""
    inputs = record.inputs
    return inputs.fingerprint, inputs.split, inputs.scored_on, inputs.repeat, inputs.split_digest, inputs.core_version
