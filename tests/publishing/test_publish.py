import csv
import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cbirbench
from cbirbench.data.answer_key import answer_key
from cbirbench.publishing.archive import Archive
from cbirbench.publishing.publish import write_site
from cbirbench.registry.plugins import Registry
from support import REPOSITORY, catalogue_of, loss_plugin, real_data

NAMES = ["<script>", "=1+1", "a|b", "50%_&"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def board(site, dataset="digits"):
    """The folder of the board that was scored on test data."""
    return next(t.parent for t in site.glob(f"boards/{dataset}*/table.md") if "validation" not in t.read_text("utf-8"))


def entry_of(site, label, bits):
    return next(
        entry
        for entry in Archive(site).entries()
        if (entry.record.label, entry.record.inputs.bits, entry.record.inputs.repeat) == (label, bits, 1)
    )


def test_an_honest_folder_passes_with_no_cache(bench, site, empty_cache):
    ended = bench("verify", site)
    assert ended.status == 0 and "23 records pass" in ended.out and "21 were scored again" in ended.out
    assert "19 match a built-in dataset's" in ended.out
    rows = {row["method"]: row for row in json.loads((board(site) / "table.json").read_text())}
    assert (rows["lsh"]["status"], rows["pretrained"]["status"]) == (
        "self-reported",
        "self-reported; checked from scores by query",
    )


def test_published_tables_agree_with_the_results_folder(study):
    def scores(file):
        with file.open(encoding="utf-8") as handle:
            rows = [row for row in csv.DictReader(handle) if row["scored_on"] == "test"]
        return {
            (r["method"], r["variant"], r["bits"], name): float(r[name]) for r in rows for name in ("map", "map_low")
        }

    assert scores(board(study / "site") / "table.csv") == pytest.approx(
        scores(study / "a" / "leaderboard.csv"), abs=2e-6
    )


@pytest.mark.parametrize(("label", "bits"), [("lsh", 8), ("pretrained", None)])
@pytest.mark.parametrize("metric", ["map", "precision@10", "vote3-f1"])
def test_an_edited_score_is_caught(bench, site, label, bits, metric):
    file = site / "records" / f"{entry_of(site, label, bits).id}.json"
    record = json.loads(file.read_text())
    record["scores"]["metrics"][metric] += 0.001
    file.write_text(json.dumps(record))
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
    entry = entry_of(site, "dsh", 16)
    Archive(site).add(replace(entry, codes=(entry.codes[0][::-1], entry.codes[1])))
    ended = bench("verify", site)
    assert ended.status == 1 and "FAILED dsh, 16 bits, repeat 2, frozen on digits" in ended.out
    Archive(site).add(replace(entry, codes=None))
    assert "must come with its codes" in bench("verify", site).out
    (site / "records" / f"{entry.id}.npz").write_bytes(b"")
    assert f"records/{entry.id}: it cannot be read" in bench("verify", site).out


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


def test_an_edited_or_missing_split_is_caught(bench, site):
    file = site / "splits" / f"{entry_of(site, 'lsh', 8).split.digest}.npz"
    with np.load(file) as stored:
        arrays = dict(stored)
    np.savez(file, **arrays | {"train": arrays["train"][:-1]})
    assert "its rows are not those of its split" in bench("verify", site).out
    file.unlink()
    ended = bench("verify", site)
    assert ended.status == 1 and file.name in ended.out


def test_an_easier_split_is_caught_even_if_its_scores_are_true(bench, site):
    archive, entry = Archive(site), entry_of(site, "lsh", 8)
    split = replace(entry.split, queries=entry.split.queries[:100])
    record = replace(entry.record, inputs=replace(entry.record.inputs, split_digest=split.digest))
    archive.add(replace(entry, record=record, split=split, codes=(entry.codes[0][:100], entry.codes[1])))
    assert "its split is not the built-in dataset's 'random' split" in bench("verify", site).out


@pytest.mark.parametrize("name", ["digits", "kather"])
def test_shipped_answer_keys_are_those_of_the_data(name):
    catalogue = catalogue_of(name, None if name == "digits" else real_data(name))
    assert Registry().get("dataset", name)().answer_key() == answer_key(catalogue)


def test_a_rerun_lifts_honest_rows_and_catches_forged_codes(bench, site, weights):
    archive, entry = Archive(site), entry_of(site, "lsh", 16)
    labelling = archive.labelling(entry.record.inputs.fingerprint)
    codes = [
        cbirbench.pack(labelling.labels[rows, None] == np.arange(16))
        for rows in (entry.split.queries, entry.split.database)
    ]
    forged = replace(entry, codes=tuple(codes))
    found = forged.evaluated(labelling)
    by_class = {
        metric: dict(zip(labelling.classes, row.tolist(), strict=True)) for metric, row in found.by_class.items()
    }
    scores = replace(entry.record.scores, metrics=found.metrics, by_class=by_class, curves=found.curves)
    health = replace(entry.record.health, distinct_codes=10, dead_bits=6)
    archive.add(replace(forged, record=replace(entry.record, scores=scores, health=health)))
    write_site(archive)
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


def test_the_same_input_gives_the_same_bytes_however_it_arrives(bench, study, tmp_path):
    assert bench("publish", study / "b", "--out", "first").status == 0
    assert bench("publish", study / "a", "--out", "second", "--reported", study / "papers.csv").status == 0
    assert bench("publish", "first", study / "a", "--out", "second").status == 0
    assert contents(tmp_path / "second") == contents(study / "site")


def test_a_conflict_is_named_and_the_first_stands(bench, small, tmp_path):
    plugin = loss_plugin(tmp_path / "p.py", "mine", "return (outputs.z - float(os.environ['MACHINE'])).square().mean()")
    for machine in ("0", "5"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MACHINE", machine)
            cbirbench.run(["mine", "lsh"], [8 + 8 * (machine == "5"), 8], plugin=plugin, **small, out=machine)
    assert bench("publish", "0").status == 0
    before = contents(tmp_path / "leaderboards" / "records")
    ended = bench("publish", "5")
    assert ended.status == 1 and ended.err.count("Conflict") == 1 and "Conflict: mine, 8 bits, repeat 1" in ended.err
    after = contents(tmp_path / "leaderboards" / "records")
    assert before.items() <= after.items() and len(after) == 8 and bench("verify", "leaderboards").status == 0

    cbirbench.run(["mine"], [8], plugin=loss_plugin(tmp_path / "p.py", "mine"), **small, out="another author")
    assert "differ in source" in bench("publish", "another author").err
    assert (board(tmp_path / "leaderboards", "own") / "table.md").read_text("utf-8").count(r"| mine \[cpu") == 2


def test_an_interruption_loses_nothing(bench, study, tmp_path, monkeypatch):
    assert bench("publish", study / "b").status == 0
    before, write = contents(tmp_path / "leaderboards" / "records"), Path.write_bytes
    for allowed in (5, 40):
        left = iter(range(allowed))

        def failing(path, data, left=left):
            if next(left, None) is None:
                write(path, data[:10])
                raise KeyboardInterrupt
            return write(path, data)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", failing)
            assert bench("publish", study / "a", "--reported", study / "papers.csv").status == 130
        assert before.items() <= contents(tmp_path / "leaderboards" / "records").items()
    assert bench("publish", study / "a").status == 0 and contents(tmp_path / "leaderboards") == contents(study / "site")


def test_a_folder_that_holds_something_else_is_left_alone(bench, study, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "index.html").write_text("precious")
    for out in (tmp_path / "thesis", study / "b"):
        before = contents(out)
        assert bench("publish", study / "a", "--out", out).status == 2 and contents(out) == before
    assert bench("publish", "thesis").status == bench("verify", "thesis").status == 2


def test_nothing_private_is_published(study, weights):
    private = ["secret", "0.png", str(weights.parent), socket.gethostname(), f"/{getpass.getuser()}"]
    for name, data in contents(study / "site").items():
        assert name.suffix in {".json", ".npz", ".html", ".md", ".csv", ".tex", ".pdf", ".css", ".js"}
        if name.suffix == ".npz":
            with zipfile.ZipFile(study / "site" / name) as archive:
                data = b"".join(map(archive.read, archive.namelist())).replace(b"\0", b"")
        assert not [word for word in private if len(word) > 4 and word.encode() in data + str(name).encode()]


def test_a_title_and_a_chosen_ablation(bench, site):
    assert bench("publish", "--out", site, "--title", "Our scans", "--ablation", "dsh,lsh,dsh:alpha=0.5").status == 0
    assert not list(site.glob("boards/own*")) and "Our scans" in (site / "index.html").read_text("utf-8")
    text = (board(site) / "ablations.md").read_text("utf-8")
    assert "| dsh:alpha=0.5 | alpha: 0.01 to 0.5 |" in text and "| lsh | method: lsh |" in text
    assert bench("verify", site).status == 0 and bench("publish", "--out", site, "--ablation", "dsh,nope").status == 2


def test_reported_figures_stand_apart(study):
    ranked, reported = (board(study / "site") / "table.md").read_text("utf-8").split("## Reported in papers")
    assert "| Famous | 16 | 0.9990 | A paper |" in reported and "Famous" not in ranked


def test_names_stay_text(study):
    folder = board(study / "site", "own")
    with (folder / "classes.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["method"] for row in rows} == {row["class"] for row in rows} == {"<script>", "'=1+1", "a|b", "50%_&"}
    escaped = {
        "index.html": ["&lt;script&gt;", "=1+1", "a|b", "50%_&amp;"],
        "table.md": ["&lt;script&gt;", "=1+1", r"a\|b", r"50%\_&amp;"],
        "table.tex": [r"\textless{}script\textgreater{}", "=1+1", r"a\textbar{}b", r"50\%\_\&"],
    }
    for name, forms in escaped.items():
        text = (folder / name).read_text("utf-8")
        assert all(form in text for form in forms) and "<script>" not in text
        by_class = (folder / name.replace("table", "classes")).read_text("utf-8")
        assert all(by_class.count(form) >= 2 for form in forms) and "<script>" not in by_class


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(study):
    from cbirbench.reports.sheets import Sheet

    awkward = Sheet("x", ["a"], [["[1] \\input{x} ^~#$ é 癌 ≈"], ["*--"]]).latex()
    tables = "\n\\clearpage\n".join([awkward, *(path.read_text("utf-8") for path in (study / "site").rglob("*.tex"))])
    figures = "".join(
        rf"\includegraphics{{{path.as_posix()}}}\par " for path in board(study / "site", "own").glob("*.pdf")
    )
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.tex").write_text(f"{preamble}\n{tables}{figures}\n\\end{{document}}", "utf-8")
    ended = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], capture_output=True)
    assert ended.returncode == 0 and tables.count(r"\textbf") > 10 and figures, ended.stdout[-2000:]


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
    old = next(Path("leaderboards/records").glob("*.json"))
    bench("publish", study / "a")
    assert "23 records pass" in commit("honest").stdout
    old.unlink()
    ended = commit("deleting")
    assert ended.returncode == 1 and old.name in ended.stdout


def test_other_data_cannot_pass_for_a_built_in_dataset(bench, site):
    assert bench("publish", "--out", site, "--title", "kather").status == 0
    assert "## kather (another copy): frozen" in (board(site, "kather") / "table.md").read_text("utf-8")
