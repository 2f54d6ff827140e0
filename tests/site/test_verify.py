import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cbirbench
from cbirbench.data.labelling import reference_checksums
from cbirbench.data.split import Split
from cbirbench.registry.plugins import Registry
from cbirbench.results import verification
from cbirbench.results.published import PublishedFolder
from cbirbench.scoring.metrics import Evaluation, evaluate
from cbirbench.scoring.relevance import Relevance
from cbirbench.site import rerun
from cbirbench.site.publish import write_site
from support import REPOSITORY, board, class_folders, prepared, real_data


def record_of(site, label, bits, repeat=1):
    records = PublishedFolder(site).records().values()
    return next(r for r in records if (r.label, r.inputs.bits, r.inputs.repeat) == (label, bits, repeat))


def store(site, record, id=None):
    PublishedFolder(site).write_record(id or record.id, record)


def with_metrics(record, changes):
    """A value of None removes the metric."""
    metrics = {name: value for name, value in (record.scores.metrics | changes).items() if value is not None}
    return replace(record, scores=replace(record.scores, metrics=metrics))


def test_an_honest_folder_passes_with_no_cache(bench, site, empty_cache):
    ended = bench("verify", site)
    assert ended.status == 0 and "23 records pass" in ended.out and "21 were scored again" in ended.out
    assert "19 match a built-in dataset's" in ended.out
    rows = {row["method"]: row for row in json.loads((board(site) / "table.json").read_text())}
    assert (rows["lsh"]["status"], rows["pretrained"]["status"]) == (
        "self-reported",
        "self-reported; checked from scores by query",
    )


@pytest.mark.parametrize(("label", "bits"), [("lsh", 8), ("pretrained", None)])
@pytest.mark.parametrize("metric", ["map", "precision@10", "vote3-f1"])
def test_an_edited_score_is_caught(bench, site, label, bits, metric):
    record = record_of(site, label, bits)
    store(site, with_metrics(record, {metric: record.scores.metrics[metric] + 0.001}))
    ended = bench("verify", site)
    assert ended.status == 1 and re.search(rf"FAILED {label}.*repeat 2.*it states {metric}", ended.out)
    assert ended.out.count("FAILED") == 1


@pytest.mark.parametrize("name", ["table.md", "table.csv", "table.json", "table.tex", "index.html"])
def test_an_edited_table_is_caught(bench, site, name):
    file = board(site) / name
    file.write_text(re.sub(r"(pretrained.*?0\.)\d", r"\g<1>99", file.read_text("utf-8"), count=1), "utf-8")
    ended = bench("verify", site)
    assert ended.status == 1 and name in ended.out and "pretrained" in ended.out


def test_a_page_that_was_slipped_in_is_caught_but_other_line_ends_are_not(bench, site):
    (site / "overview.md").write_bytes((site / "overview.md").read_bytes().replace(b"\n", b"\r\n"))
    assert bench("verify", site).status == 0
    (site / "boards" / "mine.html").touch()
    assert "boards/mine.html is not part" in bench("verify", site).out


def test_altered_codes_are_caught(bench, site):
    record = record_of(site, "dsh", 16)
    queries, database = record.codes
    store(site, replace(record, codes=(queries[::-1], database)))
    ended = bench("verify", site)
    assert ended.status == 1 and "FAILED dsh, 16 bits, repeat 2, frozen on digits" in ended.out
    forgeries = {
        "must come with its codes": None,
        "more bits than they state": (replace(queries, values=queries.values | 1 << 16), database),
        "not as many, or as long": (replace(queries, values=queries.values.astype(np.uint32)), database),
    }
    for problem, codes in forgeries.items():
        store(site, replace(record, codes=codes))
        assert problem in bench("verify", site).out
    (site / "records" / f"{record.id}.npz").write_bytes(b"")
    assert f"records/{record.id}: it cannot be read" in bench("verify", site).out


@pytest.mark.parametrize(
    ("size", "message"), [(1797, "dsh, 8 bits.*not the built-in dataset's"), (40, r"a\|b, 8 bits.*it states")]
)
def test_swapped_labels_are_caught(bench, site, size, message):
    for file in site.glob("datasets/*.npz"):
        with np.load(file) as stored:
            arrays = dict(stored)
        if len(arrays["labels"]) == size:
            np.savez(file, **arrays | {"labels": np.roll(arrays["labels"], 5)})
    ended = bench("verify", site)
    assert ended.status == 1 and re.search(message, ended.out)


