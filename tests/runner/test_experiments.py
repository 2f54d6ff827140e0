"""Variants, sweeps, tuning and experiment files."""

import csv
import random
from pathlib import Path

import pytest

import cbirbench
from cbirbench.reports.boards import boards_of
from cbirbench.reports.plots import plots_of
from cbirbench.results.store import Store
from cbirbench.runner import progress
from support import picture, save

ABLATIONS = ["loss=ocam", "loss=qdh", "attention=eca", "attention=cbam", "attention=srm", "attention=none"]
ABLATIONS += ["hash_layer=tanh", "hash_layer=sigmoid", "hash_layer=scaled-tanh"]


def test_ablations_stand_side_by_side(small):
    table = cbirbench.run(["haqdh", "haqdh:beta=0.45", *(f"haqdh:{change}" for change in ABLATIONS)], **small)
    assert sorted(table["variant"]) == sorted(["", *ABLATIONS]) and table["board"].nunique() == 1
    parameters = table.set_index("variant")["parameters"]
    assert "beta" in parameters[""] and "beta" not in parameters["loss=ocam"]
    assert len({str(record.losses) for record in Store(Path("results")).records()}) == len(table)


def test_all_runs_every_method_that_does_not_decline(bench, flags):
    ended = bench("run", "--methods", "all", "--bits", "8,16", *flags, "--rank-by", "vote3-f1", "--format", "json")
    rows, everything = ended.json, {method["name"] for method in bench("list", "--format", "json").json["methods"]}
    declined = {"cibhash", "dtq", "rabitq"}
    assert everything - {row["method"] for row in rows} == declined and "dtq, 8 bits declines" in ended.err
    real = {row["method"]: row for row in rows if row["bits"] is None}
    assert set(real) == {"classifier", "int8", "pca", "pretrained", "sign", "sre-cbir", "sre-cbir-plain", "supcon"}
    assert len(rows) == 2 * len(everything - declined) - len(real)
    assert real["sre-cbir"]["bytes_per_image"] == 4096 and "activation maps" in real["sre-cbir"]["notes"]
    assert "from scratch" in real["sre-cbir-plain"]["notes"] and "classifier-f1" in real["sre-cbir"]["by_class"]["a"]
    scores = [row["vote3-f1"] for row in rows if row["bits"] == 8]
    assert scores == sorted(scores, reverse=True) and all(
        set(row["intervals"]) >= {"roc-auc", "vote1-f1"} for row in rows
    )


def test_sre_cbir_learns_masks_on_grey_images(small, tmp_path):
    import numpy as np

    for n in range(40):
        mask = np.zeros((32, 32), np.uint8)
        mask[n % 16 : n % 16 + 12, n // 3 : n // 3 + 12] = 1
        save(
            tmp_path / "d" / "ab"[n % 2] / "images" / f"{n}.png",
            picture(0, n, grey=True) // 5 + n % 2 * 60 + 140 * mask,
        )
        if n % 5:
            save(tmp_path / "d" / "ab"[n % 2] / "masks" / f"{n}.png", mask)
    row = cbirbench.run(["sre-cbir"], **small | {"dataset": tmp_path / "d", "epochs": 40}).iloc[0]
    assert row["dice"] > 0.9 and row["classifier-accuracy"] > 0.9 and "activation maps" not in row["notes"]


def test_a_sweep_is_scored_on_validation_data(small):
    table = cbirbench.run(["haqdh", "lsh"], set="haqdh.beta=0.2,0.3,0.6", **small)
    assert sorted(table["variant"]) == ["", "beta=0.2", "beta=0.3", "beta=0.6"] and table["rank"].notna().all()
    assert set(table["scored_on"]) == {"validation"} and set(table["queries"] + table["database_size"]) == {42}


def test_a_sweep_on_test_data_is_marked_and_never_ranked(small):
    table = cbirbench.run(["haqdh", "lsh"], set={"haqdh.beta": [0.2, 0.3]}, score_on="test", **small)
    assert table.set_index("variant")["rank"].isna().to_dict() == {"beta=0.2": True, "beta=0.3": True, "": False}
    assert table["board"].nunique() == 2 and "(not ranked)" in Path("results/leaderboard.md").read_text(
        encoding="utf-8"
    )


def trials(out="results"):
    with Path(out, "trials.csv").open() as file:
        return [(row["method"], row["parameters"], row["map"]) for row in csv.DictReader(file)]


def test_tuning_is_equal_recorded_resumed_and_kept_apart(small):
    pytest.importorskip("optuna")
    untuned = cbirbench.run(["dsh", "lsh"], **small)
    cbirbench.run(["dsh", "csq:alpha=0.05", "lsh"], tune=3, **small)
    assert cbirbench.run(["dsh"], tune=7, dry_run=True, **small)["trials_left"].tolist() == [4]
    tuned = cbirbench.run(["dsh", "csq:alpha=0.05", "lsh"], tune=7, **small)
    assert sorted(method for method, _, _ in trials()) == ["csq"] * 7 + ["dsh"] * 7
    assert set(tuned["board"]).isdisjoint(untuned["board"]) and set(tuned["database_size"]) == {42}
    records = [r for r in Store(Path("results")).records() if r.inputs.trial]
    dsh = sorted((r for r in records if r.inputs.method == "dsh"), key=lambda record: record.finished)
    assert dsh[0].inputs.parameters == untuned.set_index("method")["parameters"]["dsh"]
    assert (
        tuned.set_index("method")["parameters"]["dsh"]
        == max(dsh, key=lambda r: r.scores.metrics["map"]).inputs.parameters
    )
    assert {r.inputs.parameters["alpha"] for r in records if r.inputs.method == "csq"} == {0.05}
    assert len({r.inputs.parameters["learning_rate"] for r in dsh}) == 7


def test_test_labels_change_nothing_that_tuning_chooses(small, tmp_path):
    pytest.importorskip("optuna")
    labels, tables = [n % 3 for n in range(75)], []
    for n, label in enumerate(labels):
        save(tmp_path / f"{n}.png", picture(label, n))
    for name in ("true", "shuffled"):
        rows = [f"{n}.png,{label},{'train' if n < 57 else 'test'},{n // 3}" for n, label in enumerate(labels)]
        Path(f"{name}.csv").write_text("\n".join(["image,label,split,group", *rows]))
        tables.append(cbirbench.run(["hashnet"], tune=7, **small | {"dataset": f"{name}.csv", "out": name}).iloc[0])
        labels[57:] = random.Random(0).sample(labels[57:], 18)
    assert trials("true") == trials("shuffled") and len({score for _, _, score in trials("true")}) > 1
    assert tables[0]["parameters"] == tables[1]["parameters"] and tables[0]["map"] > tables[1]["map"]


def test_an_experiment_file_and_a_dry_run(bench, small, tmp_path):
    shared = "".join(
        f"{name} = {value if isinstance(value, int) else repr(str(value))}\n" for name, value in small.items()
    )
    (tmp_path / "study").mkdir()
    (tmp_path / "study" / "e.toml").write_text(
        f'\ufeff{shared}out = "kept"\nbits = [8, 16]\nmethods = ["lsh", "dsh:alpha=0.5"]\n[set]\ndsh.margin = 3\n'
        '[[experiment]]\n[[experiment]]\nbatch-size = 8\nmethods = "dsh"\nbits = 8\nrepeats = 2\n'.replace(
            "batch-size = 8", "epochs = 1"
        ),
        encoding="utf-8",
    )
    options = "run", "--config", "study/e.toml", "--format", "json"
    assert [row["status"] for row in bench(*options, "--dry-run").json] == ["to run"] * 6 and not Path(
        "study/kept"
    ).exists()
    rows = bench(*options, "--bits", 8).json
    assert sorted((r["variant"], r["epochs"]) for r in rows) == [
        ("", 2),
        ("alpha=0.5:margin=3.0", 2),
        ("margin=3.0", 1),
    ]
    assert [row["status"] == "done" for row in bench(*options, "--dry-run").json] == [
        True,
        False,
        True,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("methods = lsh", "not valid TOML"),
        ('methods = "lsh"\nrepeat = 2', "Did you mean 'repeats'"),
        ('methods = "lsh"\nbits = 6.5', "--bits takes whole numbers"),
        ('methods = "lsh"\nbackbone = 3', "A backbone is a name"),
        ('[experiment]\nmethods = "lsh"', "double brackets"),
        ("[[experiment]]\njobs = 2", "for the whole file"),
    ],
)
def test_a_bad_experiment_file_names_the_cause(bench, text, message):
    Path("e.toml").write_text(text)
    ended = bench("run", "--config", "e.toml")
    assert ended.status == 2 and message in ended.err


