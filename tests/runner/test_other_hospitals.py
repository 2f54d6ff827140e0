"""`--test-dataset` and `--test-site`, from the command to a published page."""

import shlex
import shutil
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbirbench
from cbirbench import InputError
from cbirbench.reports.boards import boards_of
from cbirbench.results.published import PublishedFolder
from cbirbench.results.selection import meant_by
from cbirbench.results.store import Store
from cbirbench_datasets.ham10000 import Ham10000
from patients import scan, write_dicom, write_patients
from support import save


def sheet(name, count, classes="abc", site=lambda n: "", header="image,label,patient,site"):
    """It has no images. All such sheets use the same ids and patients."""
    lines = [f"{n:03}.png,{classes[n // 2 % len(classes)]},p{n // 2},{site(n)}\n" for n in range(count)]
    Path(name).write_text(header + "\n" + "".join(lines))
    return np.arange(count) // 2 % len(classes)


def vectors_for(labels):
    rng = np.random.default_rng(0)
    np.save("vectors.npy", values := rng.normal(size=(3, 16))[labels] + 2 * rng.normal(size=(len(labels), 16)))
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def mean_average_precision(unit, labels, queries, database):
    hits = labels[database][np.argsort(-unit[queries] @ unit[database].T)] == labels[queries, None]
    return np.mean([np.mean(np.cumsum(row)[row] / (1 + np.flatnonzero(row))) for row in hits])


def parts_of(dataset, **options):
    """Each image's part in each repeat, by id."""
    return cbirbench.splits(dataset, **options).set_index("id").filter(like="repeat_")


def published_bytes():
    files = [file for file in Path("leaderboards").rglob("*") if file.is_file()]
    archives = [zipfile.ZipFile(file) for file in files if file.suffix == ".npz"]
    members = [archive.read(name) for archive in archives for name in archive.namelist()]
    return b"".join([*members, *(bytes(file) + file.read_bytes() for file in files)])


def command_on_the_page(**placeholders):
    page = next(Path("leaderboards").glob("boards/*/index.html")).read_text("utf-8")
    words = shlex.split(page[page.index("bench run") :].split("<")[0])
    return [placeholders.get(before[2:].replace("-", "_"), word) for before, word in pairwise(words)]


def test_one_dataset_is_searched_for_the_images_of_another(bench):
    labels = np.concatenate([sheet("secret-a.csv", 60), sheet("secret-b.csv", 24, "ab")])
    unit = vectors_for(labels)
    files = {"dataset": "secret-a.csv", "test_dataset": "secret-b.csv", "embeddings": "vectors.npy"}
    (row,) = cbirbench.run("pretrained", **files).to_dict("records")
    assert row["map"] == pytest.approx(mean_average_precision(unit, labels, np.arange(60, 84), np.arange(60)))
    assert (row["queries"], row["database_size"]) == (24, 60) and "for different patients: 12." in row["notes"]
    assert bench("publish").status == 0 and b"secret" not in published_bytes()
    assert bench(*command_on_the_page(**files), "--format", "json").json[0]["map"] == row["map"]
    given = [text for name, file in files.items() for text in (f"--{name.replace('_', '-')}", file)]
    assert "1 have been trained again" in bench("verify", "leaderboards", "--rerun", *given).out
    assert bench("publish", "--title", "Leeds on York").status == 0 and b"Leeds on York" in published_bytes()


@pytest.mark.parametrize("split", ["random", "folds", "held-out", "unseen-classes"])
def test_a_split_keeps_its_training_part_and_its_database(split):
    sheet("a.csv", 120, "abcd"), sheet("b.csv", 24, "abcd", header="file,finding,who,site")
    alone = parts_of("a.csv", split=split, repeats=3)
    options = {"split": split, "repeats": 3, "test_dataset": "b.csv", "test_columns": "label=finding,group=who"}
    both = parts_of("a.csv", **options)
    assert both[:120].to_numpy().tolist() == alone.replace("query", "unused").to_numpy().tolist()
    assert (both[120:] == "query").sum().tolist() == [12 if split == "unseen-classes" else 24] * 3
    validation = parts_of("a.csv", **options, score_on="validation")
    assert set(both.to_numpy()[validation.to_numpy() != "unused"]) == {"train"}


