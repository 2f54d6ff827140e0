"""The tables that test the claims of the HAQDH paper."""

import json
from statistics import fmean

from cbirbench.reports.rows import Row
from findings.cells import Table, difference, score, span
from findings.published import (
    FROZEN_BOARDS,
    KATHER,
    KATHER_FINE_TUNED,
    KATHER_ONE_EPOCH,
    KATHER_SWEEPS,
    KATHER_TUNED,
    LEADERBOARDS,
    link,
    rows_of,
)

DEEP_BASELINES = ["ocam", "ath", "idhn", "dtq", "hashnet", "dpsh", "dsh"]
# Seconds of training and of search, as the HAQDH paper reports them. Its scores are in cbirbench.json.
PAPER_TIMES = {"haqdh": (183.15, 0.85), "ath": (294.35, 2.25), "hashnet": (256.01, 1.69), "dsh": (263.17, 1.55)}
PAPER_VARIANTS = [
    ("V1", "OCAM's loss", "haqdh:loss=ocam"),
    ("V2", "QDH's loss", "haqdh:loss=qdh"),
    ("V3", "ECA attention", "haqdh:attention=eca"),
    ("V4", "CBAM attention", "haqdh:attention=cbam"),
    ("V5", "SRM attention", "haqdh:attention=srm"),
    ("V6", "a tanh hash layer", "haqdh:hash_layer=tanh"),
    ("V6", "or a sigmoid one", "haqdh:hash_layer=sigmoid"),
    ("V7", "HashNet's scaled tanh", "haqdh:hash_layer=scaled-tanh"),
    ("V8", "no attention", "haqdh:attention=none"),
]


def lead_on_kather() -> Table:
    reported = json.loads((LEADERBOARDS / "cbirbench.json").read_bytes())["reported"]
    paper = {one["method"].lower(): one["map"] for one in reported if (one["dataset"], one["bits"]) == ("kather", 64)}
    columns = {
        "fine-tuned, 1 repeat": KATHER_FINE_TUNED,
        "frozen, 5 repeats": KATHER,
        "frozen and tuned, 5 repeats": KATHER_TUNED,
    }
    of_each = [rows_of(source) for source in columns.values()]
    table = [["method", "the paper", *(link(title, source) for title, source in columns.items())]]
    table.append(["`haqdh`", f"{paper['haqdh']:.4f}", *(score(rows["haqdh"]) for rows in of_each)])
    for method in [*DEEP_BASELINES, "itq", "lsh"]:
        cells = [difference(rows[method], rows["haqdh"]) if method in rows else "not run" for rows in of_each]
        table.append([f"`{method}`", f"{paper[method]:.4f}", *cells])
    return table


def lead_elsewhere() -> Table:
    table = [["frozen board", "`haqdh`", "the best of the paper's baselines", "its difference from `haqdh`"]]
    for title, source, bits in FROZEN_BOARDS:
        rows = rows_of(source, bits)
        best = max((rows[method] for method in DEEP_BASELINES), key=lambda row: row.metrics["map"])
        table.append([link(title, source), score(rows["haqdh"]), f"`{best.label}`", difference(best, rows["haqdh"])])
    return table


def gradient_norms(row: Row) -> str:
    first, last = (fmean(record.gradient_norms[epoch] for record in row.records) for epoch in (0, -1))
    return f"{first:.2f}, {last:.2f}"


def ablations() -> Table:
    rows = rows_of(KATHER)
    base = rows["haqdh"]
    table = [["variant", "has", "MAP", "difference from `haqdh`", "gradient norms"]]
    table.append(["`haqdh`", "", score(base), "", gradient_norms(base)])
    for name, change, label in PAPER_VARIANTS:
        table.append([name, change, score(rows[label]), difference(rows[label], base), gradient_norms(rows[label])])
    return table


def sweeps() -> Table:
    rows = rows_of(KATHER_SWEEPS)
    table = [["parameter", "value", "validation MAP", "difference from the default", "gradient norms"]]
    for parameter, default in {"beta": 0.45, "gamma": 0.1, "softsign_scale": 10}.items():
        prefix = f"haqdh:{parameter}="
        swept = {float(label.removeprefix(prefix)): row for label, row in rows.items() if label.startswith(prefix)}
        for value, row in sorted(swept.items()):
            change = "the default" if value == default else difference(row, swept[default])
            table.append([f"`{parameter}`", f"{value:g}", score(row), change, gradient_norms(row)])
    return table


def speed() -> Table:
    table = [
        ["method", "the paper's training, s", "an epoch here, s", "the paper's search, s", "1,500 searches here, ms"]
    ]
    for method, (paper_training, paper_search) in PAPER_TIMES.items():
        timings = [record.timings for record in rows_of(KATHER_ONE_EPOCH)[method].records]
        training = span([one.train_seconds for one in timings])
        search = span([1000 * one.search_seconds for one in timings])
        table.append([f"`{method}`", str(paper_training), training, str(paper_search), search])
    return table
