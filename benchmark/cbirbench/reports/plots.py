"""What each plot of a board shows. The site and the PDFs draw from the same description."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from cbirbench.io.digests import digest
from cbirbench.reports.boards import Board
from cbirbench.reports.rows import Row

_SMALLEST_NORM = 1e-12  # where a gradient of 0 is drawn


@dataclass(frozen=True)
class Series:
    label: str
    bits: int | None  # None if it belongs with every bit length
    x: list[float]
    y: list[float]


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    log_x: bool = False
    markers: bool = False
    always_lit: bool = False  # its few series are not methods, so none is greyed out

    @property
    def digest(self) -> str:
        return digest(asdict(self))

    def is_drawn_in(self, pdf: Path) -> bool:
        """A PDF names the plot that it was drawn from, since its bytes depend on matplotlib's version."""
        return pdf.is_file() and self.digest.encode() in pdf.read_bytes()


def _series(label: str, bits: int | None, x: object, y: object) -> Series:
    rounded = ([float(f"{value:.4g}") for value in np.ravel(values)] for values in (x, y))  # type: ignore[call-overload]
    return Series(label, bits, *rounded)


def _curve(row: Row, name: str) -> np.ndarray:
    """Pooled or averaged, as scores are. A repeat whose database has another size is read at the first's ranks."""
    kept = [place for place, record in enumerate(row.records) if name in record.scores.curves]
    curves, folds = [row.records[place].scores.curves for place in kept], row.scores.fold_weights
    weights = [folds[place] * row.records[place].scores.metrics["queries"] for place in kept] if folds else None
    axis = "r" if name in ("r", "precision", "recall") else "false-positive-rate"
    return np.average([np.interp(curves[0][axis], curve[axis], curve[name]) for curve in curves], 0, weights)


def _curves(board: Board, x: str, y: str) -> list[Series]:
    rows = [row for row in board.rows if y in row.first.scores.curves]
    return [
        _series(row.name, row.bits, row.first.scores.curves[x] if x == "r" else _curve(row, x), _curve(row, y))
        for row in rows
    ]


def _losses(row: Row) -> Series:
    """Of the last stage, from its highest to its lowest, since losses have scales of their own."""
    loss = np.mean([record.losses[-1] for record in row.records], axis=0)
    return _series(row.name, row.bits, np.arange(len(loss)) + 1, (loss - loss.min()) / (np.ptp(loss) or 1))


def _gradient_norms(board: Board) -> Iterator[Series]:
    """Of the last stage, for the rows that recorded them."""
    for row in board.rows:
        if all(r.losses and len(r.gradient_norms) == len(r.losses[-1]) for r in row.records):
            norms = np.mean([record.gradient_norms for record in row.records], axis=0)
            yield _series(row.name, row.bits, np.arange(len(norms)) + 1, np.log10(norms.clip(_SMALLEST_NORM)).round(3))


def _terms(board: Board) -> Iterator[Plot]:
    """One plot for each method whose loss names its terms. They keep their scales, since they add up to the loss."""
    by_name: dict[str, list[Series]] = defaultdict(list)
    for row in board.rows:
        for term in row.first.terms:
            means = np.mean([record.terms[term] for record in row.records if term in record.terms], axis=0)
            by_name[row.name].append(_series(f"{row.name}: {term}", row.bits, np.arange(len(means)) + 1, means))
    for number, (name, series) in enumerate(sorted(by_name.items()), 1):
        yield Plot(f"terms-{number}", f"{name}: terms of the loss", "epoch", "mean", series, always_lit=True)


def _sweeps(board: Board) -> Iterator[Plot]:
    lines: dict[tuple[str, str], dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for row in board.rows:
        inputs = row.first.inputs
        for name in filter(None, inputs.swept.split(",")):
            value = inputs.parameters[name]
            if not isinstance(value, str | bool) and "map" in row.metrics:
                label = ":".join(part for part in row.label.split(":") if not part.startswith(f"{name}="))
                line = row.on_backbone(f"{label}, {row.bits} bits" if row.bits else label)
                lines[inputs.method, name][line].append((value, row.metrics["map"]))
    for number, ((method, name), points) in enumerate(sorted(lines.items()), 1):
        series = [_series(label, None, *zip(*sorted(found), strict=True)) for label, found in sorted(points.items())]
        values = [x for line in series for x in line.x]
        wide = min(values) > 0 and max(values) >= 30 * min(values)
        yield Plot(f"sweep-{number}", f"{method}: MAP against {name}", name, "MAP", series, wide, True, True)


def plots_of(board: Board) -> list[Plot]:
    scored = [row for row in board.rows if "map" in row.metrics]
    by_label = defaultdict(list)
    for row in scored:
        if row.bits:
            by_label[row.name].append((row.bits, row.metrics["map"]))
    by_bits = [_series(label, None, *zip(*points, strict=True)) for label, points in by_label.items()]
    seconds = {
        row: (row.seconds("train") or 0) + (row.seconds("encode") or 0) for row in scored if not row.made_elsewhere
    }
    costs = [_series(row.name, row.bits, max(0.01, seconds[row]), row.metrics["map"]) for row in seconds]
    precision_recall = _curves(board, "recall", "precision")
    roc = _curves(board, "false-positive-rate", "true-positive-rate")
    losses = [_losses(row) for row in board.rows if row.first.losses]
    plots = [
        Plot("precision-at-r", "Precision against r", "r", "precision", _curves(board, "r", "precision"), log_x=True),
        Plot("precision-recall", "Precision against recall", "recall", "precision", precision_recall),
        Plot("map-bits", "MAP against bits", "bits", "MAP", by_bits, log_x=True, markers=True),
        Plot("quality-cost", "Quality against cost", "seconds to train and encode", "MAP", costs, True, markers=True),
        Plot("roc", "ROC", "false positive rate", "true positive rate", roc),
        Plot("loss", "Training loss", "epoch", "loss, scaled to its own range", losses),
        Plot("gradient", "Gradient norm", "epoch", "log10 of the norm", list(_gradient_norms(board))),
        *_terms(board),
        *_sweeps(board),
    ]
    return [plot for plot in plots if plot.series]
