"""Reuse, determinism, interruptions, and commands that share a folder."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import cbirbench
from cbirbench.results.store import Store
from cbirbench.runner import single_run
from support import loss_plugin, picture, save, stored_codes


@pytest.fixture
def executed(monkeypatch):
    """The labels of the runs that were really executed."""
    labels, real = [], single_run.execute

    def execute(spec, *rest):
        labels.append(spec.recipe.label)
        return real(spec, *rest)

    monkeypatch.setattr(single_run, "execute", execute)
    return labels


def test_only_what_changed_is_run(tmp_path, small, executed):
    data = shutil.copytree(small["dataset"], tmp_path / "data")
    options = small | {"dataset": data, "plugin": [loss_plugin(tmp_path / f"{name}.py", name) for name in "ab"]}
    first = cbirbench.run(["a", "b"], **options)
    assert cbirbench.run(["b", "a"], **options).equals(first) and executed == ["a", "b"]
    loss_plugin(tmp_path / "a.py", "a", "return outputs.z.square().sum( )")  # of the same length
    cbirbench.run(["a", "b"], **options)
    assert executed[2:] == ["a"] and Path("results/leaderboard.csv").read_text().count("\na,") == 1
    os.utime(data / "a" / "1.png")
    cbirbench.run(["a", "b"], **options)
    assert executed[3:] == []
    save(data / "a" / "1.png", picture(0, 999))
    cbirbench.run(["a", "b"], **options)
    assert executed[3:] == ["a", "b"]


def test_editing_a_file_that_a_plugin_imports_runs_it_again(tmp_path, small, executed):
    plugin = loss_plugin(tmp_path / "a.py", "a", "return outputs.z.square().mean() * my_constants.WEIGHT")
    plugin.write_text("import my_constants" + plugin.read_text())
    for weight in ("1", "1", "22"):
        (tmp_path / "my_constants.py").write_text(f"WEIGHT = {weight}")
        sys.modules.pop("my_constants", None)
        cbirbench.run(["a"], plugin=plugin, **small)
    assert executed == ["a", "a"]


def test_a_class_from_a_notebook_runs_and_is_never_reused(small, executed):
    cell = {"__name__": "a_notebook", "cbirbench": cbirbench}
    exec("class Idea(cbirbench.Loss):\n  def forward(self, outputs, batch): return outputs.z.square().mean()", cell)
    for _ in range(2):
        assert sorted(cbirbench.run([cell["Idea"], "lsh"], **small, repeats=2)["method"]) == ["idea", "lsh"]
    assert executed == ["idea"] * 2 + ["lsh"] * 2 + ["idea"] * 2


def test_other_cutoffs_are_scored_from_the_stored_codes(small, executed):
    first = cbirbench.run(["classifier"], **small).iloc[0]
    second = cbirbench.run(["classifier"], **small, cutoffs=[3, 10]).iloc[0]
    assert executed == ["classifier"] and "precision@3" in second and "precision@5" not in second
    assert second[["precision@10", "classifier-f1"]].tolist() == pytest.approx(
        first[["precision@10", "classifier-f1"]].tolist()
    )


def test_codes_depend_on_neither_order_nor_workers(tmp_path, small):
    body = "return (outputs.z - torch.rand_like(outputs.z) - batch.labels[:, None]).square().mean()"
    options = small | {"plugin": loss_plugin(tmp_path / "p.py", "mine", body), "protocol": "finetune", "repeats": 2}
    methods = ["haqdh", "mine", "itq"]
    cbirbench.run(methods, [8], **options, out="one")
    cbirbench.run(methods[::-1], [8], **options, out="reversed")
    shared = cbirbench.run(methods, [8], **options, out="two", jobs=2)
    codes = stored_codes("one")
    assert codes == stored_codes("reversed") == stored_codes("two") and len(codes) == 6
    assert codes["haqdh", "", 8, 0] != codes["haqdh", "", 8, 1]

    alone = cbirbench.run(methods, [8], **options, out="two", retime=True)
    assert shared["hardware"].str.contains("shared").all() and not alone["hardware"].str.contains("shared").any()
    assert stored_codes("two") == codes


def test_shards_add_up_to_the_grid(small, executed):
    for shard in ("1/3", "2/3", "3/3"):
        cbirbench.run(["lsh", "dsh"], [8, 16], **small, repeats=2, shard=shard)
    assert len(executed) == len(stored_codes("results")) == 8
    assert (
        cbirbench.run(["lsh", "dsh"], [8, 16], **small, repeats=2)["repeats"].tolist() == [2] * 4 and len(executed) == 8
    )


def test_a_worker_that_dies_fails_only_its_run(tmp_path, small):
    with pytest.raises(cbirbench.RunError, match="fatal, 64 bits failed: its worker died with status 9"):
        cbirbench.run(
            ["fatal", "dsh", "lsh"], plugin=loss_plugin(tmp_path / "p.py", "fatal", "os._exit(9)"), **small, jobs=2
        )
    assert len(stored_codes("results")) == 2


def test_a_worker_is_started_again_after_it_dies(tmp_path, small):
    plugins = [loss_plugin(tmp_path / f"{name}.py", name, "os._exit(9)") for name in "ab"]
    with pytest.raises(cbirbench.RunError, match="b, 64 bits failed: its worker died"):
        cbirbench.run(["a", "b", "dsh"], plugin=plugins, **small, jobs=2)
    assert [record.inputs.method for record in Store(Path("results")).records()] == ["dsh"]


def test_a_script_needs_no_main_guard_and_gets_its_workers_progress_but_not_their_output(small):
    options = {name: str(value) if isinstance(value, Path) else value for name, value in small.items()}
    Path("script.py").write_text(f"""