def test_copies_of_the_first_datasets_images_are_not_queries():
    write_patients("a", "{c}/patient{p}_{n}.png", patients=6)
    for n in range(4):
        save(Path("b", "ab"[n % 2], f"patient{n}_0.png"), scan(50 + n, 0))
    shutil.copy("a/a/patient0_1.png", "b/b/patient8_0.png")
    save(Path("b/a/patient9_0.png"), Image.open("a/a/patient2_0.png").transpose(Image.Transpose.ROTATE_90))
    parts = parts_of("a", test_dataset="b").iloc[:, 0]
    assert parts.index[parts == "unused"].tolist() == ["test-dataset/a/patient9_0", "test-dataset/b/patient8_0"]
    assert (parts == "query").sum() == 4


def test_a_dicom_patient_of_both_datasets_is_one_patient_unless_the_user_says_otherwise():
    write_patients("a", "{c}/{i}.dcm", patients=6, each=2)
    for n in range(8):
        write_dicom(Path("b", "ab"[n // 2 % 2], f"{n}.dcm"), scan(50 + n // 2, n), PatientID=f"P{5 + n // 2}")
    parts = parts_of("a", test_dataset="b").iloc[:, 0]
    assert parts.index[parts == "unused"].tolist() == ["test-dataset/a/0", "test-dataset/a/1"]
    assert (parts_of("a", test_dataset="b", test_group_from="dicom") == "query").sum().item() == 8


def test_a_built_in_dataset_keeps_its_name_and_the_users_own_loses_it(bench, small):
    for n in range(6):
        save(Path("secret", str(n % 2), f"{n}.png"), scan(n, 0))
    options = small | {"dataset": "digits", "sample": 60, "test_dataset": "secret"}
    assert cbirbench.run("lsh", 8, **options)["queries"].tolist() == [6]
    assert bench("publish").status == 0 and b"secret" not in published_bytes()
    assert b"digits tested on own data" in published_bytes()
    given = ("--test-dataset", "secret", "--weights", small["weights"])
    assert "1 have been trained again" in bench("verify", "leaderboards", "--rerun", *given).out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_dataset": "c.csv"}, "--dataset lacks: B, d. Those of --dataset that it lacks are: b, c."),
        ({"test_dataset": "b.csv", "test_columns": "group=who"}, "In --test-dataset: --test-columns group=who"),
        ({"test_dataset": "b.csv", "split": "leave-one-group-out"}, "makes every image a query"),
        ({"test_dataset": "b.csv", "test_site": "x"}, "Give one of them"),
        ({"test_columns": "group=who"}, "is for --test-dataset"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    sheet("a.csv", 30), sheet("b.csv", 12), sheet("c.csv", 12, "aBd")
    with pytest.raises(InputError, match=message):
        cbirbench.splits("a.csv", **options)


def test_repeats_with_the_same_queries_are_averaged_and_count_them_once(bench):
    labels = sheet("a.csv", 180, site=lambda n: ["secret north", "secret south", "secret west"][n // 60])
    unit = vectors_for(labels)
    files = {"dataset": "a.csv", "embeddings": "vectors.npy"}
    (row,) = cbirbench.run("pretrained", **files, test_site="secret west").to_dict("records")
    parts, queries = parts_of("a.csv", test_site="secret west"), np.arange(120, 180)
    each = [mean_average_precision(unit, labels, queries, np.flatnonzero(parts[name] == "database")) for name in parts]
    assert (row["repeats"], row["queries"], row["map"]) == (5, 60, pytest.approx(np.mean(each)))
    assert "(30 patients)" in Path("results/leaderboard.md").read_text("utf-8")
    assert bench("publish").status == 0 and b"secret" not in published_bytes()
    again = bench(*command_on_the_page(**files, test_site="secret west"), "--format", "json")
    assert again.json[0]["map"] == row["map"]
    given = ("--dataset", "a.csv", "--embeddings", "vectors.npy", "--test-site", "secret west")
    assert "5 have been trained again" in bench("verify", "leaderboards", "--rerun", *given).out


def test_each_site_has_a_board_and_a_querys_group_has_one_number_on_all_of_them():
    vectors_for(sheet("a.csv", 120, "abcd", site=lambda n: "xyz"[n // 40]) % 3)
    tasks = [{"test_site": "x"}, {"test_site": "y"}, {"split": "held-out"}, {"split": "unseen-classes"}]
    for task in [*tasks, {"split": "leave-one-group-out"}]:
        cbirbench.run("pretrained", dataset="a.csv", embeddings="vectors.npy", **task)
    records = Store(Path("results")).records()
    assert sorted(len(board.rows[0].records) for board in boards_of(records)) == [1, 1, 5, 5, 5]
    assert len(records) == 17 and len({record.inputs.fingerprint for record in records}) == 1
    assert all(record.scores.by_query.groups.tolist() == (record.split.queries // 2 * 2).tolist() for record in records)


@pytest.mark.parametrize(
    "task", [{"split": "held-out"}, {"split": "leave-one-group-out"}, {"test_site": "1"}, {"test_dataset": "b"}]
)
def test_a_run_on_any_split_makes_an_index(bench, small, task):
    dataset = write_patients("a", "{c}/{i}.png", {"patient": "p{p}", "site": lambda v: str(v["p"] // 8)}, each=2)
    for n in range(4):
        save(Path("b", "ab"[n % 2], f"{n}.png"), scan(50 + n, 0))
    cbirbench.run("lsh", **small | {"dataset": dataset}, repeats=1, **task)
    assert bench("index", "b", "--from", "lsh", "--out", "index").status == 0
    (match,) = cbirbench.load("index").search("b/a/2.png", k=1)[0].matches
    assert (Path(match.image).name, match.distance) == ("2.png", 0)


def test_a_word_for_an_unknown_site_counts_as_no_site():
    scores = []
    for word in ("", "Unknown", "n/a"):
        vectors_for(sheet("a.csv", 90, site=lambda n, word=word: ["x", "y", word][n // 30]))
        table = cbirbench.run("pretrained", dataset="a.csv", embeddings="vectors.npy", split="leave-one-group-out")
        scores.append(table["robustness@10"][0])
    assert scores == [scores[0]] * 3


def test_a_site_may_be_named_by_a_number():
    sheet("a.csv", 90, site=lambda n: n // 30)
    assert np.flatnonzero(parts_of("a.csv", test_site=0).iloc[:, 0] == "query").tolist() == list(range(30))


def test_the_words_that_are_offered_choose_one_of_the_runs_on_a_sheet(bench, small):
    dataset = write_patients("a", "{c}/{i}.png", {"patient": "p{p}", "site": lambda v: "xy"[v["p"] // 8]}, each=2)
    for task in ({}, {"test_site": "y"}, {"sample": 20}, {"group_from": "none"}):
        cbirbench.run("lsh", **small | {"dataset": dataset}, split="held-out", repeats=1, **task)
    records = Store(Path("results")).records()
    offered = bench("index", dataset, "--from", "lsh", "--out", "index").err.splitlines()[1:]
    chosen = [meant_by(line.partition("  (id")[0], records) for line in offered]
    assert list(map(len, chosen)) == [1] * 4 and len({record.inputs.key for (record,) in chosen}) == 4


def test_a_board_says_so_if_its_labels_are_checked_and_its_split_is_not(bench, monkeypatch):
    vectors_for(sheet("a.csv", 90, site=lambda n: "xyz"[n // 30]))
    for site in (None, "z"):
        cbirbench.run("pretrained", dataset="a.csv", embeddings="vectors.npy", split="held-out", test_site=site)
    store = Store(Path("results"))
    plain = sorted((r for r in store.records() if not r.inputs.test_site), key=lambda record: record.inputs.repeat)
    fingerprint, digests = plain[0].inputs.fingerprint, [record.inputs.split_digest for record in plain]
    known = {"labelling": store.labelling(fingerprint).digest, "splits": {"held-out test": digests}}
    monkeypatch.setattr(Ham10000, "checksums_of_copies", lambda: {fingerprint: known})
    assert bench("publish").status == 0 and "5 match a built-in dataset's" in bench("verify", "leaderboards").out
    tables = [table.read_text("utf-8") for table in Path("leaderboards").glob("boards/*/table.md")]
    claims = {("tested on" in text, "splits are checked" in text, "The splits are not" in text) for text in tables}
    assert claims == {(False, True, False), (True, False, True)}
    ended = bench("verify", "leaderboards", "--rerun", "--dataset", "a.csv", "--embeddings", "vectors.npy")
    assert "needs --test-site" in ended.out and len(PublishedFolder(Path("leaderboards")).reruns()) == 5
