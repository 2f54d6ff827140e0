"""The docs' code runs, their links lead somewhere, and their tables follow the registry."""

import re
import shlex
from pathlib import Path

import pytest

from cbirbench.registry.plugins import Registry
from cbirbench.runner.experiment_files import experiments_from
from cbirbench.runner.variants import recipes_for
from support import REPOSITORY

DOCS, BOARDS = REPOSITORY / "docs", REPOSITORY / "leaderboards"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("guide", ["loss", "encoder", "index", "dataset", "backbone", "augmentation"])
def test_a_guides_code_and_commands_work(bench, flags, guide):
    sources, scripts = (blocks(f"plugins/{guide}.md", language) for language in ("python", "sh"))
    for source, script in zip(sources, scripts, strict=True):
        Path(source.split()[1]).write_text(source)
        check, run = (shlex.split(line)[1:] for line in script.splitlines())
        assert (ended := bench(*check)).status == 0, ended.out
        others = [*flags[:2], *flags[6:]] if guide == "backbone" else flags[2 * ("--dataset" in run) :]
        budget = ["--protocol", "finetune", "--epochs", 4] if guide == "augmentation" else ["--epochs", 20]
        rows = bench(*run, *others, *budget, "--format", "json").json
        assert all(row["precision@1"] > row["chance"] + 0.1 for row in rows)
    if guide == "index":
        exact, approximate = sorted(rows, key=lambda row: row["variant"])
        assert approximate["map"] is None and approximate["index-recall@10"] == 1 and "top-k" in approximate["notes"]
        assert approximate["map@10"] == pytest.approx(exact["map@10"])


def test_the_example_of_scoring_works():
    names = {}
    exec(blocks("metrics.md", "python")[0], names)
    assert names["scores"]["map"] == pytest.approx(0.1, abs=0.02) and names["ids"].shape == (100, 10)


def test_the_example_of_an_experiment_file_reads():
    Path("study.toml").write_text(blocks("running.md", "toml")[0])
    found = [(e.dataset, e.split, e.set, e.repeats) for e in experiments_from({"config": "study.toml"})]
    assert found == [("digits", None, {"csq.alpha": 0.01}, 3), ("kather", "by-slide", {"csq.alpha": 0.01}, 3)]


def built_in(kind):
    return [entry.value for entry in Registry().entries(kind) if entry.origin.startswith("cbirbench ")]


def test_the_methods_table_is_in_step_with_the_registry():
    table = (DOCS / "methods.md").read_text("utf-8").split("\n## ")[0]
    rows = [line for line in table.splitlines() if line.startswith("| `")]
    expected = [
        f"| `{m.name}` | {m.citation or '-'} | {m.summary} | {m.checked or '-'} | {'; '.join(m.departures) or '-'} |"
        for m in built_in("method")
    ]
    assert sorted(rows) == sorted(expected)


def test_the_datasets_table_is_in_step_with_the_registry():
    text = (DOCS / "datasets.md").read_text("utf-8")
    for dataset in (dataset for dataset in built_in("dataset") if not dataset.variant_of):
        assert re.search(rf"\| `{dataset.name}` \|.*\| {dataset.image_size} px, `?{dataset.augment}(?!-)", text)


def test_links_lead_somewhere():
    links = [
        (page.parent / target if target else page, anchor)
        for page in (*REPOSITORY.glob("*.md"), BOARDS / "README.md", *DOCS.rglob("*.md"))
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    ]
    assert len(links) > 30
    for file, anchor in links:
        assert file.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in file.read_text("utf-8").lower()


@pytest.mark.parametrize("file", sorted(BOARDS.glob("*.toml")), ids=lambda file: file.stem)
def test_an_experiment_file_names_only_what_exists(file):
    registry = Registry()
    for experiment in experiments_from({"config": file}):
        assert recipes_for(experiment, registry) and registry.dataset(experiment.dataset)


def test_the_projects_boards_hold_only_experiment_files_records_and_markdown():
    assert {file.suffix for file in BOARDS.rglob("*") if file.is_file()} == {".toml", ".npz", ".md", ".json"}
    assert {file.suffix for file in BOARDS.glob("records/*")} == {".npz"}
    assert {file.suffix for file in BOARDS.glob("boards/*/*")} == {".md"}
