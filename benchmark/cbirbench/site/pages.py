"""Every page and table of a site, as bytes. `bench publish` writes them, and `bench verify` compares them."""

import json
import re
import shlex
from dataclasses import asdict, replace
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cbirbench.api.config import OPTIONS
from cbirbench.api.options import RUN
from cbirbench.io.console import counted
from cbirbench.registry.parameters import shown
from cbirbench.reports.boards import Board, boards_of
from cbirbench.reports.comparisons import ablation_tables, board_table, length_heading, lengths_of
from cbirbench.reports.escaping import markdown
from cbirbench.reports.notes import backbone_notes, title
from cbirbench.reports.overview import overview_tables
from cbirbench.reports.plots import Plot, plots_of
from cbirbench.reports.rows import Row
from cbirbench.reports.suite_tables import flattened, suite_summaries
from cbirbench.reports.suites import suite_boards
from cbirbench.reports.summaries import as_csv, class_rows, summaries
from cbirbench.reports.table import Number, Table
from cbirbench.reports.training import SETTINGS, budget_in_words, contradicted, training_in_words
from cbirbench.results.verification import VerifiedRecords
from cbirbench.site.suite_pages import published_tables, task_links

DERIVED_FOLDERS = ("boards", "suites", "assets")
_ASSETS = ("site.css", "tables.js", "plots.js")
_OURS = re.compile(r"(boards|suites)/[\w-]+-[0-9a-f]{8}/(index\.html|(table|classes|ablations)\.\w+|[a-z\d-]+\.pdf)")
_USUAL_BITS = 64


