"""Adding results to a published folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from cbirbench.api.errors import InputError, unknown
from cbirbench.api.options import listed
from cbirbench.io.console import counted, listed_briefly, log
from cbirbench.io.files import remove
from cbirbench.reports.boards import boards_of
from cbirbench.results.export import redacted, with_codes
from cbirbench.results.migrations import upgrade_published
from cbirbench.results.privacy import MARKER
from cbirbench.results.published import PublishedFolder, Settings
from cbirbench.results.record import Record
from cbirbench.results.reported import read_reported
from cbirbench.results.store import Store
from cbirbench.results.suites import suites_in
from cbirbench.results.titles import name_datasets
from cbirbench.results.verification import VerifiedRecords, check_records, named
from cbirbench.site.pages import DERIVED_FOLDERS, Site
from cbirbench.site.strays import remove_drafts, stray_files

_MOST_LISTED = 10


def publish(
    results: Sequence[Path],
    out: Path,
    titles: Sequence[str] = (),
    ablations: Sequence[str] = (),
    reported: Path | None = None,
) -> list[str]:
    """Add results folders, or other published ones, and write the site. Returns the conflicts that were met."""
    folder = PublishedFolder(out)
    figures = read_reported(reported) if reported else []
    with folder.lock():
        _check_destination(folder)
        settings = folder.settings() if folder.exists else Settings()
        records, incoming, conflicts = folder.records(), {}, []
        sources: dict[str, Store | PublishedFolder] = {record.inputs.fingerprint: folder for record in records.values()}
        for path in sorted(set(results)):
            source = _source_at(path)
            suites = suites_in(path) if isinstance(source, Store) else source.settings().suites
            settings.suites = sorted({*settings.suites, *suites})
            for id, record in _records_in(source, settings).items():
                incoming[path, id] = record
                sources.setdefault(record.inputs.fingerprint, source)
        everything = [*records.values(), *incoming.values()]
        if not everything:
            raise InputError("There is nothing to publish. Make some results with `bench run` first.")
        name_datasets(settings, everything, titles, results)
        _choose_ablations(settings, everything, ablations)
        conflicts += _add_reported(settings, figures)

        added: dict[str, Record] = {}
        reruns = folder.reruns()
        for (_, id), record in incoming.items():
            old = added.get(id, records.get(id))
            if old and not _agree(old, record):
                conflicts.append(
                    f"{named(id, record)} is already published with other scores, as timed on {old.timings.hardware}. "
                    "The first stands, so that nobody picks the luckier run."
                )
            elif not old or _adds_to(old, record, id in reruns):
                added[id] = redacted(record)
        labellings = {fingerprint: source.labelling(fingerprint) for fingerprint, source in sources.items()}
        verified = check_records(records | added, labellings.__getitem__, settings, reruns)
        if verified.problems:
            raise InputError("\n  ".join(["Nothing was published, since these fail their check:", *verified.problems]))

        folder.save_settings(settings)
        upgrade_published(out, lambda id: folder.write_record(id, redacted(records[id])))
        folder.add(added, labellings)
        write_site(folder, verified)
    start = out / ("index.html" if settings.site else "overview.md")
    log(f"Added {counted(len(added), 'record')}; {out} has {len(records | added):,}. The site starts at {start}")
    return conflicts


def _agree(old: Record, new: Record) -> bool:
    """On the metrics that both state. A run that was scored again may have more, and differ by rounding."""
    theirs, mine = old.scores.metrics, new.scores.metrics
    return all(abs(theirs[name] - mine[name]) < 1e-12 for name in theirs.keys() & mine.keys())


def _adds_to(old: Record, new: Record, was_rerun: bool) -> bool:
    """Whether it has more metrics, or better timings. A rerun vouches for just the metrics that it saw."""
    if old.scores.version != new.scores.version:
        return old.scores.version < new.scores.version and not was_rerun
    return old.timings.shared_device > new.timings.shared_device


def write_site(folder: PublishedFolder, verified: VerifiedRecords) -> None:
    """The caller holds the folder's lock."""
    from cbirbench.site.pdf import figure_pdfs

    site = Site(verified)
    for notice in site.notices():
        log(notice)
    for name, content in site.texts.items():
        folder.write(name, content)
    stale = {name: plot for name, plot in site.paper_figures.items() if not plot.is_drawn_in(folder.root / name)}
    for name, content in zip(stale, figure_pdfs(list(stale.values())), strict=True):
        folder.write(name, content)
    for name in site.strays(folder.root):  # only names that an earlier site wrote
        if site.could_have_written(name):
            remove(folder.root / name)
    for emptied in (path for top in DERIVED_FOLDERS for path in (folder.root / top).glob("*/")):
        if not any(emptied.iterdir()):
            emptied.rmdir()


def _check_destination(folder: PublishedFolder) -> None:
    root = folder.root
    if root.is_file():
        raise InputError(f"{root} is a file. Choose another --out.")
    remove_drafts(root)
    strays = stray_files(root)
    if strays and not folder.exists:
        raise InputError(
            f"{root} is not a published folder (it has no {MARKER}), and it holds other things, such as "
            f"{strays[0]}. It is left as it is; choose another --out."
        )
    if strays:
        names = listed_briefly(strays, _MOST_LISTED)
        raise InputError(
            f"{root} holds {counted(len(strays), 'file')} that the site did not write: {names}. "
            "Everything in a published folder becomes public, so move them out of it, and publish again."
        )


def _source_at(path: Path) -> Store | PublishedFolder:
    if PublishedFolder(path).exists:
        return PublishedFolder(path)
    if not (path / "records").is_dir():
        raise InputError(f"{path} is not a results folder. Give the one that `bench run` wrote, with its --out.")
    return Store(path)


def _records_in(source: Store | PublishedFolder, settings: Settings) -> dict[str, Record]:
    """By id. Another published folder also brings its titles, ablations and reported figures."""
    if isinstance(source, Store):
        boards = boards_of(source.in_order_of_use())  # which have no trials, nor runs of a method's earlier source
        shown = {record.id: record for board in boards for row in board.rows for record in row.records}
        return {id: with_codes(record, source) for id, record in shown.items()}
    theirs = source.settings()
    settings.titles = theirs.titles | settings.titles
    settings.ablations += [labels for labels in theirs.ablations if labels not in settings.ablations]
    _add_reported(settings, theirs.reported)
    return source.records()


def _choose_ablations(settings: Settings, records: Iterable[Record], ablations: Sequence[str]) -> None:
    known = {record.label for record in records}
    for labels in map(listed, ablations):
        if len(set(labels)) < 2:
            raise InputError("--ablation takes two rows or more: the base, then those to set against it.")
        for label in labels:
            if label not in known:
                raise unknown("row", label, known)
        if labels not in settings.ablations:
            settings.ablations.append(labels)


def _add_reported(settings: Settings, figures: list[dict]) -> list[str]:
    conflicts = []
    for figure in figures:
        twin = next((old for old in settings.reported if old | {"map": 0} == figure | {"map": 0}), None)
        if twin is None:
            settings.reported.append(figure)
        elif twin != figure:
            conflicts.append(
                f"{figure['source']} is already given as reporting {twin['map']} for {figure['method']} on "
                f"{figure['dataset']}, not {figure['map']}. To change it, delete it from {MARKER} first."
            )
    return conflicts
