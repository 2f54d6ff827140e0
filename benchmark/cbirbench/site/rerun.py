"""Training published rows again, which is the only check that forged codes cannot pass."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cbirbench.api.config import OPTIONS, TEST_OPTIONS, Config
from cbirbench.api.errors import InputError, unknown
from cbirbench.api.options import WORK
from cbirbench.data.groups import INSIST, KEYWORDS, pattern_in
from cbirbench.io.console import log, quietly
from cbirbench.registry.plugins import Registry
from cbirbench.reports.rows import Row
from cbirbench.results.published import PublishedFolder, Rerun
from cbirbench.results.record import Inputs, Record
from cbirbench.results.verification import VerifiedRecords, read_and_check, scores_digest
from cbirbench.runner.embeddings import PublishedEmbeddings, prepare_with
from cbirbench.runner.listing import prepare_for, read_listing
from cbirbench.runner.planning import plan
from cbirbench.runner.run import run_experiments
from cbirbench.scoring.threads import cores
from cbirbench.site.pages import Site
from cbirbench.site.publish import write_site

AGREEMENT = 0.01  # other hardware or threads give other codes, so a rerun agrees if it scores this near


def rerun(root: Path, verified: VerifiedRecords, methods: Sequence[str], given: Mapping[str, Any]) -> list[str]:
    """Train the self-reported rows again, mark those that agree, and return what stood in the way of the rest."""
    rows = _chosen([row for board in Site(verified).boards for row in board.rows], methods, given)
    folder, problems = PublishedFolder(root), []
    rows = _trainable(rows)
    waiting = {record for record, status in verified.statuses.items() if not status.rerun}
    with folder.lock(), tempfile.TemporaryDirectory() as scratch:  # a new folder, so that nothing is merely reused
        try:
            for row in rows:
                records = [record for record in row.records if record in waiting]
                waiting -= set(records)
                try:
                    again = _trained_again(row, {**given, "out": scratch}) if records else {}
                    for record in records:
                        folder.add_rerun(verified.statuses[record].id, _agreement(record, again[record.inputs.repeat]))
                except InputError as error:
                    dataset = row.first.description.dataset
                    problems.append(f"{row.name}, {row.bits or 'no'} bits, on {dataset}: {error}")
        finally:
            write_site(folder, read_and_check(folder))
    return problems


def _trainable(rows: list[Row]) -> list[Row]:
    """Rows that were made elsewhere are passed over, unless they are all that was asked for."""
    others = [row for row in rows if not row.made_elsewhere]
    if labels := dict.fromkeys(row.label for row in rows if row not in others):
        message = f"{', '.join(labels)} cannot be trained again: there are only codes, which stay self-reported."
        if not others:
            raise InputError(message)
        log(message)
    return others


def _dataset_of(row: Row) -> str | None:
    """Its name, or None for the publisher's own data."""
    return row.first.description.options.get("dataset")


def _chosen(rows: list[Row], methods: Sequence[str], given: Mapping[str, Any]) -> list[Row]:
    """`dataset` picks the rows of that name, or if it is a path those of the data that is there."""
    named = sorted(filter(None, set(map(_dataset_of, rows))))
    if (dataset := given.get("dataset")) in named:
        rows = [row for row in rows if _dataset_of(row) == dataset]
    elif dataset and Path(dataset).exists():
        rows = _of_data_at(Path(dataset), [row for row in rows if _dataset_of(row) is None], given)
    elif dataset:
        raise unknown("published dataset", dataset, named)
    known = {label for row in rows for label in (row.first.label, row.first.inputs.method)}
    if missing := sorted(set(methods) - known):
        raise unknown("row", missing[0], known)
    rows = [row for row in rows if not methods or {row.first.label, row.first.inputs.method} & set(methods)]
    data_dir, datasets = given.get("data_dir"), set(map(_dataset_of, rows))
    if data_dir and len(datasets) > 1 and not all(name and Path(data_dir, name).is_dir() for name in datasets):
        raise InputError(
            f"--data-dir is for one dataset, or has a folder for each. Say which with --dataset: {', '.join(named)}."
        )
    return rows


def _of_data_at(path: Path, rows: list[Row], given: Mapping[str, Any]) -> list[Row]:
    """A published folder may hold several datasets of the publisher's own."""
    if not rows:
        raise InputError("No published row is of the publisher's own data. Give --dataset a name, and --data-dir.")
    fitting, problem = set(), ""
    # A row with no test site stands for its data where there is one, since it needs no further option.
    in_order = sorted(rows, key=lambda row: not row.first.inputs.test_site)
    for fingerprint, row in {row.first.inputs.fingerprint: row for row in in_order}.items():
        try:
            _with_published_groups(_config_of(row, given), fingerprint)
            fitting.add(fingerprint)
        except InputError as error:
            problem = f" For one of them, {error}"
    if not fitting:
        raise InputError(f"No published row has the images, labels and groups of {path}.{problem}")
    return [row for row in rows if row.first.inputs.fingerprint in fitting]


