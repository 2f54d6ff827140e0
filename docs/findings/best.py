"""The tables of the best methods and backbones, and of what they still get wrong."""

from collections import Counter

from cbirbench.reports.rows import Row
from findings.cells import Table, difference, score, score_and_deviation
from findings.published import (
    CHENG,
    DINO,
    DINO_CHENG,
    DINO_KATHER,
    DINO_KATHER_BY_SLIDE,
    FROZEN_BOARDS,
    KATHER,
    KATHER_BY_SLIDE,
    KATHER_FOLDS,
    Source,
    boards,
    link,
    rows_of,
)


def headline() -> Table:
    columns = {
        "Kather": DINO_KATHER,
        "Kather, unseen slides": DINO_KATHER_BY_SLIDE,
        "brain tumours (Cheng)": DINO_CHENG,
    }
    table = [["method", *(link(title, source, to_root="") for title, source in columns.items())]]
    for method in ["class-order", "qdh", "dsh", "haqdh", "hashnet", "ocam", "itq", "lsh"]:
        table.append([f"`{method}`", *(score_and_deviation(rows_of(source)[method]) for source in columns.values())])
    return table


def best_recipe() -> Table:
    columns = {
        "Kather, 5 repeats": DINO_KATHER,
        "Kather, by slide": DINO_KATHER_BY_SLIDE,
        "Cheng, five folds": DINO_CHENG,
    }
    of_each = [rows_of(source) for source in columns.values()]
    table = [["method", *(link(title, source) for title, source in columns.items())]]
    for label in ["class-order", "class-order:ordered=false", "class-order:region=false", "qdh", "haqdh"]:
        table.append([f"`{label}`", *(score(rows[label]) if label in rows else "no masks" for rows in of_each)])
    for label in ["qdh", "haqdh"]:
        leads = [difference(rows["class-order"], rows[label]) for rows in of_each]
        table.append([f"`class-order` minus `{label}`", *leads])
    first_splits = [rows["class-order"].records[0] for rows in of_each]
    table.append(["`class-order`, first split only", *(f"{one.scores.metrics['map']:.4f}" for one in first_splits)])
    return table


def class_order_on_mobilenet() -> Table:
    table = [["frozen board", "`class-order`", "its difference from `haqdh`"]]
    for title, source, bits in FROZEN_BOARDS:
        if bits == 64:
            row, base = rows_of(source)["class-order"], rows_of(source)["haqdh"]
            table.append([link(title, source), score(row), difference(row, base)])
    return table


def five_backbones() -> Table:
    methods = ["pretrained", "itq", "csq"]
    table = [[link("backbone", KATHER_FOLDS), *(f"`{method}`" for method in methods)]]
    for backbone in dict.fromkeys(row.first.inputs.protocol.backbone for row in boards()[KATHER_FOLDS.board].rows):
        rows = rows_of(Source(KATHER_FOLDS.board, backbone))
        table.append([f"`{backbone}`", *(score(rows[method]) for method in methods)])
    return table


def backbones() -> Table:
    table = [["data", "method", "MobileNetV2", "DINOv2-small", "difference"]]
    for title, source in {"Kather": KATHER, "Kather, by slide": KATHER_BY_SLIDE, "Cheng": CHENG}.items():
        for method in ["pretrained", "itq", "csq"]:
            base, row = rows_of(source)[method], rows_of(Source(source.board, DINO))[method]
            table.append([link(title, source), f"`{method}`", score(base), score(row), difference(row, base)])
    return table


def confusions(row: Row) -> Counter[str]:
    """How often a query's nearest images are of another class, for each pair of classes in either order."""
    counts: Counter[str] = Counter()
    for record in row.records:
        by_query = record.scores.by_query
        nearest = by_query.predictions["vote1"]
        true_classes = by_query.labels[nearest.queries]
        for true, predicted, share in zip(true_classes, nearest.classes, nearest.shares, strict=True):
            if true != predicted:
                pair = sorted([by_query.classes[true], by_query.classes[predicted]])
                counts[" and ".join(pair)] += share
    return counts


def remaining_errors() -> Table:
    table = [["data", "queries whose first class is wrong", "most often confused"]]
    for title, source in {"Kather, 5 repeats": DINO_KATHER, "Cheng, five folds": DINO_CHENG}.items():
        row = rows_of(source)["class-order"]
        counts = confusions(row)
        queries = sum(record.scores.metrics["queries"] for record in row.records)
        pairs = ", ".join(f"{pair} ({count:g})" for pair, count in counts.most_common(4))
        table.append([title, f"{counts.total():g} of {queries:,}", pairs])
    return table
