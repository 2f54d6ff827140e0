"""`bench verify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from cbirbench.cli import options


def command(
    folder: Annotated[Path, Argument(metavar="DIR")],
    rerun: Annotated[
        bool, Option("--rerun", help="Also train self-reported rows again, and mark those that agree.")
    ] = False,
    methods: Annotated[list[str] | None, Option(metavar="NAME,...", help="With --rerun: only these rows.")] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME|FOLDER|FILE.csv", help="With --rerun: only the rows of this data.")
    ] = None,
    data_dir: options.DataDir = None,
    group_from: options.GroupFrom = None,
    test_site: Annotated[str | None, options.declared("test_site")] = None,
    test_dataset: Annotated[str | None, options.declared("test_dataset")] = None,
    test_data_dir: Annotated[Path | None, options.declared("test_data_dir")] = None,
    test_group_from: Annotated[str | None, options.declared("test_group_from")] = None,
    columns: options.Columns = None,
    class_level: options.ClassLevel = None,
    weights: options.WeightsFile = None,
    embeddings: options.Embeddings = None,
    plugin: options.Plugins = None,
    device: options.Device = None,
) -> None:
    """Score a published folder's codes again, and check its labels, splits and tables. It needs no images."""
    from cbirbench.api.options import listed
    from cbirbench.reports.escaping import one_line
    from cbirbench.site import verify

    found = verify.verify(folder)
    problems, statuses = found.problems, found.statuses.values()
    if rerun and not problems:
        from cbirbench.site.rerun import rerun as train_again

        given: dict[str, object] = {
            "dataset": dataset,
            "data_dir": data_dir,
            "group_from": group_from,
            "test_site": test_site,
            "test_dataset": test_dataset,
            "test_data_dir": test_data_dir,
            "test_group_from": test_group_from,
            "weights": weights,
            "embeddings": embeddings or None,
        }
        given |= {"columns": columns, "class_level": class_level, "plugin": plugin, "device": device}
        problems = train_again(folder, found, listed(methods or ()), given)
        statuses = verify.verify(folder).statuses.values()
    for problem in problems:
        print("FAILED", "\n".join(map(one_line, problem.split("\n"))))
    if problems:
        raise Exit(1)
    print(
        f"{len(statuses):,} records pass, and every page and table matches them. "
        f"{sum(s.from_codes for s in statuses):,} were scored again from codes, the rest from scores by query. "
        f"{sum(s.against_dataset for s in statuses):,} match a built-in dataset's labels and split. "
        f"{sum(bool(s.rerun) for s in statuses):,} have been trained again; the rest are self-reported."
    )
