"""`bench run`."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from cbirbench.api.config import OPTIONS
from cbirbench.api.options import RUN
from cbirbench.cli import options


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def command(
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Read options from an experiment file.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would run, and what is already done.")] = False,
    format: Annotated[Format, Option(help="How to print the result.")] = Format.table,
    **given: Any,
) -> None:
    """Train, score and rank methods. Only what is missing from the results folder is run."""
    from cbirbench.reports.suite_tables import flattened, printed_tables
    from cbirbench.reports.summaries import as_csv
    from cbirbench.reports.text import as_text, plain_table, table_as_text
    from cbirbench.runner.experiment_files import experiments_from
    from cbirbench.runner.run import preview, run_experiments

    def show(rows: list[dict[str, Any]]) -> None:
        text = json.dumps(rows, indent=2) if format is Format.json else as_csv(list(map(flattened, rows)))
        print(text.removesuffix("\n"))

    experiments = experiments_from(given | {"config": config})
    if dry_run:
        rows = preview(experiments)
        return print(plain_table(rows)) if format is Format.table else show(rows)
    try:
        results = run_experiments(experiments)
    except KeyboardInterrupt:
        print("\nInterrupted. Finished runs are kept, and the same command goes on from here.", file=sys.stderr)
        raise Exit(130) from None
    if format is Format.table:
        of_suites = [table_as_text(table) for suite in results.suites for table in printed_tables(suite)]
        print("\n\n".join([*of_suites, *map(as_text, results.boards)]))
    else:
        show(results.summaries)
    print(
        f"The leaderboard is in {experiments[0].out / 'leaderboard.md'}", *results.failures, sep="\n", file=sys.stderr
    )
    if results.failures:
        raise Exit(1)


options.declare_on(command, sorted(OPTIONS, key=lambda name: OPTIONS[name].decides != RUN))
