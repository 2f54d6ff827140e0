"""Training a published row again after the rules or its source have changed."""

from pathlib import Path

import numpy as np

import cbirbench
from cbirbench.data import splits
from cbirbench.results.published import PublishedFolder
from patients import write_patients
from support import loss_plugin


def test_a_row_is_trained_again_on_its_own_split_and_groups(bench, small, weights, monkeypatch):
    dataset = write_patients("d", "{c}/patient{p}_{i}.png")
    with monkeypatch.context() as earlier:  # a release that read no names, and split by other rules
        earlier.setattr("cbirbench.data.evidence.from_names", lambda items: [])
        earlier.setattr("cbirbench.data.splits.QUERY_SHARE", 0.5)
        assert cbirbench.run(["dsh"], **small | {"dataset": dataset})["queries"].tolist() == [18]
    bench("publish")
    ended = bench("verify", "leaderboards", "--rerun", "--dataset", dataset, "--weights", weights)
    assert "1 have been trained again" in ended.out and "18 are test queries" in ended.err


def test_a_row_whose_source_has_changed_is_trained_again_and_says_so(bench, small, weights):
    plugin = loss_plugin(Path("mine.py"), "mine")
    cbirbench.run(["mine"], **small, plugin=plugin)
    bench("publish")
    plugin.write_text(plugin.read_text() + "\nUNUSED = 1\n")
    ended = bench(
        "verify", "leaderboards", "--rerun", "--dataset", small["dataset"], "--weights", weights, "--plugin", plugin
    )
    assert ended.status == 0 and "another hash than the published one" in ended.err
    assert "trained again, from a source with another hash" in next(Path().glob("*/boards/*/table.md")).read_text(
        "utf-8"
    )
    assert [facts.source_changed for facts in PublishedFolder(Path("leaderboards")).reruns().values()] == [True]


def test_a_row_of_the_first_unseen_classes_keeps_its_board_its_split_and_its_tuning(bench, monkeypatch):
    lines = [f"{n:03}.png,c{n % 8},p{n // 4}\n" for n in range(160)]
    Path("sheet.csv").write_text("image,label,patient\n" + "".join(lines))
    np.save("vectors.npy", np.random.default_rng(0).normal(size=(160, 8)) + 2 * np.eye(8)[np.arange(160) % 8])
    files = ("--dataset", "sheet.csv", "--embeddings", "vectors.npy")
    command = ("run", *files, "--methods", "sdh", "--bits", 8, "--split", "unseen-classes", "--tune", 2)
    with monkeypatch.context() as earlier:  # it took the classes from a random split
        drawn = splits._drawn
        earlier.setattr(splits, "_drawn", lambda data, name, repeat: drawn(data, "random", repeat))
        earlier.setattr("cbirbench.data.leaks._without_training_images_in_database", lambda data, split: split)
        earlier.setattr("cbirbench.data.unseen_classes.VERSION", 1)
        bench(*command)
    bench(*command), bench("publish")
    tables = [table.read_text("utf-8") for table in Path("leaderboards").glob("boards/*/table.md")]
    assert sorted("from an earlier release" in table for table in tables) == [False, True]
    assert "2 have been trained again" in bench("verify", "leaderboards", "--rerun", *files).out


def test_one_data_dir_serves_several_datasets_if_each_has_a_folder_in_it(bench, flags):
    rng, labels = np.random.default_rng(0), np.arange(12)[:, None] % 2
    for name in ("breastmnist", "pneumoniamnist"):
        arrays = {f"{part}_labels": labels for part in ("train", "val", "test")}
        arrays |= {key.replace("labels", "images"): rng.integers(256, size=(12, 28, 28), dtype="u1") for key in arrays}
        Path("data", name).mkdir(parents=True)
        np.savez(f"data/{name}/{name}.npz", **arrays)
        assert bench("run", "--methods", "lsh", *flags[2:], "--dataset", name, "--data-dir", "data").status == 0
    bench("publish")
    ended = bench("verify", "leaderboards", "--rerun", "--data-dir", "data", *flags[4:6])
    assert "2 have been trained again" in ended.out
