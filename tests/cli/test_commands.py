import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import cbirbench
from cbirbench.results.store import Store
from support import loss_plugin

FIXED = ["method", "bits", "dataset", "split", "protocol", "repeats", "map", "map_std", "precision@1", "precision@10"]
FIXED += ["train_seconds", "encode_seconds", "search_seconds"]


def test_run_gives_the_same_rows_in_every_form(bench, flags, small):
    options = "run", "--methods", "lsh, pretrained", "--bits", "16,8", *flags
    rows = bench(*options, "--format", "json").json
    assert [(r["method"], r["bits"], r["map_std"]) for r in rows] == [
        ("lsh", 8, None),
        ("lsh", 16, None),
        ("pretrained", None, None),
    ]
    assert all(set(FIXED) <= set(row) and row["encode_seconds"] > 0 for row in rows)
    maps = [row["map"] for row in rows]
    assert [float(row["map"]) for row in csv.DictReader(io.StringIO(bench(*options, "--format", "csv").out))] == maps
    assert cbirbench.run(methods=["lsh", "pretrained"], bits=[8, 16], **small)["map"].tolist() == maps
    for text in (bench(*options).out, Path("results/leaderboard.md").read_text(encoding="utf-8")):
        assert all(f"{value:.4f}" in text for value in maps) and "P@10" in text and "search ms" in text


def test_cached_features_are_charged_to_every_method(small, empty_cache, monkeypatch):
    with monkeypatch.context() as slow:
        slow.setattr("cbirbench.training.features._Job._measure", lambda job: 10.0)
        cbirbench.run(["lsh"], **small)
    row = cbirbench.run(["itq"], [8], **small).iloc[0]
    assert 420 < row["train_seconds"] < 480 and 600 < row["encode_seconds"] < 660  # 42 images, and all 60


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--methods haqhd", "Did you mean 'haqdh'"),
        ("--methods cosine", "METHOD:index=cosine"),
        ("--methods mine", "--plugin FILE.py"),
        ("", "Name at least one method"),
        ("--methods lsh --bits 0", "--bits takes whole numbers from 1 to 4,096"),
        ("--methods lsh --bits 5000", "--bits takes whole numbers"),
        ("--methods lsh --bits x", "--bits takes whole numbers"),
        ("--methods lsh --repeats -1", "--repeats takes whole numbers"),
        ("--methods haqdh --set haqdh.betta=1", "Did you mean 'beta'"),
        ("--methods haqdh --set haqdh.beta=high", "must be a number"),
        ("--methods haqdh --set haqdh.beta=nan", "must be a number"),
        ("--methods haqdh --set haqdh.draws=0", "at least 1"),
        ("--methods haqdh --set haqdh.attention=eka", "Did you mean 'eca'"),
        ("--methods haqdh --set beta=1", "METHOD.PARAM=VALUE"),
        ("--methods haqdh --set dsh.alpha=1", "not among --methods"),
        ("--methods haqdh:beta", "METHOD:PARAM=VALUE"),
        ("--methods lsh --dataset kather --data-dir .", "is not the kather dataset"),
        ("--methods lsh --dataset katter", "Did you mean 'kather'"),
        ("--methods lsh --dataset no/such", "no folder or file"),
        ("--methods lsh --split official", "Choose from: folds, held-out, leave-one-group-out, random"),
        ("--methods lsh --protocol freeze", "Choose from: finetune, frozen"),
        ("--methods lsh --augment flip", "no augmentation"),
        ("--methods lsh --rank-by mapp", "Did you mean 'map'"),
        ("--methods lsh --shard 0/2", "I from 1 to N"),
        ("--methods lsh --plugin absent.py", "is not a file"),
        ("--methods lsh --backbone test_resnet", "does not hold weights for test_resnet"),
        ("--methods lsh --backbone resnet1800", "Unknown backbone"),
        (f"--methods lsh --weights {Path(__file__).name}", "is not a whole safetensors file"),
        ("--methods itq --bits 64", "only 41 principal axes"),
        pytest.param(
            "--methods lsh --device cuda",
            "Use --device cpu",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU"),
        ),
    ],
)
def test_bad_input_gets_status_2_and_one_message_before_any_training(bench, flags, arguments, message):
    Path(Path(__file__).name).write_text("not weights")
    ended = bench("run", *flags[2 * ("--dataset" in arguments) :], *arguments.split())
    assert (ended.status, ended.out, ended.err.count("Error: ")) == (2, "", 1) and message in ended.err
    assert not Path("results").exists()


def test_weights_that_cannot_be_downloaded_are_never_replaced_by_random_ones(bench, images, empty_cache, monkeypatch):
    def unreachable(*arguments):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    ended = bench("run", "--methods", "lsh", "--dataset", images)
    assert ended.status == 2 and "huggingface.co/timm/mobilenetv2_100.ra_in1k" in ended.err and "--weights" in ended.err


