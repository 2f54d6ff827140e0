"""`bench index`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cbirbench.cli import options


def command(
    folder: Annotated[Path | None, Argument(metavar="[FOLDER|FILE.csv]", help="The images, labelled or not.")] = None,
    run: Annotated[
        str | None, Option("--from", metavar="RUN", help="A row's name, with its bits, dataset or repeat=N if needed.")
    ] = None,
    results: Annotated[Path, Option(metavar="DIR", help="Where the run is.")] = Path("results"),
    out: Annotated[Path, Option(metavar="DIR", help="The index. If it exists, new images are added.")] = Path("index"),
    remove: Annotated[
        list[str] | None, Option(metavar="IMAGE", help="Remove an image, by its name or path, or a folder's images.")
    ] = None,
    data_dir: options.DataDir = None,
    group_from: options.GroupFrom = None,
    columns: options.Columns = None,
    class_level: options.ClassLevel = None,
    weights: options.WeightsFile = None,
    plugin: options.Plugins = None,
    device: options.Device = None,
) -> None:
    """Make a movable model and index of images from a run, or add, update and remove its images."""
    from cbirbench.api.errors import InputError
    from cbirbench.io.console import counted
    from cbirbench.search.retriever import load, remove_images
    from cbirbench.search.starting import start_index

    if bool(folder) == bool(remove):
        raise InputError("Give either a folder or sheet of images to add, or --remove IMAGE.")
    if folder is None:
        print(f"Removed {counted(remove_images(out, remove), 'image')} from {out}.")
        return
    if not folder.exists():
        raise InputError(f"There is no folder or file {folder}.")
    start_index(out, results, run, weights, plugin or [])
    retriever = load(out, plugin or [], device or "auto")
    count = retriever.add(folder, group_from, columns=columns, class_level=class_level, data_dir=data_dir)
    added = counted(count, "image")
    print(f"Added {added}; {out} holds {len(retriever):,}. Search it with: bench search IMAGE --index {out}")
