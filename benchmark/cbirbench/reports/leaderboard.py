"""The tables in a results folder, which are derived from all its records."""

from collections.abc import Sequence

from cbirbench.io.files import lock_for, replacing
from cbirbench.reports.boards import boards_of
from cbirbench.reports.suite_tables import flattened, suite_summaries, suite_tables
from cbirbench.reports.suites import suite_boards
from cbirbench.reports.summaries import as_csv, class_rows, confusion_rows, summaries, trial_rows
from cbirbench.reports.text import as_markdown
from cbirbench.results.record import Record
from cbirbench.results.store import Store
from cbirbench.results.suites import suites_in


def write_leaderboard(store: Store, current: Sequence[Record], rank_by: str) -> None:
    """Where a method's source has changed, its row shows the version that was used last: the `current` one."""
    with lock_for(store.root / "leaderboard"):
        store.note_use(current)
        stored = store.in_order_of_use(skip_damaged=True)
        boards = boards_of([*stored, *current], rank_by)
        rows = summaries(boards)
        suites = suite_boards(suites_in(store.root, skip_damaged=True), [*stored, *current])
        tables = {
            "leaderboard.md": as_markdown(boards, [table for suite in suites for table in suite_tables(suite)]),
            "leaderboard.csv": as_csv(rows),
            "classes.csv": as_csv(class_rows(rows)),
        }
        if confusion := confusion_rows(rows):
            tables["confusion.csv"] = as_csv(confusion)
        if suites:
            tables["suites.csv"] = as_csv(list(map(flattened, suite_summaries(suites))))
        if trials := trial_rows(sorted(stored, key=lambda record: record.finished)):
            tables["trials.csv"] = as_csv(trials)
        for name, text in tables.items():
            with replacing(store.root / name) as draft:
                draft.write_text(text, encoding="utf-8", errors="replace")
