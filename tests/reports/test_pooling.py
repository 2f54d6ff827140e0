"""Scores over folds, against scikit-learn on the pooled predictions."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

import cbirbench
from cbirbench.reports.boards import boards_of
from cbirbench.reports.comparisons import ablation_tables
from cbirbench.results.store import Store
from support import picture, save

PATIENTS = 9
RATIOS = ("precision", "recall", "f1")


def sheet(folder, classes):
    """A fold for each patient, who has one diagnosis. Some of their images look like another's."""
    lines = ["image,label,patient,fold"]
    for patient in range(PATIENTS):
        for number in range(3 + patient):
            label, name = patient % classes, f"{patient}-{number:02}.png"
            save(folder / name, picture((label + (number % 3 == 2)) % classes, 100 * patient + number))
            lines.append(f"{name},{'abc'[label]},p{patient},{patient}")
    (folder / "sheet.csv").write_text("\n".join(lines))
    return folder / "sheet.csv"


def by_hand(method="pretrained"):
    """Of every query of every repeat: its patient, its label, its nearest neighbour's label, and its AP."""
    store, found = Store(Path("results")), []
    for record in [record for record in store.records() if record.inputs.method == method]:
        arrays, labels = store.arrays(record.inputs.key), store.labelling(record.inputs.fingerprint).labels
        metric = {"l1": "cityblock", "l2": "euclidean", "cosine": "cosine"}[record.inputs.parameters["index"]]
        distances = cdist(arrays.query_codes.values, arrays.database_codes.values, metric)
        theirs = labels[arrays.database_rows]
        for label, row in zip(labels[arrays.query_rows], distances, strict=True):
            precision = average_precision_score(theirs == label, -row)
            found.append((record.inputs.repeat % PATIENTS, label, theirs[row.argmin()], precision))
    return map(np.array, zip(*found, strict=True))


@pytest.mark.parametrize("repeats", [4, PATIENTS, PATIENTS + 2])
def test_a_fold_for_each_patient_scores_as_the_pooled_predictions_do(small, tmp_path, repeats):
    row = cbirbench.run(["pretrained"], repeats=repeats, **small | {"dataset": sheet(tmp_path / "d", 3)}).iloc[0]
    patients, labels, predicted, precisions = by_hand()
    weights = np.where(patients < repeats - PATIENTS, 0.5, 1)  # a fold that ran twice counts once
    expected = precision_recall_fscore_support(labels, predicted, average=None, sample_weight=weights)
    for name, values in zip(RATIOS, expected, strict=False):
        assert row[f"vote1-{name}"] == pytest.approx(values.mean()) and 0.2 < values.mean() < 0.9
        assert [row["by_class"][label][f"vote1-{name}"] for label in "abc"] == pytest.approx(values)
    of_classes = [np.average(precisions, weights=weights * (labels == label)) for label in range(3)]
    assert [row["by_class"][label]["map"] for label in "abc"] == pytest.approx(of_classes)
    assert (row["map"], row["map-macro"]) == pytest.approx(
        (np.average(precisions, weights=weights), np.mean(of_classes))
    )
    assert row["queries"] == weights.sum()
    assert all(low < row[name] < high for name, (low, high) in row["intervals"].items() if 0 < row[name] < 1)


def test_a_difference_over_folds_has_the_interval_of_a_jackknife_over_patients(small, tmp_path):
    cbirbench.run(["pretrained", "classifier"], **small | {"dataset": sheet(tmp_path / "d", 3)})
    (board,) = boards_of(Store(Path("results")).records())
    of_folds = {row.label: [record.scores.by_query.select(["map"])[0] for record in row.records] for row in board.rows}
    gaps = list(map(np.subtract, of_folds["classifier"], of_folds["pretrained"]))
    sizes, change = np.array([len(gap) for gap in gaps]), np.concatenate(gaps).mean()
    without = np.array([np.concatenate(gaps[:fold] + gaps[fold + 1 :]).mean() for fold in range(PATIENTS)])
    error = np.sqrt(((without - change) ** 2).sum() * (PATIENTS - 1) / PATIENTS)
    margin = error * stats.t.ppf(0.975, sizes.sum() ** 2 / (sizes**2).sum() - 1)
    shown, interval = ablation_tables(board, [["pretrained", "classifier"]])[0].rows[1][-2:]
    assert shown.value == pytest.approx(change, abs=1e-6)
    assert list(map(float, interval.split(" to "))) == pytest.approx([change - margin, change + margin], abs=1e-4)


