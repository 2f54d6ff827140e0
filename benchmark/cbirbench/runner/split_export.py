"""Exporting a board's splits, for another program to train on."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from cbirbench.api.config import DATA_OPTIONS, Config
from cbirbench.api.errors import InputError, unknown
from cbirbench.data.array_names import array_names, exported_order, parts_of
from cbirbench.data.pixels import file_of
from cbirbench.data.splits import default_repeats, make_split, split_names
from cbirbench.io.console import counted, log, results_only
from cbirbench.registry.plugins import Registry
from cbirbench.reports.summaries import as_csv
from cbirbench.results.privacy import refuse_if_published
from cbirbench.runner.listing import prepare_for, read_listing

if TYPE_CHECKING:
    import pandas

_HEADER = b"row,id,image,label,group,repeat_1_"


def splits(dataset: Any = None, **options: Any) -> "pandas.DataFrame":
    """Do what `bench splits` does: one row an image, in the order that codes must have, and one column a repeat.

    The options are those of `run` that decide the splits, such as `data_dir`, `split` and `repeats`.
    """
    import pandas

    return pandas.DataFrame(split_rows({"dataset": dataset, **options}))


def split_rows(options: dict[str, Any]) -> list[dict[str, Any]]:
    if isinstance(datasets := options.get("dataset"), list):
        if len(datasets) != 1:
            raise InputError("Export the splits of one --dataset at a time.")
        options = options | {"dataset": datasets[0]}
    if others := [name for name in options if name not in DATA_OPTIONS]:
        raise unknown("option of splits", others[0], DATA_OPTIONS)
    given = Config.of(**options)
    with results_only():
        registry = Registry(given.plugin, ["cbirbench.datasets"])
        dataset, listing = read_listing(given, registry, needs_images=False)
        if given.embeddings:
            from cbirbench.runner.embeddings import prepare_with  # imports torch

            data = prepare_with(given, dataset, listing)[0]
        else:
            data = prepare_for(given, dataset, listing, 0)
    name = given.split or split_names(data)[0]
    repeats = range(given.repeats or default_repeats(data, name))
    drawn = [make_split(data, name, repeat, validation=given.scored_on == "validation") for repeat in repeats]
    log(f"{data.title}: {len(data):,} images, {name} split by {drawn[0].unit}, {counted(len(drawn), 'repeat')}")
    order = exported_order(listing)
    names = array_names([data.items[row] for row in order], drawn)
    columns = {column: parts_of(split, len(data)) for column, split in zip(names, drawn, strict=True)}
    rows = []
    for number, row in enumerate(order):
        item = data.items[row]
        facts = {"row": number, "id": item.id, "image": str(file_of(item.image) or "")}
        facts |= {"label": "|".join(item.labels), "group": item.group or ""}
        rows.append(facts | {column: parts[row] for column, parts in columns.items()})
    return rows


def write_splits(options: dict[str, Any], file: Path) -> None:
    """It replaces an earlier export, and no other file."""
    refuse_if_published(file, "A sheet of splits", "--out")
    if file.exists() and not _is_an_export(file):
        raise InputError(f"{file} is not an earlier sheet of splits, and is left as it is. Choose another --out.")
    text = as_csv(split_rows(options))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8-sig", errors="backslashreplace")  # with the mark that Excel needs
    log(f"The splits are in {file}. It names the images and their groups, so keep it as private as they are.")


def _is_an_export(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as handle:
        return _HEADER in handle.read(64)
