"""`bench score`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cbirbench.cli import options


def command(
    file: Annotated[
        Path,
        Argument(
            metavar="FILE.npz",
            help="With query_codes, query_labels, database_codes and database_labels. "
            "Optional: own_rows, or query_groups and database_groups; query_sites and database_sites.",
        ),
    ],
    index: Annotated[
        str | None, Option(metavar="NAME", help="l1, l2, cosine, asymmetric or rescore. Default: Hamming distance.")
    ] = None,
    cutoffs: options.Cutoffs = None,
    keep_own_row: Annotated[
        bool, Option("--keep-own-row", help="Keep each query's own row in the database, if it has one.")
    ] = False,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Score codes that you already have, with exact, tie-aware metrics."""
    from cbirbench.api.config import checked
    from cbirbench.data.codes_file import read_codes_file
    from cbirbench.registry.indexes import score

    ranks = checked("cutoffs", cutoffs)
    metrics = score(**read_codes_file(file), index=index, cutoffs=ranks, leave_own_out=False if keep_own_row else None)
    if format is options.Format.json:
        print(json.dumps(metrics, indent=2))
        return
    for name, value in metrics.items():
        print(f"{name:<20} {value:.4f}" if isinstance(value, float) else f"{name:<20} {value}")
    if ranks[-1] > metrics["database_size"]:
        print(f"The database has only {metrics['database_size']} rows; in a longer top r, the empty places are misses.")