def _rounded(value: Any) -> Any:
    """So that the last bits of another machine's arithmetic change no byte."""
    if isinstance(value, dict):
        return {name: _rounded(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(entry) for entry in value]
    return round(float(f"{value:.6g}"), 12) if isinstance(value, float) else value


def _slug(*names: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", " ".join(names).lower()))[:60] or "board"


def _json_lines(rows: list[dict[str, Any]]) -> str:
    return "[\n" + ",\n".join(json.dumps(row) for row in rows) + "\n]\n"


class Site:
    def __init__(self, verified: VerifiedRecords) -> None:
        self.verified, self.has_pages = verified, verified.settings.site
        boards = boards_of(verified.statuses, every_source=True)
        self.boards = sorted(boards, key=lambda board: (title(board), board.key))
        self.suites = suite_boards(verified.settings.suites, verified.statuses, every_source=True)
        self._templates = Environment(
            loader=PackageLoader("cbirbench.site"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        self._templates.tests["figure"] = lambda cell: isinstance(cell, Number)
        self._templates.filters |= {"shown": shown, "length_heading": length_heading}

    def folder(self, board: Board) -> str:
        return f"boards/{_slug(board.first.description.dataset, board.first.inputs.protocol.name)}-{board.key}"

    @cached_property
    def texts(self) -> dict[str, bytes]:
        texts: dict[str, str] = {}
        for board in self.boards:
            texts |= {f"{self.folder(board)}/{name}": text for name, text in self._board_files(board).items()}
        rankings, links = [], []
        for suite in self.suites:
            folder = f"suites/{_slug(suite.suite.title, suite.rows[0].first.inputs.protocol.name)}-{suite.suite.key}"
            tables = published_tables(suite, self.verified)
            files_of_suite = self._in_every_form("table", tables, list(map(flattened, suite_summaries([suite]))))
            files_of_suite["table.md"] += task_links(suite, {board.key: self.folder(board) for board in self.boards})
            texts |= {f"{folder}/{name}": text for name, text in files_of_suite.items()}
            rankings.append(tables[0])
            links.append(f"- [{markdown(tables[0].caption)}]({folder}/table.md)")
        overview = [*rankings, *overview_tables(self.boards)]
        listed = [(self.folder(board), title(board), _card(board)) for board in self.boards]
        texts |= self._in_every_form("overview", overview)
        links += [
            f"- [{markdown(name)}]({folder}/table.md): {markdown(', '.join(card))}" for folder, name, card in listed
        ]
        texts["overview.md"] = "\n".join(["# Boards", "", *links, "", texts["overview.md"]])
        if self.has_pages:
            texts["index.html"] = self._templates.get_template("index.html").render(
                root="", tables=overview, boards=listed
            )
            for name in _ASSETS:
                texts[f"assets/{name}"] = (files("cbirbench.site") / "templates" / name).read_text("utf-8")
        return {name: text.encode(errors="replace") for name, text in texts.items()}

    @cached_property
    def _plots(self) -> dict[Board, list[Plot]]:
        return {board: plots_of(board) for board in self.boards if self.has_pages}

    @cached_property
    def paper_figures(self) -> dict[str, Plot]:
        """Each plot at the bit length that its page opens with: the best six methods, the worst two, the rest."""
        figures = {}
        for board, plots in self._plots.items():
            bits, order = _opening_length(board), _best_first(board)
            for plot in plots:
                series = [line for line in plot.series if line.bits in (bits, None)]
                series.sort(key=lambda line: order.get(line.label, len(order)))
                series[6:] = series[6:][-2:] + series[6:-2]  # a PDF names its first eight
                if series:
                    figures[f"{self.folder(board)}/{plot.name}.pdf"] = replace(plot, series=series)
        return figures

    def strays(self, root: Path) -> list[str]:
        """Files among the derived ones that this site does not have."""
        found = (
            file.relative_to(root) for top in DERIVED_FOLDERS for file in (root / top).rglob("[!.]*") if file.is_file()
        )
        return sorted({file.as_posix() for file in found} - self.texts.keys() - self.paper_figures.keys())

    @staticmethod
    def could_have_written(name: str) -> bool:
        return _OURS.fullmatch(name) is not None

    def notices(self) -> list[str]:
        tagged = {row.name: title(board) for board in self.boards for row in board.rows if row.tag}
        titles = {board.first.description.dataset.casefold() for board in self.boards}
        unplaced = sorted({figure["dataset"].casefold() for figure in self.verified.settings.reported} - titles)
        together = [{row.label for row in rows} for board in self.boards for rows in board.backbones.values()]
        unmatched = [
            ",".join(wanted)
            for wanted in self.verified.settings.ablations
            if not any(wanted[0] in labels and labels & set(wanted[1:]) for labels in together)
        ]
        return [
            *(f"Rows of one name differ in source or device on '{at}'; one is {label}" for label, at in tagged.items()),
            *(f"Reported figures for '{name}' are kept but not shown: it has no board." for name in unplaced),
            *(
                f"The ablation {rows} is kept but not shown: its first row is on no board with another."
                for rows in unmatched
            ),
        ]

    def _in_every_form(
        self, stem: str, tables: list[Table], rows: list[dict[str, Any]] | None = None
    ) -> dict[str, str]:
        texts = {f"{stem}.md": "\n".join(table.markdown() for table in tables)}
        if self.has_pages:
            rows = _rounded(rows or [{"table": table.caption} | row for table in tables for row in table.records()])
            texts[f"{stem}.tex"] = "\n".join(table.latex() for table in tables)
            texts |= {f"{stem}.csv": as_csv(rows), f"{stem}.json": _json_lines(rows)}
        return texts

    def _board_files(self, board: Board) -> dict[str, str]:
        verdicts = [self._status(row) for row in board.rows]
        checked = self._what_is_checked(board)
        plain = board_table(board)
        rows = [[*cells, verdict] for cells, verdict in zip(plain.rows, verdicts, strict=True)]
        table = replace(plain, header=[*plain.header, "status"], rows=rows, notes=[*plain.notes, checked])
        flat = [summary | {"status": verdict} for summary, verdict in zip(summaries([board]), verdicts, strict=True)]
        ablations, reported = ablation_tables(board, self.verified.settings.ablations), self._reported(board)
        classes = _class_table(board, flat)
        texts = self._in_every_form("table", [table], flat) | self._in_every_form(
            "classes", [classes], class_rows(flat)
        )
        texts["table.md"] += "".join("\n" + extra.markdown() for extra in reported)
        if ablations:
            texts |= self._in_every_form("ablations", ablations)
        if not self.has_pages:
            return texts
        data = {"plots": [asdict(plot) for plot in self._plots[board]], "order": list(_best_first(board))}
        texts["index.html"] = self._templates.get_template("board.html").render(
            root="../../",
            board=board,
            table=table,
            lengths=[bits for bits in lengths_of(board.rows) if bits],
            opening=_opening_length(board),
            ablations=ablations,
            reported=reported,
            classes=classes,
            details=[self._details(row) for row in board.rows],
            plots=self._plots[board],
            drawn=[name.rpartition("/")[2] for name in self.paper_figures if name.startswith(self.folder(board))],
            data=data,
        )
        return texts

    def _what_is_checked(self, board: Board) -> str:
        statuses = [self.verified.statuses[record] for row in board.rows for record in row.records]
        if all(status.against_dataset for status in statuses):
            return "Labels and splits are checked against the built-in dataset's."
        if all(status.labels_against_dataset for status in statuses):
            return "Labels are checked against the built-in dataset's. The splits are not: no checksums cover them all."
        return "Labels and splits are the publisher's own: there is no built-in dataset to check them against."

    def _status(self, row: Row) -> str:
        statuses = [self.verified.statuses[record] for record in row.records]
        trust = "trained again" if all(status.rerun for status in statuses) else "self-reported"
        if trust == "trained again" and any(s.rerun and s.rerun.source_changed for s in statuses):
            trust += ", from a source with another hash"
        return trust if statuses[0].from_codes else f"{trust}; checked from scores by query"

    def _details(self, row: Row) -> dict[str, Any]:
        statuses = [self.verified.statuses[record] for record in row.records]
        training = training_in_words(row, list(SETTINGS))
        return {"row": row, "command": _command(row), "statuses": statuses, "training": training}

    def _reported(self, board: Board) -> list[Table]:
        dataset = board.first.description.dataset.casefold()
        rows = [
            [
                figure["method"],
                figure["bits"] and Number(figure["bits"], form="d"),
                Number(figure["map"]),
                figure["source"],
            ]
            for figure in self.verified.settings.reported
            if figure["dataset"].casefold() == dataset
        ]
        note = "These were not measured here, and may come from another split, backbone or rule for ties."
        table = Table("Reported in papers (not ranked)", ["method", "bits", "reported MAP", "source"], rows, [note])
        return [table] if rows else []


def _command(row: Row) -> str:
    """The one that makes the row again, with placeholders for the publisher's own files."""
    description, words = row.first.description, ["bench", "run"]
    values = row.first.options | {"repeats": 1 + row.records[-1].inputs.repeat}
    if "backbone" in values:  # an older record does not state its readout, which may not be the model's default
        values["readout"] = row.first.inputs.protocol.readout
    for name, option in sorted(OPTIONS.items(), key=lambda pair: pair[1].decides != RUN):
        if name in description.local:
            placeholder = {"dataset": "PATH", "group_from": "REGEX"}.get(name.removeprefix("test_"))
            words += [option.flag, placeholder or option.placeholder]
        elif values.get(name, option.default) != option.default:
            words += [option.flag, option.typed(values[name])]
    return shlex.join(words)


def _card(board: Board) -> list[str]:
    """What the front page says of a board, below its title."""
    protocol = board.first.inputs.protocol
    epochs = ["epochs differ by row"] if "epochs" in contradicted(board) else budget_in_words(protocol, ["epochs"])
    if board.made_elsewhere:
        epochs = []
    backbones = [name for name in board.backbones if name]
    sizes = {row.first.inputs.protocol.image_size for row in board.rows}
    size = [f"{protocol.image_size} px"] if len(sizes) == 1 and protocol.image_size else []
    return [counted(len(board.rows), "row"), *backbones, *size, *epochs, board.key]


def _opening_length(board: Board) -> int | None:
    lengths = [bits for bits in lengths_of(board.rows) if bits]
    return min(lengths, key=lambda bits: abs(bits - _USUAL_BITS), default=None)


def _best_first(board: Board) -> dict[str, int]:
    bits = _opening_length(board)
    rows = sorted(board.rows, key=lambda row: (row.bits not in (bits, None), -row.metrics.get("map", 0)))
    return {label: place for place, label in enumerate(dict.fromkeys(row.name for row in rows))}


def _class_table(board: Board, flat: list[dict[str, Any]]) -> Table:
    """MAP for up to 30 classes, the hardest first. classes.csv has all classes and metrics."""
    scores = [{name: found["map"] for name, found in row["by_class"].items() if "map" in found} for row in flat]
    names = sorted(
        {name for row in scores for name in row}, key=lambda n: (round(sum(r.get(n, 0) for r in scores), 6), n)
    )[:30]
    rows = [
        [
            row.name,
            Number(row.bits, form="d") if row.bits else None,
            *(Number(found[n], form=".3f") if n in found else None for n in names),
        ]
        for row, found in zip(board.rows, scores, strict=True)
    ]
    return Table("MAP by class, hardest first", ["method", "bits", *names], rows, backbone_notes(board.rows))
