"""Checking published rows, and published suites, against the suites that are installed."""

from collections.abc import Iterable, Iterator
from typing import Any

from cbirbench.api.errors import InputError
from cbirbench.data.labelling import Labelling
from cbirbench.registry.plugins import Registry
from cbirbench.registry.suites import find_suite
from cbirbench.results.record import Record
from cbirbench.results.suites import StoredSuite


def split_name(split: str, site_digest: str) -> str:
    """What a sample's checksums call a task's split."""
    return f"{split} {site_digest}".strip()


class KnownSamples:
    """The samples whose checksums ship with a suite."""

    def __init__(self, registry: Registry) -> None:
        suites = [entry.value for entry in registry.entries("suite")]
        self._samples = [pair for suite in suites for pair in suite.reference_checksums().items()]

    def true_name(self, fingerprint: str) -> str | None:
        """The dataset's name, if this is a sample of its reference copy."""
        return next((name for name, known in self._samples if fingerprint in known["reference"]), None)

    def confirm(self, record: Record, labelling: Labelling) -> bool:
        """Whether it has a known sample's labels and split. It must, if it claims the very images that were checked.

        Another copy may have other near copies, and so other splits.
        """
        inputs = record.inputs
        for name, known in self._samples:
            claimed = inputs.fingerprint == known["fingerprint"]
            if labelling.digest != known["labelling"]:
                if claimed:
                    raise InputError(f"the published labels or groups are not those of the suite's sample of {name}")
                continue
            expected = _split_digest(record, known)
            if expected == inputs.split_digest:
                return True
            if claimed and expected:
                raise InputError(f"its split is not the '{inputs.split}' split of the suite's sample of {name}")
        return False


def _split_digest(record: Record, known: dict[str, Any]) -> str | None:
    inputs = record.inputs
    digests = known["splits"].get(split_name(inputs.split, inputs.test_site), [])
    return digests[inputs.repeat] if inputs.scored_on == "test" and inputs.repeat < len(digests) else None


def suite_problems(suites: Iterable[StoredSuite], records: Iterable[Record], registry: Registry) -> Iterator[str]:
    """A published suite that has the name and version of an installed one must have its tasks."""
    titles = {record.inputs.fingerprint: record.description.dataset for record in records}
    for stored in (suite for suite in suites if suite.name in registry.names("suite")):
        installed = find_suite(stored.name, registry)
        if stored.version != installed.version:
            continue
        stated = [(task.kind, task.dataset, task.split) for task in stored.tasks]
        expected = [(task.kind, "" if task.dataset.path else task.dataset.name, task.split) for task in installed.tasks]
        rules = [(suite.repeats, suite.fewest_queries) for suite in (stored, installed)]
        if stated != expected or rules[0] != rules[1] or len({task.board for task in stored.tasks}) < len(stated):
            yield f"the suite {stored.title} does not have the tasks of the installed suite of that name"
        for task in stored.tasks:
            if task.dataset and not titles.get(task.fingerprint, task.dataset).startswith(task.dataset):
                yield f"the suite {stored.title} has rows of {titles[task.fingerprint]} in place of {task.dataset}"