def test_a_broken_plugin_is_reported_and_stops_no_other(bench, flags, tmp_path, monkeypatch):
    info = tmp_path / "site" / "stranger-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: stranger\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[cbirbench.methods]\nbad = no_such_module\ngood = stranger_good\n")
    loss_plugin(tmp_path / "site" / "stranger_good.py", "strange", "print('noise'); return outputs.z.square().mean()")
    monkeypatch.syspath_prepend(tmp_path / "site")
    Path("bad.py").write_text("x = 1\nx.nothing\n")
    ended = bench("run", "--methods", "strange,lsh", "--plugin", "bad.py", *flags, "--format", "json")
    assert (
        len(ended.json) == 2
        and "no_such_module (stranger 1.0) failed to load" in ended.err
        and "x.nothing" in ended.err
    )
    listed = bench("list", "--plugin", loss_plugin(tmp_path / "mine.py", "mine"), "--format", "json").json
    methods = {method["name"]: method for method in listed["methods"]}
    assert (methods["strange"]["origin"], methods["mine"]["origin"]) == ("stranger 1.0", str(tmp_path / "mine.py"))
    assert methods["haqdh-literal"]["parameters"]["beta"]["default"] == 0.6 and len(listed["broken"]) == 1
    assert all(word in bench("list").out for word in ("beta=0.45", "softsign", "hamming", "kather", "[cbirbench "))


def test_two_plugins_of_one_name_are_an_error_that_names_both(bench, flags, tmp_path):
    ended = bench("run", "--methods", "dsh", "--plugin", loss_plugin(tmp_path / "mine.py", "dsh"), *flags)
    assert ended.status == 2 and "by cbirbench 0." in ended.err and "mine.py" in ended.err


def test_score(bench):
    arrays = {
        "query_codes": [[1, 1]],
        "query_labels": ["a"],
        "database_codes": [[1, -1], [1, 1]],
        "database_labels": ["a", "b"],
    }
    np.savez("good.npz", **arrays)
    assert bench("score", "good.npz", "--format", "json", "--cutoffs", "2").json["map@2"] == 0.5
    assert "map                  0.5000" in bench("score", "good.npz").out
    np.savez("short.npz", **arrays | {"database_labels": ["a"]})
    np.savez("pickled.npz", **arrays | {"query_labels": np.array(["a"], object)})
    np.savez("other.npz", codes=[1])
    Path("text.npz").write_text("codes")
    causes = {
        "short": "2 rows but",
        "pickled": "never unpickled",
        "other": "lacks query_codes",
        "text": "not a whole",
        "no": "no file",
    }
    for name, message in causes.items():
        ended = bench("score", f"{name}.npz")
        assert ended.status == 2 and message in ended.err


@pytest.mark.parametrize(
    ("program", "spared"),
    [
        ("import cbirbench.cli", "numpy"),
        ("import cbirbench; cbirbench.create_index('l1'); cbirbench.score([[1]], [1], [[1], [0]], [1, 1])", "torch"),
    ],
)
def test_heavy_imports_wait_until_they_are_needed(program, spared):
    subprocess.run([sys.executable, "-c", f"{program}\nimport sys; assert {spared!r} not in sys.modules"], check=True)


def test_a_bug_in_a_dataset_shows_the_plugins_own_line(bench):
    bench("new", "dataset", "mine")
    Path("mine.py").write_text(Path("mine.py").read_text().replace("range(300)", "data_dir / 'scans'"))
    ended = bench("run", "--methods", "lsh", "--dataset", "mine", "--plugin", "mine.py")
    assert ended.status == 2 and "without --data-dir" in ended.err and "data_dir / 'scans'" in ended.err
    assert "prepared.py" not in ended.err


def test_only_a_row_that_needs_a_plugin_file_says_so(small, tmp_path):
    cbirbench.run(["mine", "lsh", "dsh:loss=mine"], plugin=loss_plugin(tmp_path / "p.py", "mine"), **small)
    needs = {record.label: record.description.local for record in Store(Path("results")).records()}
    assert {label for label, local in needs.items() if "plugin" in local} == {"mine", "dsh:loss=mine"}


def test_all_leaves_out_a_method_that_cannot_be_put_together(bench, flags, tmp_path):
    plugin = loss_plugin(tmp_path / "p.py", "mine")
    plugin.write_text(plugin.read_text().replace("batch_norm", "batchnorm"))
    ended = bench("run", "--methods", "all", "--plugin", plugin, *flags, "--dry-run", "--format", "json")
    assert "mine is left out" in ended.err and {"haqdh", "lsh"} < {row["method"] for row in ended.json}


def test_nothing_is_printed_after_the_last_line_of_a_run(flags):
    command = [sys.executable, "-m", "cbirbench", "run", "--methods", "dsh", *flags]
    ended = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True)
    assert ended.stdout.splitlines()[-1].startswith("The leaderboard is in")
