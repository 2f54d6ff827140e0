"""Queries from another site or dataset than the images that train and are searched."""

from dataclasses import replace

import numpy as np

from cbirbench.api.errors import InputError, unknown
from cbirbench.data import leaks
from cbirbench.data.missing_ids import is_missing
from cbirbench.data.prepared import External, PreparedDataset


def with_test_site(data: PreparedDataset, site: str) -> PreparedDataset:
    """An image of no known site may be from this one, so it is in no part."""
    if data.sites is None:
        raise InputError(
            f"--test-site needs each image's hospital or clinic, and {data.title} names none. "
            "In a sheet, name their column with --columns site=NAME."
        )
    names = sorted(set(data.sites.tolist()) - {""})
    if site not in names:
        raise unknown(f"site of {data.title}", site, names)
    others = [name for name in names if name != site and not is_missing(name)]
    if not others:
        raise InputError(f"--test-site needs another site to train on, and {data.title} names only '{site}'.")
    at_site, at_home = data.sites == site, np.isin(data.sites, others)
    unplaced = ~at_site & ~at_home
    if unplaced.any():
        data = replace(data, notes=(*data.notes, f"Images left out because their site is unknown: {unplaced.sum():,}."))
    rows = np.flatnonzero(at_home)
    return with_external(data, External(data.subset(rows), rows, np.flatnonzero(at_site), site))


def with_external(data: PreparedDataset, external: External) -> PreparedDataset:
    """A query that shares anything with the home images is dropped here, so every repeat has the same queries."""
    notes, queries = list(data.notes), external.queries
    for cause, numbers, advice in leaks.causes(data):
        shared = np.isin(numbers[queries], numbers[external.home_rows])
        if shared.all():
            option = "--test-site" if external.site else "--test-dataset"
            problem = f"All {shared.size:,} queries from {option} {cause} images that train or are searched."
            raise InputError(f"{problem} {advice}".strip())
        if shared.any():
            notes.append(f"Queries dropped because they {cause} images from the other side: {shared.sum():,}.")
            queries = queries[~shared]
    return replace(data, notes=tuple(notes), external=replace(external, queries=queries))
