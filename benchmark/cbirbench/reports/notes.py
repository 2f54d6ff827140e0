"""What must be said with a board's table."""

from collections import defaultdict

from cbirbench.api.task import Protocol
from cbirbench.data.console import counted
from cbirbench.reports.boards import Board, Row
from cbirbench.scoring.statistics import FEWEST_GROUPS

LEVEL_MARK = "≈"


def title(board: Board) -> str:
    record = board.first
    inputs, repeats = record.inputs, len(board.rows[0].records)
    validation = ", scored on validation data" * (inputs.scored_on == "validation")
    reading = "".join(f", {how}" for how in _reading(inputs.protocol))
    tuned = f", tuned with {inputs.tuning} trials" * bool(inputs.tuning)
    return (
        f"{record.description.dataset}: {inputs.protocol.name}, {inputs.split} split, "
        f"{repeats} repeat{'s' * (repeats > 1)}{reading}{validation}{tuned}"
        + ", a sweep on test data (not ranked)"
        * (not board.ranked)
    )


def backbone_of(protocol: Protocol) -> str:
    """Its name, and how it is read."""
    how = ", ".join(_reading(protocol))
    return protocol.backbone + f" ({how})" * bool(how)


def _reading(protocol: Protocol) -> list[str]:
    depths, averaged = f"{protocol.depths} depths", f"averaged over {protocol.average}"
    return [depths] * (protocol.depths > 1) + [averaged] * (protocol.average != "none")


def board_notes(board: Board) -> list[str]:
    row = board.rows[0]
    protocol, metrics = row.first.inputs.protocol, row.metrics
    notes = [
        f"{backbone_of(protocol)} at {protocol.image_size} px, augmentation {protocol.augment}, "
        f"{counted(protocol.epochs, 'epoch')}, batch {protocol.batch_size}, rate {protocol.learning_rate:g}. "
        f"{metrics['queries']:,.0f} queries against "
        f"{metrics['database_size']:,.0f} images; {metrics['queries_left_out']:,.3g} left out for having nothing "
        f"relevant. Chance is a MAP of {metrics['chance']:.4f}."
    ]
    by_note = defaultdict(list)
    for record in row.records:
        for note in record.description.notes:
            by_note[note].append(str(record.inputs.repeat + 1))
    for note, repeats in by_note.items():
        notes.append(note if len(repeats) == len(row.records) else f"Repeat {', '.join(repeats)}: {note}")
    smallest = min(record.scores.metrics["database_size"] for record in row.records)
    if beyond := [f"P@{r}" for r in row.first.scores.cutoffs if r > smallest]:
        notes.append(f"{', '.join(beyond)}: the database has only {smallest} images; the empty places are misses.")
    return notes


def statistics_notes(board: Board) -> list[str]:
    row = board.rows[0]
    unit = "patients or slides" if row.first.description.grouped else "images"
    groups = len(set().union(*(record.scores.by_query.groups.tolist() for record in row.records)))
    if not row.intervals:
        return [
            f"There are no intervals or tests: the queries come from {groups} {unit}, and at least "
            f"{FEWEST_GROUPS} are needed, with no one of them holding most queries."
        ]
    sources = f"the choice of queries ({groups:,} {unit})"
    if len(row.records) > 1:
        notes = [f"95% intervals allow for seeds, splits and {sources}; ± is the deviation between repeats."]
    else:
        notes = [f"With one repeat, training noise is not measured: 95% intervals allow only for {sources}."]
    within = " Ranks are within a bit length, and rows with no bits rank among themselves." * (
        len({r.bits for r in board.rows}) > 1
    )
    return (
        notes
        + [f"{LEVEL_MARK} marks the best row, and those that cannot be told apart from it.{within}"] * board.ranked
    )


def row_notes(row: Row) -> list[str]:
    notes = list(dict.fromkeys(remark for record in row.records for remark in record.description.remarks))
    codes = min(record.health.distinct_codes for record in row.records)
    if row.collapsed:
        share = f" in {row.collapsed} of {len(row.records)} repeats" * (len(row.records) > 1)
        notes.append(f"collapsed{share}, with {counted(codes, 'distinct code')}; chance is {row.metrics['chance']:.4f}")
    elif codes < len(row.first.scores.by_class.get("map", ())):
        notes.append(f"as few as {codes} distinct codes, so some classes have merged")
    if "map" not in row.metrics:
        k = row.first.scores.cutoffs[-1]
        recall = row.metrics[f"index-recall@{k}"]
        notes.append(f"an approximate index, so top-k metrics only; it finds {recall:.1%} of the exact top {k}")
    return notes


def all_notes(board: Board) -> list[str]:
    by_remark: dict[str, dict[str, None]] = defaultdict(dict)
    by_hardware: dict[str, dict[str, None]] = defaultdict(dict)
    for row in board.rows:
        by_hardware[row.hardware][row.label] = None
        for note in row_notes(row):
            by_remark[note][row.label] = None
    notes = [
        *board_notes(board),
        *statistics_notes(board),
        *(f"{', '.join(labels)}: {note}." for note, labels in by_remark.items()),
    ]
    if len(by_hardware) == 1:
        return [
            *notes,
            f"Timed on {board.rows[0].hardware}. Cached backbone work is charged to every row that uses it.",
        ]
    timed = [f"{', '.join(labels)}: timed on {hardware}." for hardware, labels in by_hardware.items()]
    return [*notes, "These rows were timed under different conditions, so their times cannot be compared.", *timed]
