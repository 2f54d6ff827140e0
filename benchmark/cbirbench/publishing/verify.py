"""Checking a published folder, with no images and no training, or else by training it again."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from cbirbench.api.errors import InputError, unknown
from cbirbench.publishing.archive import Archive
from cbirbench.publishing.checking import Contents, read_and_check, scores_digest
from cbirbench.publishing.pages import Site
from cbirbench.reports.boards import Row
from cbirbench.results.record import Record

AGREEMENT = 0.01  # other hardware or threads give other codes, so a rerun agrees if it scores this near
# A published command may come from anyone, so it never chooses a path or a plugin.
_TRUSTED_OPTIONS = (
    "methods bits split score-on tune rank-by protocol backbone image-size augment epochs batch-size precision cutoffs"
)


@dataclass(frozen=True)
class Verification:
    contents: Contents
    problems: list[str]


def verify(folder: Path) -> Verification:
    contents = read_and_check(Archive(folder))
    if contents.problems:  # the tables would differ too, for no other reason
        return Verification(contents, contents.problems)
    site = Site(contents)
    problems = [f"{name} is not part of this site" for name in site.strays(folder)]
    plots = site.paper_figures.items()
    problems += [
        f"{name} is missing, or of other scores" for name, plot in plots if not plot.is_drawn_in(folder / name)
    ]
    for name, content in site.texts.items():
        if not (folder / name).is_file():
            problems.append(f"{name} is missing")
        elif (found := (folder / name).read_bytes()) != content:
            problems += _first_difference(name, found, content)
    return Verification(contents, problems)


def _first_difference(name: str, found: bytes, expected: bytes) -> list[str]:
    """Each row of each table is one line, so this names the row. A checkout may have changed the line ends."""
    lines = zip_longest(found.splitlines(), expected.splitlines(), fillvalue=b"")
    for number, (theirs, ours) in enumerate(lines, 1):
        if theirs != ours:
            shown = [" ".join(line.decode(errors="replace").split())[:300] for line in (theirs, ours)]
            return [f"{name}, line {number}, reads\n    {shown[0]}\n  but the records give\n    {shown[1]}"]
    return []


def rerun(folder: Path, contents: Contents, methods: Sequence[str], options: Mapping[str, Any]) -> list[str]:
    """Train the self-reported rows again, mark those that agree, and return what stood in the way of the rest."""
    from cbirbench.publishing.publish import write_site

    rows = [row for board in Site(contents).boards for row in board.rows]
    for name in methods:
        if name not in (known := {label for row in rows for label in (row.first.label, row.first.inputs.method)}):
            raise unknown("row", name, known)
    archive, problems = Archive(folder), []
    waiting = {record for record, standing in contents.standings.items() if not standing.rerun}
    with archive.lock(), tempfile.TemporaryDirectory() as scratch:  # a new folder, so that nothing is merely reused
        try:
            for row in rows:
                records = [record for record in row.records if record in waiting]
                if records and (not methods or {row.first.label, row.first.inputs.method} & set(methods)):
                    waiting -= set(records)
                    try:
                        again = _trained_again(row, {**options, "out": scratch})
                        for record in records:
                            archive.add_rerun(
                                contents.standings[record].id, _agreement(record, again[record.inputs.repeat])
                            )
                    except InputError as error:
                        problems.append(
                            f"{row.label}, {row.bits or 'no'} bits, on {row.first.description.dataset}: {error}"
                        )
        finally:
            write_site(archive)
    return problems


def _trained_again(row: Row, given: Mapping[str, Any]) -> dict[int, Record]:
    from cbirbench.runs.experiment import Experiment
    from cbirbench.runs.running import run_experiments

    command = row.first.description.command
    stated = {flag.removeprefix("--"): value for flag, value in zip(command[::2], command[1::2], strict=True)}
    options = {name.replace("-", "_"): stated[name] for name in _TRUSTED_OPTIONS.split() if name in stated}
    for name, placeholder in {"dataset": "PATH", "weights": "FILE", "group-from": "REGEX"}.items():
        if stated.get(name) == placeholder and given.get(name.replace("-", "_")) is None:
            raise InputError(f"training it again needs --{name}.")
    if stated["dataset"] != "PATH" and not stated["dataset"].replace("-", "_").isidentifier():
        raise InputError("its dataset is not a name.")
    options |= {**given, "repeats": 1 + row.records[-1].inputs.repeat}
    results = run_experiments(
        [Experiment.from_options(options | ({} if stated["dataset"] == "PATH" else {"dataset": stated["dataset"]}))]
    )
    if results.failures:
        raise InputError(results.failures[0])
    return {record.inputs.repeat: record for record in results.boards[0].rows[0].records}


def _agreement(record: Record, again: Record) -> dict[str, Any]:
    free = {
        name: getattr(record.inputs, name) for name in ("device", "swept", *["parameters"] * bool(record.inputs.tuning))
    }
    mine, theirs = vars(replace(again.inputs, **free)), vars(replace(record.inputs))
    if differing := [name for name in mine if mine[name] != theirs[name]]:
        raise InputError(f"it cannot be trained again here, since this machine has another {', '.join(differing)}.")
    metric, stated = next(iter(record.scores.metrics.items()))
    found = again.scores.metrics[metric]
    if abs(found - stated) > AGREEMENT:
        raise InputError(
            f"repeat {record.inputs.repeat + 1} states {metric} {stated:.4f}, but training it again gave {found:.4f}."
        )
    return {"of": scores_digest(record), "metric": metric, "score": found, "hardware": again.timings.hardware}
