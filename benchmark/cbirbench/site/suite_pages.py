"""What a published suite's table says beyond that of a results folder."""

from collections.abc import Mapping
from dataclasses import replace

from cbirbench.reports.escaping import markdown
from cbirbench.reports.suite_tables import suite_tables, task_numbers
from cbirbench.reports.suites import SuiteBoard
from cbirbench.reports.table import Table
from cbirbench.results.verification import VerifiedRecords


def published_tables(suite: SuiteBoard, verified: VerifiedRecords) -> list[Table]:
    unchecked = []
    for task in suite.tasks:
        records = [record for row in task.board.rows for record in row.records] if task.board else []
        unchecked.append(not all(verified.statuses[record].against_dataset for record in records))
    note = "Labels and splits are checked against the built-in datasets'."
    if any(unchecked):
        note = f"On {task_numbers(unchecked)}, labels and splits are the publisher's own, and could not be checked."
    overall, *others = suite_tables(suite)
    return [replace(overall, notes=[*overall.notes, note]), *others]


def task_links(suite: SuiteBoard, folders: Mapping[str, str]) -> str:
    """Markdown. `folders` are the boards', by key."""
    lines = [
        f"- [Task {number}: {markdown(task.name)}](../../{folders[task.stored.board]}/table.md)"
        for number, task in enumerate(suite.tasks, 1)
        if task.stored.board in folders
    ]
    return "\n".join(["", "## The tasks' own boards", "", *lines, ""])
