"""A step that is replayed as a CUDA graph trains as an ordinary one does."""

import pytest
import torch

import cbirbench
from cbirbench.authoring.sample import Sample
from cbirbench.registry.plugins import Registry
from cbirbench.results.store import Store
from cbirbench.training.graphs import SWITCH
from support import loss_plugin

# These train the shared network. The others have stages of their own, or none.
DEEP = [entry.value.name for entry in Registry().entries("method") if entry.value.loss]
EPOCHS, STEPS_IN_AN_EPOCH, ORDINARY_STEPS = 3, 5, 3


@pytest.fixture
def replays(monkeypatch):
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: seen.append(replay(graph)))
    return seen


@pytest.mark.parametrize("protocol", ["frozen", "finetune"])
@pytest.mark.parametrize("method", DEEP)
def test_graphs_train_as_ordinary_steps_do(tiny, device, tmp_path, monkeypatch, replays, protocol, method):
    def losses(switch):
        monkeypatch.setenv(SWITCH, switch)
        options = {"dataset": Sample, "protocol": protocol, "epochs": EPOCHS, "precision": "float32"}
        cbirbench.run([method], [16], **tiny, **options, out=switch)
        return Store(tmp_path / switch).records()[0].losses[0]

    ordinary, replayed = losses("0"), losses("1")
    print(f"\n{protocol} {method}: {ordinary} and {replayed}")
    assert replayed == pytest.approx(ordinary, rel=0.02, abs=1e-3)
    assert len(replays) == (EPOCHS * STEPS_IN_AN_EPOCH - ORDINARY_STEPS if device == "cuda" else 0)


def test_a_loss_that_does_not_declare_itself_safe_runs_its_python_at_every_step(tiny, tmp_path, monkeypatch, replays):
    monkeypatch.setenv(SWITCH, "1")
    plugin = loss_plugin(tmp_path / "p.py", "counting", "return outputs.z.mean() * 0 + self.steps")
    cbirbench.run(["counting"], plugin=plugin, **tiny, dataset=Sample, protocol="frozen", epochs=2)
    assert Store(tmp_path / "results").records()[0].losses == [[3, 8]] and not replays


def test_a_failed_capture_fails_its_run_alone(cuda, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv(SWITCH, "1")
    plugin = loss_plugin(tmp_path / "p.py", "reading", "return outputs.z.mean() * outputs.z.max().item()")
    plugin.write_text(plugin.read_text().replace("    steps = 0", "    steps = 0\n    graph_safe = True"))
    with pytest.raises(cbirbench.RunError, match="reading, 64 bits failed: the step could not be captured"):
        cbirbench.run(["reading", "haqdh"], plugin=plugin, **tiny, dataset=Sample, protocol="frozen")
    assert [record.inputs.method for record in Store(tmp_path / "results").records()] == ["haqdh"]
    assert torch.rand(2, device="cuda").isfinite().all()
