"""Several backbones in one table, and the difference between any two rows."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file
from scipy.stats import ttest_rel

import cbirbench
from cbirbench.reports.boards import boards_of
from cbirbench.reports.comparisons import ablation_tables, board_table
from cbirbench.reports.text import as_text
from cbirbench.results.selection import meant_by
from cbirbench.results.store import Store
from support import BACKBONE


@pytest.fixture(scope="module")
def study(tmp_path_factory, images, weights):
    """Three backbones of one name: a checkpoint, the same at two depths, and another checkpoint."""
    root = tmp_path_factory.mktemp("backbones")
    tensors = load_file(weights)
    save_file({n: t[::-1].copy() if t.ndim == 4 else t for n, t in tensors.items()}, root / "other.safetensors")
    options = {"dataset": images, "backbone": BACKBONE, "protocol": "frozen", "image_size": 32, "threads": 1}
    for how in ({"weights": weights}, {"weights": weights, "depths": 2}, {"weights": root / "other.safetensors"}):
        cbirbench.run(["pretrained", "lsh"], [4, 16], **options, **how, out=root / "results")
    return root / "results"


@pytest.fixture
def results(study):
    return shutil.copytree(study, Path("results"))


@pytest.fixture
def records(study):
    return Store(study).records()


def words(record):
    protocol = record.inputs.protocol
    names = [record.label, record.inputs.bits, f"weights={protocol.weights[:8]}", f"depths={protocol.depths}"]
    return ",".join(map(str, filter(None, names)))


def by_query(record):
    return record.scores.by_query.select(["map"])[0]


def with_protocol(record, **changes):
    return replace(record, inputs=replace(record.inputs, protocol=replace(record.inputs.protocol, **changes)))


def test_backbones_share_one_table_that_ranks_within_each_size(study, records):
    rows = list(csv.DictReader((study / "leaderboard.csv").read_text("utf-8").splitlines()))
    assert len(rows) == 9 and len({row["board"] for row in rows}) == 1
    assert len({row["backbone_label"] for row in rows}) == 3 and all("own weights" in r["backbone_label"] for r in rows)
    assert [(row["bits"], row["bytes"]) for row in rows[:6]] == [("4", "1")] * 3 + [("16", "2")] * 3
    assert len({row["bytes"] for row in rows[6:]}) == 2  # two depths are wider, and are still ranked with the others
    for division in (rows[:3], rows[3:6], rows[6:]):
        scores = [float(row["map"]) for row in division]
        assert [int(row["rank"]) for row in division] == [1 + sum(other > one for other in scores) for one in scores]
        assert scores == sorted(scores, reverse=True) and division[0]["level_with_best"] == "True"
    lines = as_text(*boards_of(records)).splitlines()
    assert lines[2].split()[:4] == ["#", "method", "backbone", "bits"] and "depths" not in lines[0]
    assert [lines[n].strip("- ") for n in (3, 7, 11)] == [
        "1 byte an image",
        "2 bytes an image",
        "real values, of any size",
    ]


def test_one_backbone_at_one_size_gets_no_further_column_or_heading(records):
    table = board_table(*boards_of([next(record for record in records if record.inputs.bits)]))
    assert not {"backbone", "of real"} & set(table.header) and not table.divisions


def test_a_code_is_set_against_the_stored_features_of_its_own_backbone(records):
    (board,) = boards_of(records)
    real = {r.inputs.protocol: r.scores.metrics["map"] for r in records if r.label == "pretrained"}
    assert len(set(real.values())) == 3
    for row in board.rows:
        expected = row.metrics["map"] / real[row.first.inputs.protocol] if row.bits else None
        assert board.share_of_real(row) == expected


def test_a_real_valued_row_that_was_trained_or_shortened_is_no_reference(records):
    from cbirbench.results.record import TrainedStage

    trained = [replace(r, stages=[TrainedStage(30, 64, 0.001, "none")]) for r in records]
    shortened = [r if r.inputs.bits else replace(r, health=replace(r.health, bytes_per_image=8)) for r in records]
    for changed in (trained, shortened):
        assert "of real" not in board_table(*boards_of(changed)).header


def test_backbones_of_one_name_are_told_apart_by_size_or_hash(records):
    record = replace(records[0], description=replace(records[0].description, local=[]))
    record = with_protocol(record, backbone="net", depths=1, weights="a" * 24)
    (board,) = boards_of([record, with_protocol(record, weights="b" * 24), with_protocol(record, image_size=64)])
    assert list(board.backbones) == ["net at 32 px [aaaaaaaa]", "net at 32 px [bbbbbbbb]", "net at 64 px"]


def test_the_input_size_changes_neither_the_task_nor_the_board(small):
    first, second = (cbirbench.run(["lsh"], **small | {"image_size": size}) for size in (32, 48))
    assert first["board"][0] == second["board"][0] and " at 48 px |" in Path("results/leaderboard.md").read_text(
        "utf-8"
    )


def test_a_backbones_own_rate_and_remarks_stay_with_it(records):
    record = with_protocol(records[0], name="finetune", backbone="a", depths=1)
    other = with_protocol(record, backbone="b", backbone_rate=2e-5)
    text = as_text(*boards_of([record, replace(other, health=replace(other.health, collapsed=True))]))
    own = f"(own weights {record.inputs.protocol.weights[:8]})"
    assert f"Backbones: a {own} at 32 px; b {own} at 32 px, backbone rate 2e-05. Budget: augmentation none" in text
    assert f"{record.label} on b {own}: collapsed" in text and f"on a {own}: collapsed" not in text


def test_an_ablation_stays_on_one_backbone(records):
    (board,) = boards_of(records)
    tables = ablation_tables(board, [["pretrained", "lsh"]])
    for table, (name, rows) in zip(tables, board.backbones.items(), strict=True):
        shown = {cell.value for cells in table.rows for cell in cells[2::3] if cell}
        assert f"pretrained on {name}. " in table.caption and shown == {row.metrics["map"] for row in rows}


def test_every_form_of_the_site_names_each_backbone_and_division(results, records, bench):
    assert bench("publish").status == bench("verify", "leaderboards").status == 0
    (folder,), (board,) = Path("leaderboards/boards").iterdir(), boards_of(records)
    for name in ("table.md", "table.tex", "index.html", "classes.md", "classes.csv", "../../overview.md"):
        text = (folder / name).read_text("utf-8").replace("\\", "")
        assert all(backbone in text for backbone in board.backbones)
        assert ("2 bytes an image" in text) == name.startswith(("table", "index"))
    data = json.loads((folder / "index.html").read_text("utf-8").split('application/json">')[1].split("</script>")[0])
    assert len(data["order"]) == 6 and {line["label"] for line in data["plots"][0]["series"]} == set(data["order"])
    rows = words(records[0]), words(records[1])
    published = cbirbench.compare(*rows, "leaderboards")
    assert published.low == pytest.approx(cbirbench.compare(*rows).low, abs=1e-6)


def test_any_two_rows_get_the_paired_t_interval_and_its_verdict(study, records):
    verdicts = set()
    for first in records:
        for second in (record for record in records[::4] if record is not first):
            found, test = (
                cbirbench.compare(words(first), words(second), study),
                ttest_rel(*map(by_query, (first, second))),
            )
            assert (found.low, found.high) == pytest.approx(tuple(test.confidence_interval()), abs=1e-4)
            assert found.difference == first.scores.metrics["map"] - second.scores.metrics["map"]
            verdict = (
                ("measurably better" if test.statistic > 0 else "measurably worse")
                if test.pvalue < 0.05
                else "no measurable"
            )
            assert verdict in found.verdict
            verdicts.add(verdict)
    assert len(verdicts) == 3


def test_rows_of_other_budgets_are_compared_on_the_repeats_that_both_have(small, bench):
    cbirbench.run(["lsh"], [8], **small, repeats=3)
    table = cbirbench.run(["lsh", "itq"], [8], **small | {"epochs": 1}, repeats=2).set_index("method")
    found = bench("compare", "itq", "lsh,epochs=2", "--metric", "precision@5", "--format", "json").json
    assert found["repeats"] == 2 and "They differ in: epochs." in " ".join(found["notes"])
    assert found["difference"] == pytest.approx(table["precision@5"]["itq"] - table["precision@5"]["lsh"])
    assert found["verdict"] in bench("compare", f"itq,{BACKBONE}", "lsh,epochs=2", "--metric", "precision@5").out


def test_a_row_is_chosen_without_its_owner_or_as_embeddings(records):
    one, two = (with_protocol(records[0], backbone=name) for name in ("owner/model", "model"))
    assert meant_by("model", [records[1], one]) == [one] and meant_by("model", [one, two]) == [two]
    saved = replace(two, description=replace(two.description, local=["embeddings"]))
    assert meant_by("model,embeddings", [one, two, saved]) == [saved]


def test_too_few_groups_give_no_verdict(small):
    cbirbench.run(["lsh"], [4, 8], **small, group_from=r"(\d)\d|(\.)")
    found = cbirbench.compare("lsh,4", "lsh,8")
    assert (found.low, found.high) == (None, None) and "no verdict" in str(found)


def test_rows_that_cannot_be_paired_are_refused_with_the_cause(results, records, small, bench):
    cbirbench.run(["itq"], [4], **small, score_on="validation")
    one, other = words(records[0]), words(records[1])
    for arguments, cause in [
        (["lsh,4", one], "'lsh,4' fits 3 rows"),
        (["nothing", one], "'nothing' fits no row"),
        ([one, one], "the same row"),
        (["itq", one], "They differ in: scored on"),
        ([one, other, "--metric", "mapp"], "Did you mean 'map'?"),
        ([one, other, "--results", "elsewhere"], "no runs in elsewhere"),
    ]:
        ended = bench("compare", *arguments)
        assert ended.status == 2 and cause in ended.err
    listed = [line.split()[0] for line in bench("compare", "lsh,4", one).err.splitlines()[1:]]
    assert len({cbirbench.compare(line, "lsh,16,depths=2").first for line in listed}) == 3


def test_an_index_is_not_made_from_one_of_two_checkpoints_by_chance(results, images, bench):
    ended = bench("index", images, "--from", "lsh,16,depths=1")
    assert ended.status == 2 and "fits 2 runs" in ended.err
    assert bench("index", images, "--from", ended.err.splitlines()[1].split()[0]).status == 0


FAILS_ON_ONE = """
from cbirbench import Method, RunError, hookimpl
from cbirbench_plugins.methods.pretrained import Pretrained

class Choosy(Pretrained):
    def fit(self, train, context):
        if context.protocol.depths == 2:
            raise RunError("not this one")

@hookimpl
def register():
    return [Method("choosy", Choosy, index="cosine")]
"""


def test_one_command_gives_one_table_and_a_failure_costs_only_its_own_row(bench, flags):
    Path("choosy.py").write_text(FAILS_ON_ONE)
    Path("study.toml").write_text("[[experiment]]\ndepths = 1\n[[experiment]]\ndepths = 2")
    ended = bench("run", "--config", "study.toml", "--plugin", "choosy.py", "--methods", "choosy,lsh", *flags)
    assert ended.status == 1 and ended.out.count("frozen, random split") == 1
    assert (ended.out.count(" choosy  "), ended.out.count(" lsh  ")) == (1, 2)
    assert ", 2 depths) failed: not this one" in ended.err
