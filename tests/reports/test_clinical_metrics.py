"""The confusion matrix and the robustness index over folds, and runs that were stored before there were these."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import confusion_matrix

import cbirbench
from cbirbench.results.published import PublishedFolder
from cbirbench.results.store import Store
from support import picture, save

PATIENTS = 9
NEW = ("hit-rate", "ndcg", "vote10", "vote50", "class-not", "site-not", "robustness")


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """Three folds of three patients, who each have one diagnosis and one of two sites. A town is a fold."""
    folder, lines = tmp_path_factory.mktemp("sites"), ["image,label,patient,fold,site,town"]
    for patient in range(PATIENTS):
        for number in range(3 + patient):
            label, name = patient % 3, f"{patient}-{number:02}.png"
            save(folder / name, picture((label + (number % 3 == 2)) % 3, 100 * patient + number))
            site = ("Northgate", "Southgate")[patient % 2]
            lines.append(f"{name},{'abc'[label]},p{patient},{patient // 3},{site},t{patient // 3}")
    (folder / "sheet.csv").write_text("\n".join(lines))
    return folder / "sheet.csv"


def test_they_are_pooled_over_folds(small, sheet):
    row = cbirbench.run(["pretrained:index=l2"], rank_by="vote5-f1", **small | {"dataset": sheet}).iloc[0]
    table, store = pandas.read_csv(sheet), Store(Path("results"))
    labels, sites = table["label"].to_numpy(), table["site"].to_numpy()
    true, predicted, of_class, of_site = [], [], 0, 0
    for record in store.records():
        arrays = store.arrays(record.inputs.key)
        distances = cdist(arrays.query_codes.values, arrays.database_codes.values)
        for query, ranking in zip(arrays.query_rows, arrays.database_rows[distances.argsort()], strict=True):
            true.append(labels[query])
            predicted.append(labels[ranking[0]])
            same_class, same_site = labels[ranking] == labels[query], sites[ranking] == sites[query]
            of_class += (same_class & ~same_site)[:10].sum()
            of_site += (same_site & ~same_class)[:10].sum()
    assert row["robustness@10"] == pytest.approx(of_class / (of_class + of_site)) and of_site > 0
    assert row["site-not-class@10"] == pytest.approx(of_site / 10 / len(true))

    expected = confusion_matrix(true, predicted)
    assert set(row["confusion"]) == {"vote1", "vote5"} and np.count_nonzero(expected) > 3
    assert [[row["confusion"]["vote1"][a].get(b, 0) for b in "abc"] for a in "abc"] == expected.tolist()
    cells = pandas.read_csv("results/confusion.csv").query("predicted_by == 'vote1'")
    assert cells["queries"].tolist() == expected[expected > 0].tolist()


def test_they_rank_and_are_published_without_the_sites_names(bench, flags, sheet):
    options = ["run", "--methods", "lsh,pretrained", "--bits", "16", *flags[2:], "--dataset", sheet]
    rows = bench(*options, "--rank-by", "robustness@10", "--format", "json").json
    assert all(
        row["rank"] == 1 and {"robustness@10", "ndcg@5", "hit-rate@5"} <= row["intervals"].keys() for row in rows
    )
    assert bench("publish", "results", "--out", "site").status == bench("verify", "site").status == 0
    assert "robustness@10" in next(Path("site").glob("boards/*/table.md")).read_text()
    for file in filter(Path.is_file, Path("site").rglob("*")):
        members = np.load(file).values() if file.suffix == ".npz" else [file.read_bytes()]
        assert not any(b"thgate" in bytes(member).replace(b"\0", b"") for member in members)

    folder = PublishedFolder(Path("site"))
    id, record = next((id, one) for id, one in folder.records().items() if one.inputs.method == "pretrained")
    scores = replace(record.scores, metrics=record.scores.metrics | {"robustness@10": 1.0})
    folder.write_record(id, replace(record, scores=scores))
    assert "it states robustness@10 1," in bench("verify", "site").out
    by_query, values = record.scores.by_query, record.scores.by_query.values.copy()
    values[by_query.names.index("site-not-class@10"), 0] = np.nan
    folder.write_record(id, record.with_by_query(replace(by_query, values=values)))
    assert "do not fit the published sites" in bench("verify", "site").out


def test_a_metric_that_no_run_could_have_is_refused(bench, flags, sheet):
    options = ["run", "--methods", "lsh", *flags[2:], "--rank-by", "robustness@10"]
    for more, cause in [
        (flags[:2], "--columns site="),
        (["--dataset", sheet, "--columns", "site=town"], "not defined"),
    ]:
        ended = bench(*options, *more)
        assert ended.status == 2 and cause in ended.err and not Path("results").exists()


def without_new_metrics(record):
    scores, by_query = record.scores, record.scores.by_query

    def old(named):
        return {name: value for name, value in named.items() if not name.startswith(NEW)}

    names = list(old(dict.fromkeys(by_query.names)))
    by_query = replace(by_query, names=names, values=by_query.select(names), predictions=old(by_query.predictions))
    scores = replace(scores, metrics=old(scores.metrics), by_class=old(scores.by_class), by_query=by_query, version=1)
    return replace(record, scores=scores)


def test_older_runs_share_a_board_and_gain_the_metrics_without_training(bench, flags, monkeypatch):
    options = ["run", "--bits", "8", *flags, "--format", "json"]
    fresh = bench(*options, "--methods", "classifier,lsh").json
    store = Store(Path("results"))
    for record in store.records():
        store.update(without_new_metrics(record))
    assert bench(*options, "--methods", "itq", "--rank-by", "ndcg@10").status == 0
    text = Path("results/leaderboard.md").read_text()
    assert "Kept apart" not in text and "lsh" in text and "scored before there was ndcg@10" in text
    assert bench("publish", "results", "--out", "site").status == bench("verify", "site").status == 0

    monkeypatch.setattr("cbirbench.runner.executors.local.Worker.execute", lambda *_: pytest.fail("It was trained."))
    assert bench(*options, "--methods", "classifier,lsh").json == fresh
    assert bench("publish", "results", "--out", "site").status == bench("verify", "site").status == 0
    assert all("ndcg@10" in record.scores.metrics for record in PublishedFolder(Path("site")).records().values())
