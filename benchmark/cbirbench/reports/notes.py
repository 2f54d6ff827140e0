"""What must be said with a board's table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from cbirbench.api.options import BOARD, ROW
from cbirbench.io.console import counted
from cbirbench.reports.backbones import at_size
from cbirbench.reports.boards import Board
from cbirbench.reports.metric_notes import metric_notes
from cbirbench.reports.rows import Row
from cbirbench.reports.training import SETTINGS, budget_in_words, contradicted, departures, training_in_words
from cbirbench.results.record import MADE_ELSEWHERE, Record
from cbirbench.scoring.statistics import FEWEST_GROUPS

LEVEL_MARK = "≈"
SHARE_HEADING = "of real"


def title(board: Board) -> str:
    record = board.first
    inputs = record.inputs
    parts = [inputs.protocol.name, _split_of(record), counted(len(board.rows[0].records), "repeat")]
    parts += inputs.protocol.phrases(BOARD)
    read = [row.first.inputs.protocol.phrases(ROW) for row in board.rows]
    parts += [phrase for phrase in read[0] if all(phrase in phrases for phrases in read)]
    if board.made_elsewhere:
        parts = [f"codes {MADE_ELSEWHERE}", *parts[1:3]]
    if inputs.scored_on == "validation":
        parts.append("scored on validation data")
    if inputs.tuning and not board.made_elsewhere:
        parts.append(f"tuned with {inputs.tuning} trials")
    if not board.ranked:
        parts.append("a sweep on test data (not ranked)")
    return f"{record.description.dataset}: {', '.join(parts)}"


def _split_of(record: Record) -> str:
    """With what it keeps apart, if groups are known and its name does not say. An official split may leak."""
    name, description = record.inputs.split, record.description
    tested_on = f", tested on {description.test_site}" if description.test_site else ""
    if not description.grouped or name == "official" or name.startswith("by-"):
        return f"{name} split{tested_on}"
    return f"{name} split by {description.unit}{tested_on}"


def _backbone_in_words(row: Row) -> str:
    size = at_size(row.first.inputs.protocol)
    return row.backbone if size in row.backbone else row.backbone + size


def backbone_notes(rows: Sequence[Row]) -> list[str]:
    """For a table whose rows do not name their backbone."""
    return (
        [] if rows[0].among_backbones or rows[0].made_elsewhere else [f"The backbone is {_backbone_in_words(rows[0])}."]
    )


def _setup(board: Board) -> str:
    """It states only those settings that every row kept to. A backbone's rate goes with that backbone."""
    if board.made_elsewhere:
        return "Nothing was trained here"
    departed = contradicted(board)
    kept = [setting for setting in SETTINGS if setting not in departed]
    protocol = board.first.inputs.protocol
    if len(board.backbones) == 1:
        return ", ".join([_backbone_in_words(board.rows[0]), *budget_in_words(protocol, kept)])
    shared, backbones = [setting for setting in kept if setting in protocol.budget], []
    for row, *_ in board.backbones.values():
        own = budget_in_words(row.first.inputs.protocol, [setting for setting in kept if setting not in shared])
        backbones.append(", ".join([_backbone_in_words(row), *own]))
    setup = f"Backbones: {'; '.join(filter(None, backbones))}"
    return f"{setup}. Budget: {', '.join(budget_in_words(protocol, shared))}" if shared else setup


def setup_note(board: Board) -> str:
    row = board.rows[0]
    setup, metrics = _setup(board), row.metrics
    folds = len({record.inputs.split_digest for record in row.records})
    pooled = f", pooled over {folds} folds," if row.scores.fold_weights else ""
    return (
        f"{setup}. {metrics['queries']:,.0f} queries{pooled} against "
        f"{metrics['database_size']:,.0f} images; {metrics['queries_left_out']:,.3g} left out for having nothing "
        f"relevant. Chance is a MAP of {metrics['chance']:.4f}."
    )


def split_notes(board: Board) -> list[str]:
    row, notes = board.rows[0], []
    by_note = defaultdict(list)
    for record in row.records:
        for note in record.description.notes:
            by_note[note].append(str(record.inputs.repeat + 1))
    for note, repeats in by_note.items():
        notes.append(note if len(repeats) == len(row.records) else f"Repeat {', '.join(repeats)}: {note}")
    inputs = row.first.inputs
    if inputs.split == "unseen-classes" and inputs.split_version == 1 and row.first.description.grouped:
        notes.append("This split is from an earlier release, in which a group could both train and be in the database.")
    smallest = min(record.scores.metrics["database_size"] for record in row.records)
    if beyond := [f"P@{r}" for r in row.first.scores.cutoffs if r > smallest]:
        notes.append(f"{', '.join(beyond)}: the database has only {smallest} images; the empty places are misses.")
    return notes


