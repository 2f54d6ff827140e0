"""`bench compare`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cbirbench.cli import options


def command(
    first: Annotated[str, Argument(metavar="ROW", help="Words that choose a row, such as itq,64,resnet18.")],
    second: Annotated[str, Argument(metavar="OTHER", help="The row to subtract from it.")],
    results: Annotated[Path, Option(metavar="DIR", help="A results folder, or a published one.")] = Path("results"),
    metric: Annotated[str | None, Option("--metric", metavar="METRIC", help="What to compare. Default: map.")] = None,
    suite: Annotated[str | None, Option(metavar="NAME", help="Compare the rows' overall scores on this suite.")] = None,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Test two rows of a task or a suite against each other, whatever their backbone, size or budget."""
    from cbirbench.reports.differences import compare

    comparison = compare(first, second, results, metric=metric, suite=suite)
    print(json.dumps(asdict(comparison), indent=2) if format is options.Format.json else comparison)
