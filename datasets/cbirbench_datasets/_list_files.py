"""The list files of hashing toolboxes. Each line is a path, and then a 0 or 1 for each class, or one class number."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from cbirbench import MAX_IMAGES, Column, InputError, Layout, Listing, Part, Sheet, image_id, read_text
from cbirbench_datasets._labels import with_no_finding
from cbirbench_datasets._locating import tidy
from cbirbench_datasets._names import part_named
from cbirbench_datasets._sheet_listing import list_sheet

_NUMBER_CHARACTERS = "0123456789 \t"


def lists_in(folder: Path) -> dict[Part | None, Path]:
    """Its list files by part, if they give queries and something to search."""
    found: dict[Part | None, Path] = {}
    unread = {}
    for file in sorted(folder.glob("[!.]*.[tT][xX][tT]")):
        if not (part := part_named(file.stem)):
            continue
        if not is_list(file):
            unread[part] = file
        elif found.setdefault(part, file) != file:
            raise InputError(
                f"{folder} has two lists of its {part} part, {found[part].name} and {file.name}. Keep one."
            )
    complete = found.keys() & {"test", "validation"} and found.keys() & {"train", "database"}
    lost = [file for part, file in unread.items() if part not in found]
    if lost and (complete or "database" in found):  # other images would take its place unnoticed
        raise InputError(
            f"{lost[0]} is empty, or does not start with an image's path and its labels, as the other lists do. "
            "Correct it, or move it away."
        )
    return found if complete else {}


def is_list(file: Path) -> bool:
    if file.suffix.lower() != ".txt" or not file.is_file():
        return False
    path, numbers = _parted(read_text(file).lstrip().partition("\n")[0])
    return bool(numbers) and image_id(path) != path


def _parted(line: str) -> tuple[str, str]:
    """The path, which may hold spaces, and the numbers after it."""
    gap = re.compile(r"\s").search(line, len(line.rstrip(_NUMBER_CHARACTERS)))
    return (line[: gap.start()].strip(), line[gap.end() :].strip()) if gap else (line.strip(), "")


def list_lists(files: Mapping[Part | None, Path], layout: Layout, root: Path, needs_images: bool) -> Listing:
    """A query that another list also has is only a query, since it would otherwise find itself."""
    first = next(iter(files.values()))
    if layout != Layout():
        raise InputError(f"{first} is a list with no header row, so --columns and --class-level do not apply.")
    rows = dict[tuple[str, Part | None], tuple[str, tuple[str, ...]]]()
    for part, where, path, labels in _lines(files):
        if rows.setdefault((path, part), (where, labels))[1] != labels:
            raise InputError(f"{first.parent}, line {where}: this image is listed before, with other labels.")
    notices, listed = [], len(rows)
    for winner, losers in (("test", ("train", "database", "validation")), ("validation", ("train", "database"))):
        rows = {
            (path, part): row for (path, part), row in rows.items() if part not in losers or (path, winner) not in rows
        }
    if len(rows) < listed:
        notices.append(
            f"Lines left out because the test or validation list has the same image: {listed - len(rows):,}."
        )
    names = with_no_finding([labels for _, labels in rows.values()], notices)
    columns = [
        Column("image", [path for path, _ in rows]),
        Column("label", list(map("|".join, names))),
        Column("split", [part or "" for _, part in rows]),
    ]
    sheet = Sheet(str(first.parent), [where for where, _ in rows.values()], columns)
    listing = list_sheet(sheet, layout, root, needs_images=needs_images)
    source = f"The images and labels are those of {', '.join(file.name for file in files.values())}."
    return replace(listing, notices=[source, *notices, *listing.notices])


def _lines(files: Mapping[Part | None, Path]) -> Iterator[tuple[Part | None, str, str, tuple[str, ...]]]:
    """Each line's part, place, path and labels."""
    width, count, read = None, 0, cache(_labels_in)
    for part, file in files.items():
        for number, line in enumerate(read_text(file).split("\n"), 1):
            if not line.strip():
                continue
            path, numbers = _parted(line.strip())
            own_width, labels = read(numbers)
            width, count = width or own_width, count + 1
            if own_width != width or labels is None:
                expected = "a class number" if width == 1 else f"{width} labels, each 0 or 1"
                raise InputError(
                    f"{file}, line {number}: this is not a path and then {expected}, as the first line is."
                )
            if count > 2 * MAX_IMAGES:
                raise InputError(f"{file} lists more than the limit of {MAX_IMAGES:,} images.")
            yield part, f"{number} of {file.name}", tidy(path), labels


def _labels_in(text: str) -> tuple[int, tuple[str, ...] | None]:
    """How many numbers there are, and the classes that they give, counted from 0."""
    numbers = text.split()
    if len(numbers) == 1:
        return 1, (str(int(numbers[0])),)
    if not {"0", "1"} >= set(numbers):
        return len(numbers), None
    return len(numbers), tuple(str(place) for place, number in enumerate(numbers) if number == "1")