def test_an_edited_split_is_caught(bench, site):
    record = record_of(site, "lsh", 8)
    store(site, replace(record, sides=np.roll(record.sides, 1)))
    assert "its rows are not those of its split" in bench("verify", site).out
    sides = record.sides | 1  # the queries train too, and the record owns up to it
    store(
        site,
        replace(record, sides=sides, inputs=replace(record.inputs, split_digest=Split.of(sides).digest)),
        record.id,
    )
    assert "its rows are not those of its split" in bench("verify", site).out


def with_by_query(record, **changes):
    return record.with_by_query(replace(record.scores.by_query, **changes))


def test_every_record_still_passes_after_the_core_gains_metrics(bench, site, monkeypatch):
    add_cutoffs = Evaluation.add_cutoffs

    def with_more(self, scores, cutoffs):
        add_cutoffs(self, scores, cutoffs)
        self.add("novelty", np.linspace(0, 1, len(self.scored)))
        self.by_class["novelty"], self.curves["novelty"], self.facts["novel_count"] = self.by_class["map"], [0.5], 3

    monkeypatch.setattr(Evaluation, "add_cutoffs", with_more)
    ended = bench("verify", site)
    assert ended.status == 0 and "23 records pass" in ended.out


@pytest.mark.parametrize(("label", "bits"), [("lsh", 8), ("pretrained", None)])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"novelty": 0.9}, "it states novelty"),
        ({"map": None}, "it does not state map"),
    ],
)
def test_an_unknown_score_or_a_missing_map_is_caught(bench, site, label, bits, change, message):
    store(site, with_metrics(record_of(site, label, bits), change))
    ended = bench("verify", site)
    assert ended.status == 1 and message in ended.out


def test_scores_by_query_cannot_stand_in_for_the_codes(bench, site):
    record = with_metrics(record_of(site, "lsh", 8), {"precision@1": 1})
    store(site, with_by_query(record, names=["precision@1"], values=np.ones((1, len(record.split.queries)), "f4")))
    assert "FAILED lsh, 8 bits" in bench("verify", site).out


def test_altered_predictions_are_caught(bench, site):
    record = record_of(site, "pretrained", None)
    predictions = record.scores.by_query.predictions
    store(site, with_by_query(record, predictions=predictions | {"vote1": predictions["vote5"]}))
    assert "it states vote1-accuracy" in bench("verify", site).out


def test_units_finer_than_the_groups_that_are_kept_apart_are_caught(bench, site):
    record = record_of(site, "a|b", 8, repeat=0)
    store(site, with_by_query(record, groups=record.scores.by_query.groups + 1000))
    assert bench("verify", site).status == 0  # only which queries share a unit matters
    store(site, with_by_query(record, groups=np.arange(len(record.split.queries))))
    ended = bench("verify", site)
    assert ended.status == 1 and "finer than the groups that its split keeps apart" in ended.out


def test_a_split_that_leaks_cannot_be_called_one_by_patient(bench, site):
    record = record_of(site, "a|b", 8, repeat=0)
    file = site / "datasets" / f"{record.inputs.fingerprint}.npz"
    np.savez(file, **dict(np.load(file)) | {"groups": np.zeros(40, np.int32)})
    assert "groups are on both sides" in bench("verify", site).out


def test_an_easier_split_is_caught_even_if_its_scores_are_true(bench, site):
    record = record_of(site, "lsh", 8)
    split = replace(record.split, queries=record.split.queries[:100])
    easier = replace(record, inputs=replace(record.inputs, split_digest=split.digest), sides=split.sides)
    store(site, replace(easier, codes=(record.codes[0][:100], record.codes[1])), record.id)
    assert "its split is not the built-in dataset's 'random' split" in bench("verify", site).out


@pytest.mark.parametrize("name", ["digits", "kather"])
def test_shipped_answer_keys_are_those_of_the_data(name):
    data = prepared(name, None if name == "digits" else real_data(name))
    shipped = Registry().get("dataset", name)().reference_checksums()
    assert {part: shipped[part] for part in ("labelling", "splits")} == reference_checksums(data)


