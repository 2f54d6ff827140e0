"""`bench index`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cbirbench.cli import options


def command(
    folder: Annotated[Path, Argument(metavar="FOLDER|FILE.csv", help="The images, labelled or not.")],
    run: Annotated[
        str | None, Option("--from", metavar="RUN", help="A row's name, with its bits, dataset or repeat=N if needed.")
    ] = None,
    results: Annotated[Path, Option(metavar="DIR", help="Where the run is.")] = Path("results"),
    out: Annotated[Path, Option(metavar="DIR", help="The index. If it exists, new images are added.")] = Path("index"),
    group_from: options.GroupFrom = None,
    weights: options.WeightsFile = None,
    plugin: options.Plugins = None,
    device: options.Device = None,
) -> None:
    """Make a movable model and index of images from a run, or add images to one."""
    from cbirbench.api.errors import InputError
    from cbirbench.data.console import counted
    from cbirbench.retrieval.retriever import load, start_index

    if not folder.exists():
        raise InputError(f"There is no folder or file {folder}.")
    start_index(out, results, run, weights)
    retriever = load(out, plugin or [], device or "auto")
    added = counted(retriever.add(folder, group_from), "image")
    print(f"Added {added}; {out} holds {len(retriever):,}. Search it with: bench search IMAGE --index {out}")