def test_progress_gives_the_time_left_and_points_to_frozen_if_that_is_hours(bench, flags, monkeypatch):
    clock = iter(range(0, 10**9, 500))
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    errors = bench("run", "--methods", "dsh,csq", *flags, "--protocol", "finetune").err
    assert (
        errors.count("--protocol frozen runs the backbone only once") == 1 and "hours left for the whole grid" in errors
    )
    assert "runs the backbone only once" not in bench("run", "--methods", "dsh,csq", *flags).err


def test_each_sweep_is_plotted_whole_with_its_gradient_norms(small):
    for sweep in ({"haqdh.beta": [0.2, 0.45]}, {"haqdh.gamma": [0.1, 0.3, 0.5]}):
        cbirbench.run(["haqdh"], set=sweep, **small)
    (board,) = boards_of(Store(Path("results")).records())
    drawn = {plot.x_label: plot.series[0].x for plot in plots_of(board) if plot.name.startswith("sweep")}
    assert drawn == {"beta": [0.2, 0.45], "gamma": [0.1, 0.3, 0.5]}
    (gradients,) = (plot.series for plot in plots_of(board) if plot.name == "gradient")
    assert [line.x for line in gradients] == [[1, 2]] * 5


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"augment": "flip_turn"}, "Did you mean 'flip-turn'"),
        ({"epochs": 0}, "epochs"),
        ({"learning_rate": -1}, "rate"),
    ],
)
def test_a_datasets_own_settings_are_checked_like_options(small, setting, cause):
    from cbirbench.authoring.sample import Sample

    with pytest.raises(cbirbench.InputError, match=cause):
        cbirbench.run(["dsh"], **small | {"dataset": type("Odd", (Sample,), setting), "protocol": "finetune"})


def test_every_backbone_that_is_named_runs(bench, images, weights, empty_cache, monkeypatch):
    import timm
    from safetensors.torch import save_file

    save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), "resnet.safetensors")
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda repo, name: "resnet.safetensors" if "resnet" in repo else weights
    )
    command = "run", "--methods", "lsh", "--dataset", images, "--image-size", 32, "--format", "json"
    for named in (["test_resnet", "--backbone", "test_efficientnet"], ["test_resnet,test_efficientnet"]):
        rows = bench(*command, "--backbone", *named).json
        assert [row["backbone"].partition(".")[0] for row in rows] == ["test_resnet", "test_efficientnet"]
    assert "does not hold weights for test_resnet" in bench(*command, "--backbone", *named, "--weights", weights).err
