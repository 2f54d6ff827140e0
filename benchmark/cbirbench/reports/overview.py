"""The table across boards: MAP by dataset and bit length."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from cbirbench.api.options import BOARD
from cbirbench.io.console import counted
from cbirbench.reports.boards import Board
from cbirbench.reports.comparisons import length_heading, lengths_of, number_of
from cbirbench.reports.notes import departure_notes
from cbirbench.reports.table import Cell, Table
from cbirbench.reports.training import contradicted
from cbirbench.results.record import MADE_ELSEWHERE


def overview_tables(boards: Sequence[Board]) -> list[Table]:
    """MAP by dataset and bit length. Boards with another protocol or tuning get another table."""
    alike: dict[tuple[str, int], list[Board]] = defaultdict(list)
    for board in boards:
        inputs = board.first.inputs
        if board.ranked and inputs.scored_on == "test":
            alike[inputs.protocol.name, inputs.tuning].append(board)
    return [_overview(members, protocol, tuning) for (protocol, tuning), members in alike.items()]


def _overview(boards: Sequence[Board], protocol: str, tuning: int) -> Table:
    columns = [(board, bits) for board in boards for bits in lengths_of(board.rows)]
    found = {(board, row.bits, row.label, row.backbone): row for board in boards for row in board.rows}
    names = sorted(dict.fromkeys((row.label, row.backbone) for row in found.values()), key=lambda name: name[1])
    backbones = {backbone for _, backbone in names}
    naming = ["method", "backbone"] if len(backbones) > 1 else ["method"]
    rows: list[list[Cell]] = [
        [*name[: len(naming)], *(number_of(board, found.get((board, bits, *name))) for board, bits in columns)]
        for name in names
    ]
    notes = ["Compare only within a column."]
    if collapsed := dict.fromkeys(row.label for row in found.values() if row.collapsed):
        notes.append(f"Collapsed on at least one board: {', '.join(collapsed)}.")
    titles = {board: _column_title(board, boards) for board in boards}
    uses = Counter(titles.values())
    titles |= {board: f"{name} ({board.key})" for board, name in titles.items() if uses[name] > 1}
    for board in boards:
        notes += [f"On {titles[board]}: {note}" for note in departure_notes(board.rows)]
    spans = [""] * len(naming) + [titles[board] for board, _ in columns]
    header = [*naming, *(length_heading(bits) for _, bits in columns)]
    caption = f"MAP under {protocol}"
    if len(backbones) == 1:
        caption += f" with {backbones.pop()}"
    if tuning:
        caption += f", tuned with {tuning} trials"
    if all(board.made_elsewhere for board in boards):
        caption = f"MAP of codes {MADE_ELSEWHERE}"
    elif any(row.made_elsewhere for row in found.values()):
        notes.append(f"Rows that were {MADE_ELSEWHERE} were not held to this protocol.")
    return Table(caption, header, rows, notes, spans)


def _column_title(board: Board, boards: Sequence[Board]) -> str:
    repeats = len(board.rows[0].records)
    name = f"{board.first.description.dataset}, {board.first.inputs.split}"
    if repeats > 1:
        name += f" x {repeats}"
    if site := board.first.description.test_site:
        name += f", tested on {site}"
    if board.made_elsewhere:
        return name
    epochs, data = board.first.inputs.protocol.epochs, board.first.inputs.fingerprint
    if any(i.fingerprint == data and i.protocol.epochs != epochs for i in (other.first.inputs for other in boards)):
        budget = "a budget of " if "epochs" in contradicted(board) else ""
        name += f", {budget}{counted(epochs, 'epoch')}"
    name = ", ".join([name, *board.first.inputs.protocol.phrases(BOARD)])
    return name
