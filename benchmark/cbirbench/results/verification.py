"""Reading a published folder, and scoring everything in it again on the way."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cbirbench.api.codes import BinaryCodes
from cbirbench.api.errors import InputError
from cbirbench.data.labelling import Labelling, known_splits
from cbirbench.data.split import GROUP_OUT
from cbirbench.io.digests import array_digest, digest
from cbirbench.registry.plugins import Registry
from cbirbench.results.damage import DAMAGE
from cbirbench.results.export import OF_THE_ENCODER, needs_codes
from cbirbench.results.published import PublishedFolder, Rerun, Settings
from cbirbench.results.record import ByQuery, Record
from cbirbench.results.suite_checks import KnownSamples, suite_problems
from cbirbench.scoring.classification import RATIOS, Predictions
from cbirbench.scoring.exact import HammingIndex
from cbirbench.scoring.health import code_health
from cbirbench.scoring.metrics import Evaluation, evaluate
from cbirbench.scoring.names import needs_sites
from cbirbench.scoring.relevance import Relevance, over_classes
from cbirbench.scoring.robustness import robustness, shares_are_possible
from cbirbench.scoring.threads import cores, limit_threads
from cbirbench.scoring.totals import scored_queries

_TOLERANCE = 1e-6  # values by query are stored as float32
# A record need not state a metric that the core gained after it was made, but no table can do without these.
_ALWAYS_STATED = ("chance", "queries", "queries_left_out", "database_size")


@dataclass(frozen=True)
class VerificationStatus:
    """How far one record could be checked."""

    id: str
    from_codes: bool
    against_dataset: bool  # both its labels and its split
    rerun: Rerun | None
    labels_against_dataset: bool


@dataclass
class VerifiedRecords:
    """Those that pass, each with all its values by query and its public title, and what is wrong with the others."""

    settings: Settings
    statuses: dict[Record, VerificationStatus] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


class _Mismatch(Exception):
    pass


def read_and_check(folder: PublishedFolder) -> VerifiedRecords:
    settings, records, unreadable = folder.settings(), {}, []
    for id in folder.ids():
        try:
            records[id] = folder.record(id)
        except InputError as error:
            unreadable.append(f"records/{id}: it cannot be read. {error}")
    verified = check_records(records, folder.labelling, settings, folder.reruns())
    verified.problems += unreadable
    return verified


def check_records(
    records: Mapping[str, Record],
    labelling_of: Callable[[str], Labelling],
    settings: Settings,
    reruns: Mapping[str, Rerun],
) -> VerifiedRecords:
    registry = Registry(groups=["cbirbench.datasets"])
    known, samples = [entry.value for entry in registry.entries("dataset")], KnownSamples(registry)
    built_in = {kind.reference[0]: (kind.name, kind().reference_checksums()) for kind in known if kind.reference}
    reserved = {name for name, _ in built_in.values()}
    copies = {fingerprint: sums for kind in known for fingerprint, sums in kind.checksums_of_copies().items()}

    def check(id: str, published: Record) -> tuple[Record, VerificationStatus] | str:
        fingerprint, rerun = published.inputs.fingerprint, reruns.get(id)
        name, checksums = built_in.get(fingerprint, (samples.true_name(fingerprint), copies.get(fingerprint)))
        try:
            labelling = labelling_of(fingerprint)
            against_dataset = _check_split(published, labelling, checksums) or samples.confirm(published, labelling)
            _check_units(published, labelling)
            record = _check_scores(published, labelling)
            if rerun and rerun.of != scores_digest(record):
                raise _Mismatch("its scores are not those that were trained again")
        except (_Mismatch, InputError) as problem:
            return f"{named(id, published)}: {problem}"
        except DAMAGE as error:
            return f"{named(id, published)}: it cannot be read ({type(error).__name__}: {error})"
        title = name or settings.titles.get(fingerprint, record.description.dataset)
        if not name and title in reserved:
            title += " (another copy)"
        record = replace(record, description=replace(record.description, dataset=title))
        labels_checked = against_dataset or bool(checksums)
        return record, VerificationStatus(id, record.codes is not None, against_dataset, rerun, labels_checked)

    verified, ids = VerifiedRecords(settings), sorted(records)
    with limit_threads(1), ThreadPoolExecutor(cores()) as pool:
        for result in pool.map(check, ids, map(records.__getitem__, ids)):
            if isinstance(result, str):
                verified.problems.append(result)
            else:
                verified.statuses[result[0]] = result[1]
    verified.problems += suite_problems(settings.suites, verified.statuses, registry)
    return verified


def named(id: str, record: Record) -> str:
    inputs = record.inputs
    row = f"{record.label}, {inputs.bits} bits" if inputs.bits else record.label
    return f"{row}, repeat {inputs.repeat + 1}, {inputs.protocol.name} on {record.description.dataset} (records/{id})"


def scores_digest(record: Record) -> str:
    return digest(record.scores.metrics)


def _check_split(record: Record, labelling: Labelling, checksums: Mapping[str, Any] | None) -> bool:
    """Whether its labels and split could be compared with a built-in dataset's."""
    inputs, split = record.inputs, record.split
    # In any other split, a query is on no other side.
    fits_its_name = split.leaves_group_out if inputs.split == GROUP_OUT else not (record.sides > 4).any()
    if split.digest != inputs.split_digest or not fits_its_name:
        raise _Mismatch("its rows are not those of its split")
    three_sided = inputs.split == "held-out" or (inputs.split == "unseen-classes" and split.version > 1)
    if three_sided and not split.has_three_sides(labelling.groups):
        raise _Mismatch(f"its split is {inputs.split}, but a group or an image is on two sides")
    if not checksums:
        return False
    if labelling.digest != checksums["labelling"]:
        raise _Mismatch("the published labels or groups are not the built-in dataset's")
    if "sites" in checksums and (labelling.sites is None or array_digest(labelling.sites) != checksums["sites"]):
        raise _Mismatch("the published sites are not the built-in dataset's")
    if inputs.test_site:  # the published labels name no sites
        return False
    expected = known_splits(checksums, inputs.split, inputs.scored_on, inputs.repeat)
    if expected is not None and split.digest not in expected:
        raise _Mismatch(f"its split is not the built-in dataset's '{inputs.split}' split")
    return expected is not None


