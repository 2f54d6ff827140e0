"""The copy of a record that is published: with what is needed to score it again, and nothing that is private."""

import re
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from cbirbench.io.digests import digest
from cbirbench.registry.plugins import Registry
from cbirbench.results.record import Record
from cbirbench.results.store import Store
from cbirbench.scoring.exact import HammingIndex
from cbirbench.scoring.names import ROBUSTNESS

OF_THE_ENCODER = ("classifier", "dice")  # metrics that codes cannot give


@cache
def _hamming_indexes() -> set[str]:
    entries = Registry(groups=["cbirbench.indexes"]).entries("index")
    return {entry.value.name for entry in entries if issubclass(entry.value, HammingIndex)}


def needs_codes(record: Record) -> bool:
    """Whether it ranks by Hamming distance. Any other row is published as its scores by query."""
    return record.inputs.parameters.get("index") in _hamming_indexes()


def with_codes(record: Record, store: Store) -> Record:
    """With its codes, if those are published, and without the values by query that the rest of it gives."""
    by_query = record.scores.by_query
    if not needs_codes(record):
        derived = (ROBUSTNESS.format(""), *(f"{name}-" for name in by_query.predictions if name.startswith("vote")))
        names = [name for name in by_query.names if not name.startswith(derived)]
        return record.with_by_query(replace(by_query, names=names, values=by_query.select(names)))
    arrays = store.arrays(record.inputs.key)
    names = [name for name in by_query.names if name.startswith(OF_THE_ENCODER)]
    predictions = {name: one for name, one in by_query.predictions.items() if name.startswith(OF_THE_ENCODER)}
    codes: Any = arrays.query_codes, arrays.database_codes
    kept = replace(by_query, names=names, values=by_query.select(names), predictions=predictions)
    return replace(record.with_by_query(kept), codes=codes)


def redacted(record: Record) -> Record:
    """Without the name of the user's own folder, sheet or site, and without any path among a plugin's parameters."""
    parameters, description, by_query = record.inputs.parameters, record.description, record.scores.by_query
    paths = [value for value in parameters.values() if isinstance(value, str) and re.search(r"[/\\]", value)]

    def hidden(text: Any) -> Any:
        if isinstance(text, str):
            for path in sorted(paths, key=len, reverse=True):
                text = text.replace(path, f"PATH-{digest(path)[:6]}")
        return text

    options = description.options | {"methods": list(map(hidden, description.options["methods"]))}
    description = replace(description, variant=hidden(description.variant), options=options)
    if description.own_data:
        description = replace(description, dataset=_public_title(record))
    if "test_site" in description.local:
        description = replace(description, test_site=f"site {record.inputs.test_site[:6]}")
    inputs = replace(record.inputs, parameters={name: hidden(value) for name, value in parameters.items()})
    # A query's values are alike, so they compress better side by side.
    record = record.with_by_query(replace(by_query, values=np.asfortranarray(by_query.values)))
    return replace(record, inputs=inputs, description=description)


def _public_title(record: Record) -> str:
    """A record's options name the datasets that are not the user's own."""
    options, local = record.description.options, record.description.local
    own = f"own data {record.inputs.fingerprint[:6]}"
    if "dataset" not in local:
        return f"{options['dataset']} tested on {own}"
    if "test_dataset" in local:
        return f"{own} tested on other own data"
    return f"{own} tested on {options['test_dataset']}" if "test_dataset" in options else own