def _config_of(row: Row, given: Mapping[str, Any]) -> Config:
    """The row's own options, with the user's for its files. A record may come from anyone, so it names no file."""
    description = row.first.description
    stated = row.first.options
    if any(name not in OPTIONS or OPTIONS[name].local or OPTIONS[name].decides == WORK for name in stated):
        raise InputError("it states an option that a record cannot choose.")
    for side in ("", "test_"):
        if not str(stated.get(f"{side}dataset", "own")).replace("-", "").replace("_", "").isalnum():
            raise InputError("its dataset is not a name.")
        if stated.get(f"{side}group_from", "none") not in KEYWORDS:
            raise InputError("it states a pattern for its groups.")
    options = dict(given)
    if "test_dataset" not in (*stated, *description.local):
        options |= dict.fromkeys(TEST_OPTIONS)
    for name in ("dataset", "weights", "embeddings", "group_from", "test_site", "test_dataset", "test_group_from"):
        if name not in description.local:
            options[name] = None
        elif given.get(name) is None:
            raise InputError(f"training it again needs {OPTIONS[name].flag}.")
    options["readout"] = row.first.inputs.protocol.readout
    if description.from_embeddings:
        options["backbone"] = PublishedEmbeddings(row.first.inputs.protocol.backbone, row.first.inputs.protocol.weights)
    options["threads"] = min(row.first.timings.threads, cores())  # they decide the order of sums
    return Config.of(**options | stated | {"repeats": 1 + row.records[-1].inputs.repeat})


def _with_published_groups(config: Config, fingerprint: str) -> Config:
    """With the --group-from under which the data here is the published data."""
    choices = [config.group_from]
    if pattern := pattern_in(config.group_from):
        choices = [INSIST + pattern]
    elif config.group_from is None:
        choices.append("none")  # a row from an earlier release may lack groups that are found today
    problem = "it was not trained again, since the images, labels or groups here are not the published ones."
    registry = Registry(config.plugin)
    with quietly():
        dataset, listing = read_listing(config, registry, needs_images=not config.embeddings)
        for group_from in choices:
            try:
                chosen = replace(config, group_from=group_from)
                if config.embeddings:
                    data, _ = prepare_with(chosen, dataset, listing)
                else:
                    data = prepare_for(chosen, dataset, listing, config.image_size)
                if data.fingerprint == fingerprint:
                    return chosen
            except InputError as error:
                problem = str(error)
    raise InputError(problem)


def _trained_again(row: Row, given: Mapping[str, Any]) -> dict[int, Record]:
    config = _with_published_groups(_config_of(row, given), row.first.inputs.fingerprint)
    splits = {record.inputs.repeat: record.split for record in row.records}
    with quietly():
        here = [spec.inputs for _, spec in plan(config, splits=splits)]
    for record in row.records:
        _check_alike(record.inputs, here[record.inputs.repeat])
    if _sources(here[0]) != _sources(row.first.inputs):
        log(f"The source of {row.label} has another hash than the published one. It is trained as it is here.")
    results = run_experiments([config], splits)
    if results.failures:
        raise InputError(results.failures[0])
    return {record.inputs.repeat: record for record in results.boards[0].rows[0].records}


def _sources(inputs: Inputs) -> tuple[str, str]:
    return inputs.source, inputs.protocol.augment_source


def _check_alike(published: Inputs, here: Inputs) -> None:
    free = {"key", "source", "device", "swept", "feature_precision"}
    if published.tuning:
        free.add("parameters")
    here = replace(here, protocol=replace(here.protocol, augment_source=published.protocol.augment_source))
    for name in vars(here):
        if name not in free and getattr(here, name) != getattr(published, name):
            what = "backbone's weights or the budget" if name == "protocol" else name.replace("_", " ")
            raise InputError(f"it was not trained again, since the {what} here would not be as published.")


def _agreement(record: Record, again: Record) -> Rerun:
    metric, stated = next(iter(record.scores.metrics.items()))
    found, first, here = again.scores.metrics[metric], record.timings.hardware, again.timings.hardware
    if abs(found - stated) > AGREEMENT:
        problem = (
            f"repeat {record.inputs.repeat + 1} states {metric} {stated:.4f}, but training it again gave {found:.4f}."
        )
        if first != here:
            problem += f" It ran on {first}, and now on {here}, which can move a score as a seed does."
        raise InputError(problem)
    return Rerun(scores_digest(record), metric, found, here, _sources(again.inputs) != _sources(record.inputs))
