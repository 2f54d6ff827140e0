"""Sheets that list an image several times: once for each fold, or for training and for the database."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cbirbench import Column, Item, Sheet
from cbirbench_datasets._sheet_splits import GivenSplit, joined_part


def with_several_rows(
    sheet: Sheet,
    items: Sequence[Item],
    rows_of_images: Sequence[Sequence[int]],
    split: GivenSplit,
    alike: Sequence[Column],
) -> list[Item]:
    """Each item with the split that all its rows give. They must agree in the columns `alike`."""
    by_fold = bool(split.parts and split.folds)
    for first, *later in rows_of_images:
        for row in later:
            again = f"this image is on line {sheet.lines[first]} too"
            parts = [split.parts[at] for at in (first, *later)] if split.parts else []
            if not by_fold and sorted(parts) != ["database", "train"]:
                raise sheet.error(row, f"{again}. List it once, with its labels joined by |")
            for name, cells in alike:
                if cells[row] != cells[first]:
                    raise sheet.error(row, f"{again}, with another `{name}`")
    if not by_fold:
        joined = [joined_part([split.parts[row] for row in rows]) for rows in rows_of_images]
        return [replace(item, part=part) for item, part in zip(items, joined, strict=True)]
    folds = _query_folds(sheet, split, rows_of_images)
    if all(len(own) == 1 for own in folds):
        return [replace(item, part=None, fold=own[0]) for item, own in zip(items, folds, strict=True)]
    return [replace(item, part=None, fold=None, query_in=own) for item, own in zip(items, folds, strict=True)]


def _query_folds(sheet: Sheet, split: GivenSplit, rows_of_images: Sequence[Sequence[int]]) -> list[tuple[str, ...]]:
    """For a sheet with a row for each image and fold: the folds in which each image is a query."""
    parts_by_fold = defaultdict(set)
    for fold, part in zip(split.folds, split.parts, strict=True):
        parts_by_fold[fold].add(part)
    queries = {fold: "test" if "test" in parts else "validation" for fold, parts in parts_by_fold.items()}
    for fold, parts in parts_by_fold.items():
        if "database" in parts or not {"train", queries[fold]} <= parts:
            raise sheet.error(split.folds.index(fold), f"fold {fold} needs train and test rows, and no database")
    for rows in rows_of_images:
        if sorted(split.folds[row] for row in rows) != sorted(queries):
            raise sheet.error(rows[-1], f"this image must be listed once for each of the {len(queries)} folds")
    return [
        tuple(sorted(split.folds[row] for row in rows if split.parts[row] == queries[split.folds[row]]))
        for rows in rows_of_images
    ]
