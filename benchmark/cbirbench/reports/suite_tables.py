"""A suite's tables, and its rows as flat records."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from cbirbench.api.options import BOARD
from cbirbench.io.console import counted
from cbirbench.registry.suites import METRIC
from cbirbench.reports.comparisons import division_name
from cbirbench.reports.notes import LEVEL_MARK, departure_notes
from cbirbench.reports.suite_tasks import SuiteTask
from cbirbench.reports.suites import SuiteBoard, SuiteRow
from cbirbench.reports.table import Cell, Number, Table
from cbirbench.scoring.statistics import FEWEST_GROUPS


def suite_title(board: SuiteBoard) -> str:
    inputs, suite = board.rows[0].first.inputs, board.suite
    epochs = sorted({task.board.first.inputs.protocol.epochs for task in board.tasks if task.board})
    budget = counted(epochs[0], "epoch") if len(epochs) == 1 else f"{epochs[0]} to {epochs[-1]} epochs"
    parts = [inputs.protocol.name, budget, *inputs.protocol.phrases(BOARD)]
    if inputs.tuning:
        parts.append(f"tuned with {inputs.tuning} trials")
    parts.append(f"{counted(len(board.tasks), 'task')} of {counted(suite.repeats, 'repeat')}")
    return f"The suite {suite.name}, version {suite.version}: {', '.join(parts)}"


def suite_tables(board: SuiteBoard) -> list[Table]:
    """The overall ranking, each row's score on each task, and what the tasks are."""
    return [_overall(board), _by_task(board), _tasks(board, [*_leak_notes(board.tasks), *_data_notes(board.tasks)])]


def printed_tables(board: SuiteBoard) -> list[Table]:
    """For a terminal: the ranking is last, and the only notes on the data are those on leaks."""
    notes = _leak_notes(board.tasks)
    ungrouped = [task.board is not None and not task.board.first.description.grouped for task in board.tasks]
    if any(ungrouped):
        notes.append(f"No groups are known in {task_numbers(ungrouped)}, so one patient may be on both sides.")
    notes.append("leaderboard.md has the notes on each task's data, such as which copy and which sample it is.")
    return [_tasks(board, notes), _by_task(board), _overall(board)]


def _overall(board: SuiteBoard) -> Table:
    rows, kinds = [], list(board.kinds) if len(board.kinds) > 1 else []
    for row in board.rows:
        peers, interval = board.divisions[row.division] if row.complete else [], board.interval(row)
        mean_rank = board.mean_rank(row)
        cells: list[Cell] = [
            (f"{LEVEL_MARK} " if board.level_with_best(row) else "") + str(board.rank(row) or ""),
            *_naming(board, row),
            _number(board.score(row), [board.score(peer) for peer in peers]),
            interval and "{:.3f} to {:.3f}".format(*interval),
            *(_number(board.mean_on(row, kind), [board.mean_on(peer, kind) for peer in peers]) for kind in kinds),
            None if mean_rank is None else Number(mean_rank, form=".2f"),
            Number(row.bytes, form="d"),
        ]
        rows.append(cells)
    header = ["#", *_naming_header(board), "mean", "95% interval", *kinds, "mean rank", "bytes"]
    return Table(suite_title(board), header, rows, _notes(board), divisions=_headings(board))


def _by_task(board: SuiteBoard) -> Table:
    rows: list[list[Cell]] = []
    for row in board.rows:
        peers = board.divisions[row.division] if row.complete else []
        scores = [_number(own, [peer.scores[n] for peer in peers], ".3f") for n, own in enumerate(row.scores)]
        rows.append(["", *_naming(board, row), *scores])
    header = ["", *_naming_header(board), *map(str, range(1, len(board.tasks) + 1))]
    return Table("Scores by task", header, rows, divisions=_headings(board))


def _tasks(board: SuiteBoard, notes: Sequence[str]) -> Table:
    rows: list[list[Cell]] = [
        [
            Number(number, form="d"),
            task.stored.kind,
            task.name,
            Number(len(task.class_sizes) - len(task.left_out), form="d") if task.class_sizes else None,
            ", ".join(f"{name} ({count})" for name, count in task.left_out.items()),
            task.stored.board,
        ]
        for number, task in enumerate(board.tasks, 1)
    ]
    header = ["task", "kind", "data and split", "classes", "left out (queries)", "board"]
    return Table("Tasks", header, rows, notes)


def _number(value: float | None, peers: Sequence[float | None], form: str = ".4f") -> Number | None:
    if value is None:
        return None
    return Number(value, best=bool(peers) and all(value >= (other or 0) for other in peers), form=form)


def _has_several_backbones(board: SuiteBoard) -> bool:
    return len({row.backbone for row in board.unordered}) > 1


def _naming_header(board: SuiteBoard) -> list[str]:
    return ["method", "backbone", "bits"] if _has_several_backbones(board) else ["method", "bits"]


def _naming(board: SuiteBoard, row: SuiteRow) -> list[Cell]:
    bits = Number(row.bits, form="d") if row.bits else None
    return [row.label, row.backbone, bits] if _has_several_backbones(board) else [row.label, bits]


def _headings(board: SuiteBoard) -> dict[int, str]:
    names = list(map(division_name, board.divisions))
    if board.apart:
        names.append("not ranked, since they lack a task")
    elif len(names) == 1:
        return {}
    return dict(zip(accumulate(map(len, board.divisions.values()), initial=0), names, strict=False))