def test_pooled_scores_are_published_as_they_are(small, tmp_path, bench):
    table = cbirbench.run(["classifier", "lsh"], [8], **small | {"dataset": sheet(tmp_path / "d", 3)})
    assert bench("publish").status == bench("verify", "leaderboards").status == 0
    published = json.loads(next(Path("leaderboards").glob("boards/*/table.json")).read_text())
    for row, (_, local) in zip(published, table.iterrows(), strict=True):
        for name in ("map", "map-macro", "vote3-precision", "vote3-f1"):
            assert [row[name], *row["intervals"][name]] == pytest.approx([local[name], *local["intervals"][name]], 1e-4)
    place = table["method"].tolist().index("classifier")
    assert published[place]["classifier-f1"] == pytest.approx(table["classifier-f1"][place], 1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_records_without_predictions_pool_exactly_or_not_at_all(small, tmp_path, classes):
    cbirbench.run(["pretrained"], **small | {"dataset": sheet(tmp_path / "d", classes)})
    records = Store(Path("results")).records()
    as_in_format_2 = [record.with_by_query(replace(record.scores.by_query, predictions={})) for record in records]
    (row,) = boards_of(as_in_format_2)[0].rows
    _, labels, predicted, precisions = by_hand()
    expected = dict(zip(RATIOS, precision_recall_fscore_support(labels, predicted, average="macro"), strict=False))
    if classes == 3:  # nothing shows which of the two other classes a wrong vote went to
        expected |= {"precision": None, "f1": None}
        assert "vote1-f1" in row.scores.unpooled and "vote1-f1" not in row.scores.by_class
    assert {name: row.metrics.get(f"vote1-{name}") for name in RATIOS} == pytest.approx(expected)
    assert row.metrics["map"] == pytest.approx(precisions.mean()) and "vote1-recall" in row.intervals


def test_a_methods_own_classifier_is_pooled_even_after_new_cutoffs(small, tmp_path):
    options = small | {"dataset": sheet(tmp_path / "d", 3)}
    first, again = (cbirbench.run(["classifier"], cutoffs=[r], **options).iloc[0] for r in (1, 2))
    tables = [r.scores.by_query for r in Store(Path("results")).records() if r.scores.cutoffs == [1]]
    labels = np.concatenate([table.labels for table in tables])
    predicted = np.concatenate([table.predictions["classifier"].classes for table in tables])
    expected = precision_recall_fscore_support(labels, predicted, average="macro", zero_division=0)[:3]
    for row in (first, again):
        assert [row[f"classifier-{name}"] for name in RATIOS] == pytest.approx(expected)


def test_several_labels_an_image_are_pooled_by_class(small, tmp_path):
    file = sheet(tmp_path / "d", 3)
    file.write_text(file.read_text().replace("01.png,a,", "01.png,a|b,"))
    row = cbirbench.run(["lsh"], [8], **small | {"dataset": file}).iloc[0]
    store, records = Store(Path("results")), Store(Path("results")).records()
    queries = np.concatenate([store.arrays(record.inputs.key).query_rows for record in records])
    labels = store.labelling(records[0].inputs.fingerprint).labels[queries]
    precisions = np.concatenate([record.scores.by_query.select(["map"])[0] for record in records])
    assert labels.shape[1] == 3 and row["map-macro"] == pytest.approx(
        np.mean([precisions[has].mean() for has in labels.T])
    )


def test_random_repeats_stay_averaged(small):
    row = cbirbench.run(["lsh"], [8], repeats=3, **small).iloc[0]
    each = [record.scores.metrics for record in Store(Path("results")).records()]
    for name in ("map", "vote1-precision", "queries"):
        assert row[name] == pytest.approx(np.mean([metrics[name] for metrics in each]))