import cbirbench
from cbirbench.runner import progress, time_estimate
progress.LINE_SECONDS = progress._REDRAW_SECONDS = time_estimate.MIN_TIMED_SECONDS = 0

class Noisy(cbirbench.Loss):
    def forward(self, outputs, batch):
        import time
        time.sleep(0.2)
        print("a step", flush=True)
        return outputs.z.square().mean()

print(cbirbench.run([Noisy], repeats=2, jobs=2, **{options!r})["repeats"].item())
""")
    ended = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=180)
    assert ended.stdout == "2\n", ended.stderr
    assert "a step" in ended.stderr and re.search(r"noisy, 64 bits, repeat 2: 50%, loss [\d.]+; about", ended.stderr)


SLOW = """
import time, cbirbench.training.loop
cbirbench.training.loop.CHECKPOINT_SECONDS = 0
if "HOLD" in os.environ and self.steps == 5:
    pathlib.Path("draft").write_text(str(os.getpid()))
    os.replace("draft", "held")
    time.sleep(120)
with open("steps", "a") as log:
    log.write(".")
return (outputs.z - torch.rand_like(outputs.z) - batch.labels[:, None]).square().mean()
"""


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def started(*arguments, **environment):
    # A shell starts background jobs, as a test run may be, with Ctrl-C ignored, and children inherit that.
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import cbirbench.__main__"
    command = [sys.executable, "-c", program, "run", *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | environment, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_an_interrupted_command_keeps_its_records_and_resumes(tmp_path, bench, flags, monkeypatch, name, jobs):
    monkeypatch.setattr("cbirbench.training.loop.CHECKPOINT_SECONDS", 2.0)  # to be put back afterwards
    options = ["--methods", "lsh,slow", "--plugin", loss_plugin(tmp_path / "p.py", "slow", SLOW), *flags]
    command = started(*options, "--jobs", jobs, HOLD="1")
    wait_until(lambda: Path("held").exists() and Store(Path("results")).records())
    command.send_signal(getattr(signal, name))
    _, errors = command.communicate(timeout=60)  # which also waits for any worker, since it holds the pipes
    assert "Traceback" not in errors and (name != "SIGINT" or command.returncode == 130)
    assert [folder.name for folder in Path("results/records").glob("[!.]*")] == [
        r.inputs.key for r in Store(Path("results")).records()
    ]

    Path("steps").unlink()
    assert "1 of 2 runs were already" in bench("run", *options).err and Path("steps").read_text() == "..."
    bench("run", *options, "--out", "unbroken")
    assert stored_codes("results") == stored_codes("unbroken") and not list(Path("results/checkpoints").iterdir())


def test_a_full_disk_loses_no_record_and_leaves_no_half_of_one(bench, flags, monkeypatch):
    bench("run", "--methods", "lsh", *flags)
    board = Path("results/leaderboard.md").read_bytes()

    def full(path, data, *arguments, **options):
        with path.open("wb") as handle:
            handle.write(b"{")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as disk:
        disk.setattr(Path, "write_text", full)
        ended = bench("run", "--methods", "lsh,dsh", *flags)
    assert ended.status == 1 and "No space left" in ended.err and Path("results/leaderboard.md").read_bytes() == board
    assert len(stored_codes("results")) == 1 and not list(Path("results").rglob("*.partial"))
    assert len(bench("run", "--methods", "lsh,dsh", *flags, "--format", "json").json) == 2


def test_two_commands_share_a_results_folder_and_a_cold_cache(flags, empty_cache):
    commands = [started("--methods", methods, "--repeats", 2, *flags) for methods in ("dsh,lsh,csq", "dsh,dpn,lsh")]
    errors = "".join(command.communicate(timeout=180)[1] for command in commands)
    assert [command.returncode for command in commands] == [0, 0], errors
    assert len(stored_codes("results")) == 8 and errors.count("Decoding") == errors.count("Running test_") == 1
    assert len(Path("results/leaderboard.csv").read_text().splitlines()) == 5


def test_a_damaged_record_is_set_aside_and_run_again(bench, flags):
    before = bench("run", "--methods", "lsh", *flags, "--format", "json").json
    next(Path("results/records").glob("*/record-*.npz")).write_text('{"format"')
    ended = bench("run", "--methods", "lsh", *flags, "--format", "json")
    assert ended.json[0]["map"] == before[0]["map"] and "damaged" in ended.err
    assert len(list(Path("results/records").glob(".*damaged*"))) == 1


def test_a_record_whose_compressed_scores_are_corrupt_is_run_again(bench, flags):
    bench("run", "--methods", "lsh", *flags)
    file = next(Path("results/records").glob("*/record-*.npz"))
    data = bytearray(file.read_bytes())
    data[30 + data[26] + data[28]] = 0xFF  # the first member's first block, now of a type that does not exist
    file.write_bytes(data)
    ended = bench("run", "--methods", "lsh", *flags)
    assert ended.status == 0 and "invalid block type" in ended.err