def _in_full(board: SuiteBoard, row: SuiteRow) -> str:
    name = f"{row.label} at {row.bits} bits" if row.bits else row.label
    return f"{name} on {row.backbone}" if _has_several_backbones(board) else name


def task_numbers(chosen: Iterable[object]) -> str:
    """Of the tasks for which a value is true."""
    numbers = [str(number) for number, is_chosen in enumerate(chosen, 1) if is_chosen]
    return f"{'task' if len(numbers) == 1 else 'tasks'} {', '.join(numbers)}"


def interval_note(board: SuiteBoard) -> str:
    if not any(map(board.interval, board.rows)):
        return (
            f"There are no intervals or tests: each dataset's queries must come from at least {FEWEST_GROUPS} groups, "
            "with no one of them holding most queries."
        )
    groups = "each dataset's groups, which are resampled across all its tasks at once"
    if board.suite.repeats == 1:
        return f"With one repeat, training noise is not measured: 95% intervals allow only for {groups}."
    return f"95% intervals allow for seeds, splits and {groups}. They speak of these datasets, and of no others."


def _notes(board: SuiteBoard) -> list[str]:
    notes = [
        f"A task's score is {METRIC}, without the classes that have under {board.suite.fewest_queries} queries in all. "
        "Tasks weigh equally within a kind, and kinds weigh equally in the mean. The mean rank is over all the tasks."
    ]
    if not _has_several_backbones(board):
        notes.insert(0, f"The backbone is {board.rows[0].backbone}.")
    if board.divisions:
        notes.append(interval_note(board))
    if any(map(board.level_with_best, board.rows)):
        notes.append(f"{LEVEL_MARK} marks the rows that may be the best. Ranks and marks are within each division.")
    for row in board.rows:
        if not row.complete:
            notes.append(f"{_in_full(board, row)} lacks {task_numbers(score is None for score in row.scores)}.")
        if any(collapsed := [bool(own and own.collapsed) for own in row.rows]):
            notes.append(f"{_in_full(board, row)} collapsed in a repeat of {task_numbers(collapsed)}.")
    of_tasks = [[own for own in rows if own] for rows in zip(*(row.rows for row in board.rows), strict=True)]
    return notes + _grouped([departure_notes(rows) for rows in of_tasks])


def _leak_notes(tasks: Sequence[SuiteTask]) -> list[str]:
    """A board's own notes count the leaks, which differ by repeat."""
    if not any(leaky := [task.may_leak for task in tasks]):
        return []
    return [f"The split of {task_numbers(leaky)} may put a group or a copy on both sides. Its board counts the leaks."]


def _data_notes(tasks: Sequence[SuiteTask]) -> list[str]:
    """Those that hold in every repeat, such as which copy of a dataset this is. A task's board has the others."""
    of_tasks = []
    for task in tasks:
        each = [record.description.notes for record in task.board.rows[0].records] if task.board else [[]]
        of_tasks.append([note for note in each[0] if all(note in notes for notes in each)])
    return _grouped(of_tasks)


def _grouped(of_tasks: Sequence[Sequence[str]]) -> list[str]:
    holders: dict[str, list[bool]] = defaultdict(lambda: [False] * len(of_tasks))
    for place, notes in enumerate(of_tasks):
        for note in notes:
            holders[note][place] = True
    return [note if all(chosen) else f"{task_numbers(chosen).capitalize()}: {note}" for note, chosen in holders.items()]


def suite_summaries(boards: Iterable[SuiteBoard]) -> list[dict[str, Any]]:
    return [_summary(board, row) for board in boards for row in board.rows]


def _summary(board: SuiteBoard, row: SuiteRow) -> dict[str, Any]:
    inputs, (low, high) = row.first.inputs, board.interval(row) or (None, None)
    tasks = [
        {"kind": task.stored.kind, "dataset": task.dataset, "split": task.stored.split, "test_site": task.test_site}
        | {"score": score, "classes_left_out": task.left_out, "board": task.stored.board}
        for task, score in zip(board.tasks, row.scores, strict=True)
    ]
    return {
        "method": inputs.method,
        "variant": row.first.description.variant,
        "backbone": inputs.protocol.backbone,
        "bits": row.bits,
        "bytes": row.bytes,
        "rank": board.rank(row),
        "suite": board.suite.name,
        "suite_version": board.suite.version,
        "protocol": inputs.protocol.name,
        "repeats": board.suite.repeats,
        "metric": METRIC,
        "score": board.score(row),
        "score_low": low,
        "score_high": high,
        "level_with_best": board.level_with_best(row),
        "mean_rank": board.mean_rank(row),
        "complete": row.complete,
        "backbone_label": row.backbone,
        "board": board.suite.key,
        "kinds": {kind: board.mean_on(row, kind) for kind in board.kinds},
        "tasks": tasks,
    }


def flattened(summary: dict[str, Any]) -> dict[str, Any]:
    """For CSV: a column for each kind and each task. Any other row stays as it is."""
    flat = {name: value for name, value in summary.items() if name not in ("kinds", "tasks")}
    flat |= {f"kind: {kind}": mean for kind, mean in summary.get("kinds", {}).items()}
    for number, task in enumerate(summary.get("tasks", ()), 1):
        flat[f"task {number}: " + ", ".join(filter(None, map(task.get, ("dataset", "split", "test_site"))))] = task[
            "score"
        ]
    return flat
