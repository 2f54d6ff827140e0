"""--suite, from its file to a published table."""

import json
import shutil
from collections import defaultdict
from pathlib import Path
from runpy import run_path
from statistics import fmean

import numpy as np
import pytest

import cbirbench
from cbirbench.data.split import Split
from cbirbench.registry.plugins import Registry
from cbirbench.registry.suites import find_suite
from cbirbench.results.store import Store
from cbirbench_datasets.suites import Medical
from patients import write_patients
from support import BACKBONE, REPOSITORY, class_folders, real_data

SUITE = """
name = "mine"
version = 2
repeats = 5
sample = 90
fewest-queries = 8

[datasets.stripes]
omit-classes = ["f"]

[datasets.clinic]
path = "clinic/sheet.csv"

[[task]]
kind = "known"
dataset = ["stripes", "clinic"]
split = "held-out"

[[task]]
kind = "known"
dataset = "clinic"
split = "held-out"
test-site = "north"

[[task]]
kind = "new"
dataset = "stripes"
split = "unseen-classes"
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory, weights):
    """The options of a suite that has been run, and its table."""
    root = tmp_path_factory.mktemp("suite")
    class_folders(root / "data/stripes", "abcdef", each=26)
    for file in sorted((root / "data/stripes/e").iterdir())[6:]:
        file.unlink()
    columns = {"patient_id": "{p}", "site": lambda values: "north" if values["p"] < 8 else "south"}
    write_patients(root / "data/clinic", "{i}.png", columns, patients=24)
    (root / "mine.toml").write_text(SUITE)
    options = {"suite": root / "mine.toml", "data_dir": root / "data", "out": root / "results", "protocol": "frozen"}
    options |= {"backbone": BACKBONE, "weights": weights, "image_size": 32, "device": "cpu", "jobs": 1, "threads": 1}
    return options, cbirbench.run("lsh,itq,pretrained", 16, **options).set_index("method")


def flags_of(options):
    return [text for name, value in options.items() for text in (f"--{name.replace('_', '-')}", value)]


def copied(options):
    return options | {"out": shutil.copytree(options["out"], "results")}


def by_hand(records):
    """A task's score and the classes that count, from each query's average precision."""
    queries, pools = defaultdict(set), defaultdict(lambda: defaultdict(list))
    for record in records:
        table, pooled = record.scores.by_query, record.inputs.split == "held-out" and not record.inputs.test_site
        for row, label, value in zip(record.split.queries, table.labels, table.select(["map"])[0], strict=True):
            if not np.isnan(value):
                queries[table.classes[label]].add(row)
                pools[0 if pooled else record.inputs.repeat][table.classes[label]].append(float(value))
    counted = {name for name, rows in queries.items() if len(rows) >= 8}
    return fmean(fmean(fmean(pool[name]) for name in counted & pool.keys()) for pool in pools.values())


def test_the_table_is_what_plain_loops_over_the_records_give(study):
    options, table = study
    of_tasks = defaultdict(list)
    for record in Store(options["out"]).records():
        inputs, description = record.inputs, record.description
        of_tasks[inputs.method, description.dataset, inputs.split, description.test_site].append(record)
    scores = {
        method: [by_hand(of_tasks[method, task["dataset"], task["split"], task["test_site"]]) for task in row.tasks]
        for method, row in table.iterrows()
    }
    for method, (*known, new) in scores.items():
        row = table.loc[method]
        assert [task["score"] for task in row.tasks] == pytest.approx([*known, new]) and len(known) == 3
        assert row.kinds == pytest.approx({"known": fmean(known), "new": new})
        assert row.score_low < row.score == pytest.approx((fmean(known) + new) / 2) and row.score < row.score_high
    behind = [1.5 if a == b else 1 + (a < b) for a, b in zip(scores["lsh"], scores["itq"], strict=True)]
    assert table.mean_rank.to_dict() == {"lsh": fmean(behind), "itq": 3 - fmean(behind), "pretrained": 1}
    assert table.bytes["lsh"] == 2 and table["rank"]["pretrained"] == 1 and sorted(table["rank"]) == [1, 1, 2]
    assert table.tasks["lsh"][0]["classes_left_out"] == {"e": 5}


def test_a_datasets_tasks_share_one_sample_and_each_is_an_ordinary_board(study, bench):
    options, table = study
    assert len({record.inputs.fingerprint for record in Store(options["out"]).records()}) == 2
    own = {name: value for name, value in copied(options).items() if name not in ("suite", "data_dir")}
    task = "--dataset", options["data_dir"] / "stripes", "--sample", 90, "--omit-classes", "f", "--repeats", 5
    ended = bench("run", "--methods", "lsh", "--bits", 16, *flags_of(own), *task, "--split", "unseen-classes")
    assert "5 of 5 runs were already" in ended.err and "A frozen sample of 90 of 110 images" in ended.out
    leaderboard = Path("results/leaderboard.md").read_text("utf-8")
    assert f"(board {table.tasks['lsh'][3]['board']})" in leaderboard and f"{table.score['itq']:.4f}" in leaderboard


def test_the_terminal_ends_with_the_ranking_and_the_file_has_every_note(study, bench):
    printed = bench("run", "--methods", "lsh", "--bits", 16, *flags_of(copied(study[0]))).out
    assert printed.index("Scores by task") < printed.index("The suite mine") and "may put a group" not in printed
    assert "No groups are known in tasks 1, 4," in printed and "A frozen sample" not in printed
    assert "- Tasks 1, 4: A frozen sample of 90" in Path("results/leaderboard.md").read_text("utf-8")


def test_a_dataset_may_lie_beside_the_suites_file_and_a_split_that_leaks_is_named(study, bench):
    write_patients("here/beside", "{i}.png", {"patient": "{p}", "split": lambda v: "train" if v["n"] else "test"})
    top = 'name = "one"\nversion = 1\nrepeats = 1\nfewest-queries = 1\ndatasets.own.path = "beside/sheet.csv"\n'
    Path("here/one.toml").write_text(top + '[[task]]\ndataset = "own"\nsplit = "official"')
    ended = bench("run", "--methods", "lsh", *flags_of(study[0] | {"suite": "here/one.toml", "out": "results"}))
    for text in (ended.out, Path("results/leaderboard.md").read_text("utf-8")):
        assert "The split of task 1 may put a group or a copy on both sides." in text


def test_a_row_that_lacks_a_task_is_apart_and_changes_no_other(study, bench):
    options, table = study
    Path("picky.py").write_text(
        "from cbirbench import Method, hookimpl\nfrom cbirbench_plugins.methods import itq\n"
        "class Picky(itq.register()[0].encoder):\n"
        "    declines = classmethod(lambda cls, task: 'too few classes' if task.classes < 5 else None)\n"
        "@hookimpl\ndef register():\n    return [Method('picky', Picky)]\n"
    )
    command = "run", "--bits", 16, "--plugin", "picky.py", *flags_of(copied(options))
    assert "picky at 16 bits lacks tasks 2, 3, 4." in bench(*command, "--methods", "picky").out
    *others, picky = bench(*command, "--methods", "picky,lsh,itq", "--format", "json").json
    assert [picky[name] for name in ("method", "score", "rank", "mean_rank")] == ["picky", None, None, None]
    assert picky["kinds"] == {"known": None, "new": None} and picky["tasks"][0] == table.tasks["itq"][0]
    assert {row["method"]: row["mean_rank"] for row in others} == table.mean_rank.drop("pretrained").to_dict()
    assert "lacks a task" in bench("compare", "picky", "lsh", "--suite", "mine").err


def test_backbones_share_the_table_and_any_two_rows_are_compared(study, bench):
    options, table = study
    larger = cbirbench.run("pretrained", **copied(options) | {"image_size": 48})
    assert larger.backbone_label[0].endswith(") at 48 px")
    lines = Path("results/suites.csv").read_text("utf-8").splitlines()
    assert len(lines) == 5 and sum("at 48 px" in line for line in lines) == 1 and "kind: known" in lines[0]
    assert "fits 2 rows" in bench("compare", "pretrained", "lsh", "--suite", "mine").err
    found = cbirbench.compare("pretrained,image-size=48", "lsh", suite=options["suite"])
    assert found.low < found.difference == pytest.approx(larger.score[0] - table.score["lsh"])


def test_a_published_suite_is_rebuilt_from_its_records_and_checked(study, bench):
    options, table = study
    assert bench("publish", options["out"]).status == 0
    assert bench("publish", "leaderboards", "--out", "again").status == bench("verify", "again").status == 0
    (page,) = Path("again").glob("suites/mine-2-frozen-*/table.md")
    rows = {row["method"]: row for row in json.loads(page.with_suffix(".json").read_bytes())}
    for column in ("score", "score_low", "score_high"):
        assert {name: row[column] for name, row in rows.items()} == pytest.approx(table[column].to_dict(), abs=1e-5)
    text = page.read_text("utf-8")
    links = [line.rpartition("](")[2][:-1] for line in text.splitlines() if line.startswith("- [Task")]
    assert len(links) == 4 and all((page.parent / link).is_file() for link in links)
    everything = text + Path("again/cbirbench.json").read_text("utf-8")
    assert not any(private in everything for private in ("stripes", "clinic", "north"))
    page.write_text(text.replace(f"{table.score['lsh']:.4f}", "0.9999"), "utf-8")
    assert "but the records give" in bench("verify", "again").out
    settings = Path("leaderboards/cbirbench.json")
    settings.write_text(settings.read_text().replace('"mine"', '"medical"').replace('"version": 2', '"version": 1'))
    assert "does not have the tasks of the installed suite" in bench("verify", "leaderboards").out


def test_an_experiment_file_names_a_suite_beside_other_experiments(study, bench, images):
    options, _ = study
    shutil.copy(options["suite"], "beside.toml")
    Path("study.toml").write_text(
        f"[[experiment]]\nsuite = 'beside.toml'\ndata-dir = '{options['data_dir']}'\n"
        f"[[experiment]]\ndataset = '{images}'"
    )
    shared = {name: value for name, value in copied(options).items() if name not in ("suite", "data_dir")}
    command = "run", "--config", "study.toml", "--methods", "lsh", "--bits", 16, *flags_of(shared), "--format", "json"
    assert [row["status"] for row in bench(*command, "--dry-run").json] == ["done"] * 20 + ["to run"]
    assert [(row.get("suite"), row.get("split")) for row in bench(*command).json] == [("mine", None), (None, "random")]


def test_every_missing_dataset_is_named_before_any_work(bench, empty_cache):
    Path("data/pbc").mkdir(parents=True)
    ended = bench("run", "--suite", "medical", "--methods", "lsh", "--data-dir", "data")
    named = [line.split(":")[0].strip() for line in ended.err.splitlines()[1:]]
    assert named == ["kather", "brain-cheng", "covid-qu-ex", "ham10000", "knee-oa", "pbc", "odir", "busi"]
    assert ended.status == 2 and "zenodo.org" in ended.err and not Path("results").exists()


@pytest.mark.parametrize(
    "option",
    [
        *("--dataset digits", "--split random", "--repeats 1", "--sample 9", "--one-label", "--omit-classes a"),
        *("--test-site x", "--group-from none", "--copies exact", "--score-on validation", "--embeddings x.npy"),
        *("--codes x.npz", "--rank-by map", "--set csq.alpha=1,2"),
    ],
)
def test_an_option_that_would_change_a_task_is_refused(bench, option):
    ended = bench("run", "--suite", "medical", "--methods", "csq", *option.split())
    assert ended.status == 2 and ("sweep" if "--set" in option else option.split()[0]) in ended.err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 2", "", "`version` is missing"),
        ("version = 2", 'version = "two"', "`version` takes whole numbers"),
        ("test-site", "test-sight", "Did you mean 'test-site'"),
        ("[datasets.stripes]", "[datasets.strips]", "No task uses"),
        ('test-site = "north"', "", "listed twice"),
        ('dataset = "stripes"', "dataset = []", "`dataset` takes text"),
        ('"mine"', '"medical"', "differs from the installed suite"),
        ('kind = "new"', 'kind = "Known."', "The kinds 'known' and 'Known.' differ only"),
        ('kind = "new"', "", "Some tasks have a `kind` and some have none"),
        ('"mine"', "mine", "not valid TOML"),
        ("sheet.csv", "sheat.csv", "clinic: There is no folder or file"),
        ('["f"]', '["g"]', "stripes: Unknown class to omit"),
        ('"unseen-classes"', '"unseen"', "stripes, in the suite mine: Unknown split"),
        ("fewest-queries = 8", "fewest-queries = 80", "would leave them all out"),
    ],
)
def test_a_fault_in_a_suites_file_is_named(study, old, new, message):
    Path("broken.toml").write_text(SUITE.replace(old, new))
    with pytest.raises(cbirbench.InputError, match=message):
        cbirbench.run("lsh", **study[0] | {"suite": "broken.toml", "out": "results"})
    assert not Path("results").exists()


def test_the_built_in_suite_is_listed_with_its_tasks(bench):
    (medical,) = bench("list", "--format", "json").json["suites"]
    tasks = [(task["kind"], task["dataset"], task["split"], task["test_site"]) for task in medical["tasks"]]
    assert len(tasks) == 12 and ("known classes", "ham10000", "held-out", "rosendahl") in tasks
    assert [name for kind, name, *_ in tasks if kind == "new classes"] == ["kather", "ham10000", "pbc"]
    assert {task["sample"] for task in medical["tasks"]} == {5000} and medical["repeats"] == 5


def test_a_plugin_names_a_suite_and_one_with_a_broken_file_stops_no_other(bench):
    Path("mine.toml").write_text(SUITE)
    Path("named.py").write_text(
        "from cbirbench import Suite, hookimpl\nclass Mine(Suite): file = 'mine.toml'\nclass Other(Mine): pass\n"
        "@hookimpl\ndef register():\n    return [Mine, Other]\n"
    )
    found = bench("list", "--plugin", "named.py", "--format", "json").json
    assert [suite["name"] for suite in found["suites"]] == ["medical", "mine"] and len(found["broken"]) == 1
    assert [verdict.subject for verdict in cbirbench.check("named.py") if verdict.problem] == ["suite other"]


def test_a_tuned_suite_has_a_table_of_its_own(study):
    Path("one.toml").write_text('name = "one"\nversion = 1\n[[task]]\ndataset = "stripes"\nsplit = "held-out"')
    options = study[0] | {"suite": "one.toml", "out": "results"}
    plain, tuned = (cbirbench.run("lsh", 16, **options, tune=trials) for trials in (None, 1))
    assert tuned.score[0] == plain.score[0] and tuned.board[0] != plain.board[0]


def test_the_example_in_the_docs_reads():
    text = (REPOSITORY / "docs/suites.md").read_text("utf-8")
    Path("example.toml").write_text(text.split("```toml\n")[1].split("```")[0])
    assert len(find_suite("example.toml", Registry(groups=[])).tasks) == 4


def test_a_task_of_an_installed_suite_is_checked_against_its_sample(bench, flags, monkeypatch):
    monkeypatch.setattr(Medical, "file", Path("small.toml").absolute())
    Medical.file.write_text(
        'name = "medical"\nversion = 1\nsample = 200\n[[task]]\ndataset = "digits"\nsplit = "held-out"'
    )
    known = run_path(str(REPOSITORY / "docs/suite_checksums.py"))["checksums"]("medical", Path(), Registry())
    Path("small.json").write_text(json.dumps(known))
    assert bench("run", "--suite", "medical", "--methods", "lsh", *flags[2:], "--jobs", 1).status == 0
    assert bench("publish").status == 0
    (page,) = Path("leaderboards").glob("boards/digits-frozen-*/index.html")
    assert "--sample 200" in page.read_text("utf-8")
    ended = bench("verify", "leaderboards", "--rerun", *flags[4:6])
    assert "5 match a built-in dataset's labels and split. 5 have been trained again" in ended.out
    for change, problem in (({"labelling": "0"}, "labels or groups"), ({"splits": {"held-out": ["0"]}}, "its split")):
        Path("small.json").write_text(json.dumps({"digits": known["digits"] | change}))
        assert f"{problem} " in (ended := bench("verify", "leaderboards")).out and ended.status == 1


def test_kathers_sample_has_the_checksums_that_ship_with_the_suite():
    known = Medical.reference_checksums()["kather"]
    options = {"data_dir": real_data("kather"), "image_size": 32, **known["options"]}
    for name, digests in known["splits"].items():
        parts = cbirbench.splits("kather", split=name, repeats=1, **options).iloc[:, -1]
        split = Split(*(np.flatnonzero(parts == part) for part in ("train", "database", "query")))
        assert split.digest == digests[0] and len(parts) == 4375