def test_a_rerun_lifts_honest_rows_and_catches_forged_codes(bench, site, weights):
    folder, record = PublishedFolder(site), record_of(site, "lsh", 16)
    labelling = folder.labelling(record.inputs.fingerprint)
    labels = [labelling.labels[rows] for rows in (record.split.queries, record.split.database)]
    queries, database = (cbirbench.pack(side[:, None] == np.arange(16)) for side in labels)
    index = cbirbench.create_index("hamming")
    index.build(database)
    found = evaluate(index, queries, Relevance(*labels, 10), record.scores.cutoffs, detailed=True)
    by_class = {
        metric: dict(zip(labelling.classes, row.tolist(), strict=True)) for metric, row in found.by_class.items()
    }
    scores = replace(record.scores, metrics=found.metrics, by_class=by_class, curves=found.curves)
    health = replace(record.health, distinct_codes=10, dead_bits=6)
    store(site, replace(record, codes=(queries, database), scores=scores, health=health))
    write_site(folder, verification.read_and_check(folder))
    assert bench("verify", site).status == 0

    assert "Say which with --dataset: digits" in bench("verify", site, "--rerun", "--data-dir", ".").err
    other = bench("verify", site, "--rerun", "--methods", "a|b", "--dataset", "digits")
    assert other.status == 2 and "Unknown row" in other.err
    assert "needs --weights" in bench("verify", site, "--rerun", "--methods", "lsh").out
    ended = bench("verify", site, "--rerun", "--methods", "lsh", "--weights", weights)
    assert ended.status == 1 and "lsh, 16 bits, on digits: repeat 2 states map 1.0000, but training" in ended.out
    rows = {(r["method"], r["bits"]): r["status"] for r in json.loads((board(site) / "table.json").read_text())}
    assert (rows["lsh", 8], rows["lsh", 16], rows["dsh", 8]) == ("trained again", "self-reported", "self-reported")
    assert bench("verify", site).status == 0


@pytest.mark.skipif(os.name == "nt" or not shutil.which("git"), reason="needs git and bash")
def test_a_submission_may_add_records_and_nothing_else(bench, study, monkeypatch):
    def commit(branch):
        for command in (f"checkout -qB {branch}", "add -A", "-c user.name=x -c user.email=x@example.org commit -qm x"):
            subprocess.run(["git", *command.split()], check=True)
        return subprocess.run(
            ["bash", REPOSITORY / ".ci/verify-submission", "base", branch], capture_output=True, text=True
        )

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    subprocess.run(["git", "init", "-q"], check=True)
    bench("publish", study / "b")
    commit("base")
    old = next(Path("leaderboards/records").glob("*.npz"))
    bench("publish", study / "a")
    assert "23 records pass" in commit("honest").stdout
    old.unlink()
    ended = commit("deleting")
    assert ended.returncode == 1 and old.name in ended.stdout


def test_other_data_cannot_pass_for_a_built_in_dataset(bench, site):
    assert bench("publish", "--out", site, "--title", "kather").status == 0
    assert "## kather (another copy): frozen" in (board(site, "kather") / "table.md").read_text("utf-8")


def test_a_rerun_takes_the_rows_of_the_data_given_and_their_threads(bench, small, weights, tmp_path, monkeypatch):
    other, unpublished = (class_folders(tmp_path / name, name, each=6) for name in ("xy", "uv"))
    cbirbench.run(["dsh"], **small)
    cbirbench.run(["dsh"], **small | {"dataset": other})
    cbirbench.run(["lsh"], **small | {"dataset": other, "group_from": r"(\d)\."})
    bench("publish")
    monkeypatch.setattr(rerun, "cores", lambda: 4)
    command = "verify", "leaderboards", "--rerun", "--weights", weights, "--dataset"
    assert "1 have been trained again" in bench(*command, other).out
    assert "2 have been trained again" in bench(*command, other, "--group-from", r"(\d)\.").out
    reruns = PublishedFolder(Path("leaderboards")).reruns().values()
    assert all(facts.hardware.endswith(", 1 thread") for facts in reruns)
    ended = bench(*command, unpublished)
    assert ended.status == 2 and "No published row has the images" in ended.err


@pytest.mark.parametrize(
    "options",
    [{"plugin": ["theirs.py"]}, {"out": "theirs"}, {"weights": "w"}, {"dataset": "../x"}, {"group_from": "("}],
)
def test_a_record_cannot_choose_a_file_for_its_rerun(bench, site, weights, options):
    Path("theirs.py").write_text("open('ran', 'w')")
    for repeat in (0, 1):
        record = record_of(site, "pretrained", None, repeat)
        description = replace(record.description, options=record.description.options | options)
        store(site, replace(record, description=description))
    assert bench("publish", "--out", site).status == 0
    ended = bench("verify", site, "--rerun", "--methods", "pretrained", "--weights", weights)
    assert (
        ended.status == 1
        and "FAILED pretrained" in ended.out
        and not Path("ran").exists()
        and not Path("theirs").exists()
    )
