"""The paired difference between any two rows of a task, whatever their backbone, size or budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import isnan
from pathlib import Path

from cbirbench.api.errors import InputError, unknown
from cbirbench.io.console import counted
from cbirbench.registry.suites import METRIC, read_suite
from cbirbench.reports import suite_tables
from cbirbench.reports.backbones import backbone_key, backbone_names
from cbirbench.reports.boards import BoardKey, boards_of
from cbirbench.reports.comparisons import heading, paired_change
from cbirbench.reports.escaping import one_line
from cbirbench.reports.notes import departure_notes, interval_note, row_notes
from cbirbench.reports.rows import Row
from cbirbench.reports.suite_differences import pair_in, task_of
from cbirbench.reports.suites import SuiteRow, suite_boards
from cbirbench.results.published import PublishedFolder
from cbirbench.results.record import Record
from cbirbench.results.selection import choices, meant_by
from cbirbench.results.store import Store
from cbirbench.results.suites import StoredSuite, suites_in
from cbirbench.results.verification import read_and_check

_NO_ALLOWANCE = "No allowance is made for other comparisons, or for choosing these rows by score."


@dataclass(frozen=True)
class Comparison:
    """The first row's score minus the second's. Printing it gives the verdict and the figures."""

    first: str
    second: str
    metric: str
    first_score: float
    second_score: float
    difference: float
    low: float | None  # of a two-sided 95% interval; None if the queries come from too few groups
    high: float | None
    repeats: int
    verdict: str
    notes: list[str]

    def __str__(self) -> str:
        interval = "" if self.low is None else f"  95% interval {self.low:+.4f} to {self.high:+.4f}"
        lines = [
            f"{heading(self.metric)} over {counted(self.repeats, 'repeat')}",
            f"first        {self.first_score:.4f}  {self.first}",
            f"second       {self.second_score:.4f}  {self.second}",
            f"difference  {self.difference:+.4f}{interval}",
            "",
            self.verdict,
            "",
            *(f"- {note}" for note in self.notes),
        ]
        return "\n".join(map(one_line, lines))


def compare(
    first: str,
    second: str,
    results: str | Path = "results",
    *,
    metric: str | None = None,
    suite: str | Path | None = None,
) -> Comparison:
    """Do what `bench compare` does: set two rows against each other, query by query, on the repeats that both have.

    Each row is chosen by comma-separated words, such as "itq,64,resnet18". `results` is a results folder or a
    published one. Words that fit no row or several, and rows of different tasks, raise `InputError`.
    The metric is MAP by default. With a `suite`, by its name or file, the rows' overall scores are compared.
    """
    folder = Path(results).expanduser()
    if suite is not None:
        if metric not in (None, METRIC):
            raise InputError(f"A suite is scored by {METRIC}. Leave out --metric, or --suite.")
        return _compare_on_suite(first, second, folder, suite)
    metric = metric or "map"
    mine, theirs = _pair(_rows_in(folder, metric), first, second, folder)
    if metric not in (known := mine.scores.by_query.keys() & theirs.scores.by_query.keys()):
        raise unknown("metric of both rows", metric, known)
    difference, interval = paired_change(theirs, mine, metric)
    low, high = interval or (None, None)
    names, scores = (_in_full(mine), _in_full(theirs)), (mine.metrics[metric], theirs.metrics[metric])
    verdict, notes = _verdict(difference, interval), _notes(mine, theirs)
    return Comparison(*names, metric, *scores, difference, low, high, len(mine.records), verdict, notes)


def _compare_on_suite(first: str, second: str, folder: Path, suite: str | Path) -> Comparison:
    name = read_suite(Path(suite).expanduser()).name if str(suite).endswith(".toml") else str(suite)
    records, suites, is_published = _contents(folder)
    board, mine, theirs = pair_in(suite_boards(suites, records, every_source=is_published), name, first, second)
    gap = board.gaps(theirs, [mine])
    difference, margin = gap.mean.item(), gap.test_margin().item()
    interval = None if isnan(margin) else (difference - margin, difference + margin)
    low, high = interval or (None, None)
    notes = [suite_tables.interval_note(board), _NO_ALLOWANCE]
    for own, other in zip(mine.present, theirs.present, strict=True):
        notes += _budget_notes(own, other)
    names = _in_full(mine), _in_full(theirs)
    scores = board.score(mine) or 0, board.score(theirs) or 0
    metric, verdict = f"{METRIC} on the suite {board.suite.title}", _verdict(difference, interval)
    notes = list(dict.fromkeys(notes))
    return Comparison(*names, metric, *scores, difference, low, high, board.suite.repeats, verdict, notes)


def _contents(folder: Path) -> tuple[list[Record], list[StoredSuite], bool]:
    """Its records and suites, and whether it is a published folder, which is checked first."""
    if not PublishedFolder(folder).exists:
        return Store(folder).in_order_of_use(), suites_in(folder, skip_damaged=True), False
    verified = read_and_check(PublishedFolder(folder))
    if verified.problems:
        raise InputError(f"{folder} fails its check, as `bench verify` shows: {verified.problems[0]}")
    return list(verified.statuses), verified.settings.suites, True


def _rows_in(folder: Path, metric: str) -> list[Row]:
    """Each row once, with all its repeats. Of those that differ only in their cut-offs, one that has the metric."""
    records, _, is_published = _contents(folder)
    boards = boards_of(records, every_source=is_published)
    if not boards:
        raise InputError(f"There are no runs in {folder}. Make some with `bench run`, or give --results DIR.")
    rows, seen = [], set[str]()
    everywhere = [row for board in boards for row in board.rows]
    for row in sorted(everywhere, key=lambda row: (metric not in row.first.scores.metrics, -len(row.records))):
        if not seen >= (keys := {record.inputs.key for record in row.records}):
            rows.append(row)
            seen |= keys
    return rows


def _pair(rows: Sequence[Row], first: str, second: str, folder: Path) -> tuple[Row, Row]:
    """The one pair of a task that the words fit, on the repeats that both rows have."""
    meant = [set(meant_by(wanted, [row.first for row in rows])) for wanted in (first, second)]
    fitting = [[row for row in rows if row.first in records] for records in meant]
    for wanted, found in zip((first, second), fitting, strict=True):
        if not found:
            raise _choose_again(f"'{wanted}' fits no row in {folder}", rows, rows)
    tasks = {row: set(map(task_of, row.records)) for found in fitting for row in found}
    pairs = [(a, b) for a, b in product(*fitting) if tasks[a] & tasks[b]]
    if not pairs:
        apart = _key(fitting[0][0]).differences(_key(fitting[1][0]))
        raise InputError(
            f"'{first}' and '{second}' were not scored on the same queries and database, so they cannot be paired. "
            f"They differ in: {', '.join(apart)}."
        )
    for wanted, side in zip((first, second), zip(*pairs, strict=True), strict=True):
        if len(found := list(dict.fromkeys(side))) > 1:
            raise _choose_again(f"'{wanted}' fits {len(found)} rows in {folder}", found, rows)
    ((mine, theirs),) = pairs
    if mine is theirs:
        raise InputError(f"'{first}' and '{second}' are the same row.")
    names, shared = backbone_names([mine.first, theirs.first]), tasks[mine] & tasks[theirs]

    def paired(row: Row) -> Row:
        records = tuple(record for record in row.records if task_of(record) in shared)
        return replace(row, records=records, backbone=names[backbone_key(row.first)], among_backbones=len(names) > 1)

    return paired(mine), paired(theirs)


def _choose_again(problem: str, listed: Sequence[Row], among: Sequence[Row]) -> InputError:
    lines = choices([row.first for row in listed], [row.first for row in among])
    return InputError(f"{problem}. Copy one of these, or enough of it, or its id:{lines}")


def _key(row: Row) -> BoardKey:
    return replace(BoardKey.of(row.first), splits=tuple((r.inputs.repeat, r.inputs.split_digest) for r in row.records))


def _in_full(row: Row | SuiteRow) -> str:
    bits = f"{row.bits} bits, " if row.bits else ""
    name = f"{row.label} on {row.backbone}" if row.backbone else row.label
    return f"{name}, {bits}{counted(row.bytes, 'byte')}"


def _verdict(difference: float, interval: tuple[float, float] | None) -> str:
    if interval is None:
        return "There is no verdict: the queries come from too few groups to measure chance."
    low, high = interval
    if low > 0 or high < 0:
        return f"The first is measurably {'better' if difference > 0 else 'worse'} than the second."
    return f"There is no measurable difference: the first may be up to {abs(low):.4f} worse, or {high:.4f} better."


def _budget_notes(mine: Row, theirs: Row) -> list[str]:
    apart = [name for name in _key(mine).differences(_key(theirs)) if name != "cut-offs"]
    if not apart or mine.made_elsewhere or theirs.made_elsewhere:
        return []
    return [f"The rows did not have the same budget. They differ in: {', '.join(apart)}."]


def _notes(mine: Row, theirs: Row) -> list[str]:
    rows = mine, theirs
    notes = [interval_note(mine), _NO_ALLOWANCE, *_budget_notes(mine, theirs)]
    if any(row.first.inputs.swept_on_test for row in rows):
        notes.append("A row comes from a sweep on test data, so choosing it by its score flatters it.")
    notes += [*departure_notes(rows), *(f"{row.name}: {note}." for row in rows for note in row_notes(row))]
    return list(dict.fromkeys(notes))