def _names(chosen: Sequence[Row], rows: Sequence[Row], label: Callable[[Row], str] = lambda row: row.label) -> str:
    """The chosen rows, in a list. A backbone is named only where the same method on another is not chosen."""

    def backbones(among: Iterable[Row], row: Row) -> set[str]:
        return {other.backbone for other in among if label(other) == label(row)}

    names = [
        label(row) if backbones(chosen, row) == backbones(rows, row) else row.on_backbone(label(row)) for row in chosen
    ]
    return ", ".join(dict.fromkeys(names))


def _rows_by_text(rows: Sequence[Row], texts: Callable[[Row], Iterable[str]]) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        for text in filter(None, texts(row)):
            found[text].append(row)
    return found


def _training_notes(rows: Sequence[Row], settings: Callable[[Row], list[str]]) -> list[str]:
    """Rows that were trained alike share a note. A bit length is named where it makes a difference."""
    texts = {row: training_in_words(row, settings(row)) for row in rows}
    uneven = {row.label for row in rows for other in rows if other.name == row.name and texts[other] != texts[row]}

    def label(row: Row) -> str:
        return f"{row.label} at {row.bits} bits" if row.label in uneven else row.label

    by_text = _rows_by_text(rows, lambda row: [texts[row]])
    return [f"{_names(chosen, rows, label)}: trained with {text}." for text, chosen in by_text.items()]


def departure_notes(rows: Sequence[Row]) -> list[str]:
    """For a table that does not state the budget: the rows that departed from it, other than by a tuned rate."""

    def departed(row: Row) -> list[str]:
        return [name for name in departures(row) if not (row.first.inputs.tuning and name == "learning_rate")]

    return _training_notes(rows, departed)


def interval_note(row: Row) -> str:
    groups = len(set().union(*(record.scores.by_query.groups.tolist() for record in row.records)))
    units = counted(groups, row.first.description.unit).replace("studys", "studies")
    if not row.intervals:
        return (
            f"There are no intervals or tests: the queries come from {units}, and at least "
            f"{FEWEST_GROUPS} are needed, with no one of them holding most queries."
        )
    sources = f"the choice of queries ({units})"
    if len(row.records) > 1:
        return f"95% intervals allow for seeds, splits and {sources}."
    return f"With one repeat, training noise is not measured: 95% intervals allow only for {sources}."


def statistics_notes(board: Board) -> list[str]:
    row = board.rows[0]
    notes = [interval_note(row)]
    if row.intervals and len(row.records) > 1:
        notes[0] += " ± is the deviation between repeats."
    if row.intervals and board.ranked:
        notes.append(
            f"{LEVEL_MARK} marks the rows that may be the best: those above the first that is measurably worse."
        )
        if len(board.divisions) > 1:
            notes[-1] += " Ranks and marks are within each division."
    return notes


def share_notes(board: Board) -> list[str]:
    references = sorted({reference.label for reference in map(board.reference, board.rows) if reference})
    if not references:
        return []
    note = f"'{SHARE_HEADING}' is a code's score as a share of its backbone's real-valued score, that of "
    note += f"{' or '.join(references)}."
    if any((board.share_of_real(row) or 0) > 1 for row in board.rows):
        note += " A code can pass 100% by what it learns."
    return [note]


def row_notes(row: Row) -> list[str]:
    notes = list(dict.fromkeys(remark for record in row.records for remark in record.description.remarks))
    codes = min(record.health.distinct_codes for record in row.records)
    if row.collapsed:
        share = f" in {row.collapsed} of {len(row.records)} repeats" if len(row.records) > 1 else ""
        notes.append(f"collapsed{share}, with {counted(codes, 'distinct code')}; chance is {row.metrics['chance']:.4f}")
    elif codes < len(row.first.scores.by_class.get("map", ())):
        notes.append(f"as few as {codes} distinct codes, so some classes have merged")
    if row.scores.unpooled:
        notes.append(f"its records hold too little to pool {', '.join(row.scores.unpooled)}; run it again for those")
    if "map" not in row.metrics:
        k = row.first.scores.cutoffs[-1]
        recall = row.metrics[f"index-recall@{k}"]
        notes.append(f"an approximate index, so top-k metrics only; it finds {recall:.1%} of the exact top {k}")
    return notes


def all_notes(board: Board) -> list[str]:
    by_remark = _rows_by_text(board.rows, row_notes)
    by_hardware = _rows_by_text(board.rows, lambda row: [row.hardware])
    departed = contradicted(board)
    notes = [
        setup_note(board),
        *split_notes(board),
        *_training_notes(board.rows, lambda row: departed),
        *statistics_notes(board),
        *share_notes(board),
        *metric_notes(board),
        *(f"{_names(rows, board.rows)}: {note}." for note, rows in by_remark.items()),
    ]
    if len(by_hardware) == 1:
        return [
            *notes,
            f"Timed on {board.rows[0].hardware}. Cached backbone work is charged to every row that uses it.",
        ]
    timed = [f"{_names(rows, board.rows)}: timed on {hardware}." for hardware, rows in by_hardware.items()]
    return [*notes, "These rows were timed under different conditions, so their times cannot be compared.", *timed]
