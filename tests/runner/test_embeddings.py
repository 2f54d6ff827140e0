"""`--embeddings`, from the file to the published board."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

import cbirbench
import cbirbench.nn
from cbirbench.data import array_files
from cbirbench.results.store import Store
from support import class_folders, stored_codes

ROWS = 60
LABELS = np.arange(ROWS) % 3
IDS = np.array([f"tile-{number}" for number in np.random.default_rng(0).permutation(ROWS)])
COMMAND = "run", "--dataset", "sheet.csv", "--bits", 8, "--device", "cpu", "--threads", 1, "--format", "json"


def vectors(seed, width=12):
    return (np.random.default_rng(seed).standard_normal((ROWS, width)) + 2 * np.eye(3, width)[LABELS]).astype("f4")


@pytest.fixture(autouse=True)
def _sheet(_in_tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "_VALUES_IN_A_BLOCK", 100)
    lines = [f"{IDS[row]},class-{LABELS[row]},patient-{row // 4}\n" for row in range(ROWS)]
    Path("sheet.csv").write_text("".join(["id,label,patient\n", *lines]))
    np.save("one.npy", vectors(1))


def sheet_rows(split):
    """The training rows and the queries, as rows of the sheet."""
    return IDS.argsort()[split.train], IDS.argsort()[split.queries]


def test_rows_follow_their_items(bench):
    (row,) = bench(*COMMAND, "--methods", "pretrained", "--embeddings", "one.npy").json
    assert (row["backbone"], row["protocol"], row["unit"]) == ("one", "frozen", "patient")
    database, queries = sheet_rows(Store(Path("results")).records()[0].split)
    unit = vectors(1) / np.linalg.norm(vectors(1), axis=1, keepdims=True)
    each = [average_precision_score(LABELS[database] == LABELS[q], unit[database] @ unit[q]) for q in queries]
    assert row["map"] == pytest.approx(np.mean(each), abs=1e-6)


def test_saved_features_give_the_same_scores_for_every_method_that_takes_them(bench, small, tmp_path):
    small |= {"dataset": class_folders(tmp_path / "images", each=125), "batch_size": 128, "epochs": 1}  # enough for dtq
    model = [f"--{name.replace('_', '-')}={small[name]}" for name in ("backbone", "weights", "image_size", "device")]
    assert bench("embed", "--dataset", small["dataset"], *model, "--out", "saved.npz").status == 0
    both = cbirbench.run("all", 16, **small, embeddings="saved.npz")
    assert both.board.nunique() == 1
    saved, direct = (rows.set_index("method") for _, rows in both.groupby(both.backbone != "saved"))
    assert set(direct.index) - set(saved.index) == {"sre-cbir", "sre-cbir-plain", "ath", "haqdh", "haqdh-literal"}
    assert "dtq" in saved.index
    for metric in ("map", "precision@1", "map@10"):
        assert saved[metric].to_dict() == direct[metric][saved.index].to_dict()


def test_files_share_splits_and_a_board_and_keep_patients_and_identical_rows_together(bench):
    other = vectors(2, width=20)
    other[30:36] = other[:24:4]
    torch.save(torch.tensor(other), "other.pt")
    files = "--embeddings", "one.npy", "--embeddings", "other.pt"
    rows = bench(*COMMAND, "--methods", "lsh", *files, "--split", "folds").json
    assert sorted(row["backbone"] for row in rows) == ["one", "other"] and rows[0]["board"] == rows[1]["board"]
    records = Store(Path("results")).records()
    assert len({(record.inputs.repeat, record.inputs.split_digest) for record in records}) == len(records) / 2
    for train, queries in (sheet_rows(record.split) for record in records):
        assert not set(train // 4) & set(queries // 4)
        assert not set(other[train, 0]) & set(other[queries, 0])


def test_runs_are_keyed_by_content(bench):
    command = *COMMAND, "--methods", "lsh", "--embeddings"
    bench(*command, "one.npy")
    np.savez("one.npz", x=vectors(1)[::-1].astype(float), ids=IDS[::-1])
    assert "were already" in bench(*command, "one.npz").err
    np.save("one.npy", vectors(1) + np.eye(ROWS, 12))
    assert "were already" not in bench(*command, "one.npy").err


def test_python_takes_arrays_and_tensors_and_workers_read_them():
    options = {"dataset": "sheet.csv", "device": "cpu", "threads": 1, "repeats": 2}
    named = cbirbench.run("lsh", 8, embeddings={"mine": torch.tensor(vectors(1))}, jobs=2, out="workers", **options)
    plain = cbirbench.run("lsh", 8, embeddings=vectors(1), **options)
    assert (*named.backbone, *plain.backbone) == ("mine", "embeddings")
    assert stored_codes("workers") == stored_codes("results")


def test_files_of_one_name_get_their_folders_names(bench):
    for seed, folder in enumerate(map(Path, "ab")):
        folder.mkdir()
        np.save(folder / "x.npy", vectors(seed))
    rows = bench(*COMMAND, "--methods", "lsh", "--embeddings", "a/x.npy", "--embeddings", "b/x.npy", "--dry-run").json
    assert [row["backbone"].split()[0] for row in rows] == ["a-x", "b-x"]


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ({"x": vectors(1)[1:]}, [], "has 59 rows, but the dataset has 60"),
        ({"x": np.where(np.eye(ROWS, 12, -41), np.nan, vectors(1))}, [], "NaN or infinity, first in row 41"),
        ({"x": vectors(1).astype(float) * 1e40}, [], "too large for float32"),
        ({"x": np.zeros((ROWS, 4))}, [], "are the same"),
        ({"x": np.zeros((ROWS, 4, 2))}, [], "has the shape (60, 4, 2)"),
        ({"x": vectors(1), "ids": ["other", *IDS[1:]]}, [], f"lacks 1 of the dataset's 60 ids: {IDS[0]}"),
        ({"x": vectors(1), "ids": [IDS[1], *IDS[1:]]}, [], "holds an id twice"),
        ({"x": vectors(1), "slides": ["other", *IDS[:0:-1]]}, [], "slides in given.npz does not match"),
        ({"x": vectors(1), "y": vectors(2)}, [], "Name one, as in given.npz:x"),
        ({"x": vectors(1)}, ["--protocol", "finetune"], "cannot be fine-tuned"),
        ({"x": vectors(1)}, ["--depths", 2], "--depths"),
        ({"x": vectors(1)}, ["--average", "flip"], "--average"),
        ({"x": vectors(1)}, ["--image-size", 32], "--image-size"),
        ({"x": vectors(1)}, ["--weights", "one.npy"], "--weights"),
        ({"x": vectors(1)}, ["--readout", "cls"], "--readout"),
    ],
)
def test_bad_input_is_refused_before_any_work(bench, arrays, options, cause):
    np.savez("given.npz", **arrays)
    ended = bench(*COMMAND, "--methods", "lsh", "--embeddings", "given.npz", *options)
    assert ended.status == 2 and cause in ended.err and not Path("results").exists()


def test_a_folder_needs_ids(bench, images):
    ended = bench("run", "--methods", "lsh", "--dataset", images, "--embeddings", "one.npy")
    assert ended.status == 2 and "has no ids" in ended.err


def test_methods_that_need_more_decline(bench):
    ended = bench(*COMMAND, "--methods", "sre-cbir,csq:attention=spatial", "--embeddings", "one.npy")
    assert ended.status == 2 and ended.err.count("declines") == 2


def test_an_encoder_that_reads_pixels_without_declining_is_told_why_it_fails():
    class Thumbnails(cbirbench.nn.ShallowEncoder):
        def learn(self, features, labels, context):
            return {}

        def fit(self, train, context):
            train.pixels()

    with pytest.raises(cbirbench.RunError, match="embeddings give only one vector"):
        cbirbench.run([Thumbnails], dataset="sheet.csv", embeddings="one.npy")


def test_publishing_verifying_and_indexing(bench, images, tmp_path):
    np.savez("two.npz", x=vectors(2), y=vectors(3))
    files = "--embeddings", tmp_path / "one.npy", "--embeddings", tmp_path / "two.npz:y"
    assert bench(*COMMAND, "--methods", "itq", *files).status == bench("publish").status == 0
    published = [file for file in Path("leaderboards").rglob("*") if file.is_file() and file.suffix != ".npz"]
    text = b"".join(file.read_bytes() for file in published)
    text += b"".join(np.load(file)["record.json"] for file in Path("leaderboards/records").glob("*.npz"))
    assert b"--embeddings FILE" in text and b"one (embeddings)" in text and b" 0 px" not in text
    assert not any(private.encode() in text for private in (tmp_path.name, "one.npy", "tile-", "patient-"))
    rerun = "verify", "leaderboards", "--rerun", "--dataset", "sheet.csv"
    assert "needs --embeddings" in bench(*rerun).err
    assert "none of the given --embeddings" in bench(*rerun, *files[:2]).out
    assert "2 have been trained again" in bench(*rerun, *files).out
    ended = bench("index", images, "--from", "itq,backbone=one")
    assert ended.status == 2 and "no model" in ended.err


def test_embeddings_with_no_dataset_ask_for_one(bench):
    np.save("vectors.npy", np.eye(4))
    ended = bench("run", "--methods", "pretrained", "--embeddings", "vectors.npy")
    assert ended.status == 2 and "give --dataset" in ended.err
