"""A setting that is declared once reaches every place that needs it."""

import math
from pathlib import Path

import numpy as np
import pytest

import cbirbench
from cbirbench.api.config import OPTIONS, Config
from cbirbench.training.adam import CpuAdam
from support import REPOSITORY, board


def test_warm_up_raises_the_rate_in_a_straight_line(small, monkeypatch):
    rates, step = [], CpuAdam.step
    monkeypatch.setattr(CpuAdam, "step", lambda self: rates.append(self.optimiser.param_groups[0]["lr"]) or step(self))
    cbirbench.run(["dsh"], **small, warmup=0.5)  # two epochs of three steps
    cosine = [0.001 * (1 + math.cos(math.pi * number / 6)) / 2 for number in range(6)]
    assert rates == pytest.approx(np.multiply(cosine, [0, 1 / 3, 2 / 3, 1, 1, 1]))


def test_a_setting_reaches_the_command_files_keys_boards_pages_reruns_and_indexes(bench, flags, images, weights):
    command = "run", "--methods", "dsh", *flags, "--format", "json"
    Path("study.toml").write_text("warmup = 0.25")
    (plain,), (warmed,) = bench(*command).json, bench(*command, "--warmup", "0.25").json
    assert (plain["warmup"], warmed["warmup"]) == (0, 0.25) and plain["board"] != warmed["board"]
    assert "were already" in bench(*command, "--config", "study.toml").err
    assert "which differs in: warmup" in Path("results/leaderboard.md").read_text("utf-8")
    assert "--warmup takes numbers from 0 to 1, not '2'" in bench(*command, "--warmup", 2).err
    assert bench("index", images, "--from", "dsh,warmup=0.25").status == bench("publish").status == 0
    page = Path(f"leaderboards/boards/{board(Path('leaderboards'), 'own').name[:-8]}{warmed['board']}/index.html")
    assert "warm-up 0.25" in page.read_text("utf-8") and "--warmup 0.25" in page.read_text("utf-8")
    ended = bench("verify", "leaderboards", "--rerun", "--dataset", images, "--weights", weights)
    assert "2 have been trained again" in ended.out


def test_values_from_python_are_the_same_as_typed_ones():
    typed = Config.of(methods="lsh, dsh", bits="64,16", epochs="3", columns="group=who", set="dsh.alpha=1", out="x")
    passed = Config.of(
        methods=("lsh", "dsh"),
        bits=np.array([16, 64, 16]),
        epochs=np.int64(3),
        columns={"group": "who"},
        set={"dsh": {"alpha": "1"}},
        out=Path("x"),
    )
    assert typed == passed and (typed.bits, typed.set) == ([16, 64], {"dsh.alpha": "1"})


@pytest.mark.parametrize(
    ("name", "value"),
    [("epochs", True), ("epochs", 1.5), ("epochs", [1]), ("bits", []), ("warmup", "nan"), ("out", 3), ("retime", "x")],
)
def test_a_value_of_the_wrong_kind_is_refused_by_its_flag(name, value):
    with pytest.raises(cbirbench.InputError, match=f"--{name} takes"):
        Config.of(methods="lsh", **{name: value})


def test_every_option_is_in_the_docs():
    text = (REPOSITORY / "docs/running.md").read_text("utf-8")
    assert [option.flag for option in OPTIONS.values() if option.flag not in text] == []