def _check_units(record: Record, labelling: Labelling) -> None:
    """Finer units would give narrower intervals than the split allows."""
    split, units, unit = record.split, record.scores.by_query.groups, record.description.unit
    if units.shape != split.queries.shape:
        raise _Mismatch("it does not have one unit for each query")
    if (units != _as_first_of_each(split.finest_units(labelling.groups), units)).any():
        raise _Mismatch("its units of resampling are finer than the groups that its split keeps apart")
    if unit != "image" and not split.keeps_apart(labelling.groups):
        raise _Mismatch(f"it says that its split is by {unit}, but most queries' groups are on both sides")


def _as_first_of_each(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value replaced by the first value of its group."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return values[first][group]


def _check_scores(published: Record, labelling: Labelling) -> Record:
    _check_contents(published)
    relevance = labelling.relevance(published.split)
    if published.codes:
        index = HammingIndex()
        index.build(published.codes[1])
        derived = evaluate(index, published.codes[0], relevance, published.scores.cutoffs, detailed=True)
    else:
        derived = _from_scores_by_query(published, relevance)
    for name, predictions in published.scores.by_query.predictions.items():
        _check_predictions(predictions, relevance)
        derived.add_classifier(name, predictions, relevance)
    record = _completed(published, labelling, derived)
    source = "its codes and labels" if record.codes else "its scores by query"
    _check_metrics(record, derived, source)
    _check_by_class(record, derived, source)
    if record.codes:
        for name, curve in record.scores.curves.items():
            _compare(f"the {name} curve", curve, derived.curves.get(name, []), source)
        stated = record.health.distinct_codes, record.health.dead_bits, record.health.collapsed
        _compare("the count of distinct codes", stated, code_health(record.codes[1], relevance.database), source)
    return record


def _completed(record: Record, labelling: Labelling, derived: Evaluation) -> Record:
    """With the values by query that its codes or predictions give, for the metrics that it states and no others."""
    stored, split = record.scores.by_query, record.split
    values = derived.by_query | dict(zip(stored.names, stored.values, strict=True))
    names = [name for name in record.scores.metrics if name in values]
    # Units are numbered from the dataset, so that no numbering can make one patient count anew in each repeat.
    units = _as_first_of_each(stored.groups, split.finest_units(labelling.groups))
    table, labels = np.array([values[name] for name in names], np.float32), labelling.labels[split.queries]
    predictions = derived.predictions | stored.predictions
    return record.with_by_query(ByQuery(names, table, units, labelling.classes, labels, predictions))


def _check_contents(record: Record) -> None:
    split, stored = record.split, record.scores.by_query
    if needs_codes(record) != (record.codes is not None):
        raise _Mismatch("a row ranked by Hamming distance, and no other, must come with its codes")
    if stored.values.shape != (len(stored.names), len(split.queries)):
        raise _Mismatch("it does not have one score for each query")
    needed = [*_ALWAYS_STATED, *stored.names]
    if record.codes:
        needed.append("map")
        for codes, rows in zip(record.codes, (split.queries, split.database), strict=True):
            _check_codes(codes, len(rows), record.inputs.bits or record.codes[0].bits)
        if not all(name.startswith(OF_THE_ENCODER) for name in (*stored.names, *stored.predictions)):
            raise _Mismatch("it brings scores by query that must come from its codes")
    if missing := [name for name in needed if name not in record.scores.metrics]:
        raise _Mismatch(f"it does not state {missing[0]}")


def _check_codes(codes: BinaryCodes, count: int, bits: int) -> None:
    """The kernels trust their input, and a published file may come from anyone."""
    if codes.bits != bits or codes.values.dtype != np.uint64 or codes.values.shape != (count, -(-bits // 64)):
        raise _Mismatch("its codes are not as many, or as long, as it says")
    if bits % 64 and (codes.values[:, -1] >> bits % 64).any():
        raise _Mismatch("its codes have more bits than they state")


def _check_predictions(predictions: Predictions, relevance: Relevance) -> None:
    totals = np.bincount(predictions.queries, predictions.shares, len(relevance.queries))
    whole = len(totals) == len(relevance.queries) and np.allclose(totals, 1) and predictions.shares.min() >= 0
    if not whole or not 0 <= predictions.classes.min() <= predictions.classes.max() < relevance.classes:
        raise _Mismatch("it does not have one prediction for each query")


def _check_metrics(record: Record, derived: Evaluation, source: str) -> None:
    by_query = record.scores.by_query
    means = np.nanmean(by_query.values.astype(np.float64), axis=1).tolist()
    found = dict(zip(by_query.names, means, strict=True)) | derived.facts
    for name, value in record.scores.metrics.items():
        if name not in found:
            raise _Mismatch(f"it states {name}, which {source} do not give")
        _compare(name, value, found[name], source)
    for name, values in zip(by_query.names, by_query.values, strict=True):
        if name in derived.by_query:
            _compare(f"{name} by query", values, derived.by_query[name], source)


def _check_by_class(record: Record, derived: Evaluation, source: str) -> None:
    scores, classes = record.scores, record.scores.by_query.classes
    for metric, stated in scores.by_class.items():
        if metric not in scores.metrics or not stated.keys() <= set(classes):
            raise _Mismatch(f"it states {metric} by class, for a metric or a class that it does not have")
        if metric in derived.by_class:
            _compare(f"{metric} by class", [stated.get(n, np.nan) for n in classes], derived.by_class[metric], source)
        elif metric.rpartition("-")[2] in RATIOS:  # with no predictions, only their mean can be checked
            _compare(metric, scores.metrics[metric], np.mean(list(stated.values())), "its scores by class")
        else:
            raise _Mismatch(f"it states {metric} by class, which {source} do not give")


def _from_scores_by_query(record: Record, relevance: Relevance) -> Evaluation:
    """What labels and scores by query give, which is less than codes do."""
    by_query, metrics = record.scores.by_query, record.scores.metrics
    scored = scored_queries(relevance)
    of_sites = {name: by_query.select([name])[0] for name in by_query.names if needs_sites(name)}
    plain = by_query.select([n for n in by_query.names if n == "map" or ("@" in n and n not in of_sites)])
    if (np.isnan(plain) == scored).any() or np.nanmin(plain) < 0 or np.nanmax(plain) > 1 + _TOLERANCE:
        raise _Mismatch("a query's score is missing, or is not from 0 to 1")
    if of_sites and not shares_are_possible(of_sites, record.scores.cutoffs, relevance):
        raise _Mismatch("its shares of neighbours by site do not fit the published sites")
    counts = {"queries": scored.sum(), "queries_left_out": (~scored).sum(), "database_size": relevance.database_size}
    derived = Evaluation(scored, {"chance": metrics["chance"], **counts}, robustness(of_sites, record.scores.cutoffs))
    for name in record.scores.by_class.keys() & set(by_query.names):
        if name.rpartition("-")[2] not in RATIOS:
            derived.by_class[name] = over_classes(by_query.select([name])[0], relevance.queries, relevance.classes)[0]
    return derived


def _compare(what: str, stated: Any, found: Any, source: str) -> None:
    if np.ndim(stated) == 0:
        if not abs(stated - found) <= _TOLERANCE:
            raise _Mismatch(f"it states {what} {stated:.6g}, but {source} give {found:.6g}")
    elif np.shape(stated) != np.shape(found) or not np.allclose(stated, found, _TOLERANCE, _TOLERANCE, equal_nan=True):
        raise _Mismatch(f"{what} is not what {source} give")
