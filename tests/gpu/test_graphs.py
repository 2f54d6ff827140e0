"""A step that is replayed as a CUDA graph trains as an ordinary one does."""

import subprocess
import sys

import pytest
import timm
import torch
from safetensors.torch import save_file

import cbirbench
from cbirbench.authoring.sample import Sample
from cbirbench.registry.plugins import Registry
from cbirbench.results.store import Store
from cbirbench.training.graphs import SWITCH
from support import loss_plugin

# These train the shared network with a loss that may be replayed.
DEEP = [entry.value.name for entry in Registry().entries("method") if entry.value.loss and entry.value.loss.graph_safe]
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
        replays.clear()
        cbirbench.run([method], [16], **tiny, **options, out=switch)
        return Store(tmp_path / switch).records()[0].losses[0]

    ordinary, replayed = losses("0"), losses("1")
    print(f"\n{protocol} {method}: {ordinary} and {replayed}")
    assert replayed == pytest.approx(ordinary, rel=0.02, abs=1e-3)
    assert len(replays) == (EPOCHS * STEPS_IN_AN_EPOCH - ORDINARY_STEPS if device == "cuda" else 0)


@pytest.mark.parametrize(
    "backbone",
    ["resnet18", "convnext_atto", "vit_small_patch14_dinov2", "swin_tiny_patch4_window7_224", "eva02_tiny_patch14_224"],
)
def test_each_kind_of_backbone_trains_alike_with_and_without_graphs(device, tmp_path, monkeypatch, replays, backbone):
    save_file(timm.create_model(backbone).state_dict(), tmp_path / "w.safetensors")
    options = {"dataset": Sample, "backbone": backbone, "weights": "w.safetensors", "image_size": 224, "epochs": 2}
    for switch in "01":
        monkeypatch.setenv(SWITCH, switch)
        cbirbench.run(["csq"], [16], **options, device=device, precision="float32", out=switch)
    ordinary, replayed = (Store(tmp_path / switch).records()[0].losses[0] for switch in "01")
    print(f"\n{backbone}: {ordinary} and {replayed}, with {len(replays)} replays")
    assert replayed == pytest.approx(ordinary, rel=0.05)


def declared_safe(plugin):
    plugin.write_text(plugin.read_text().replace("    steps = 0", "    steps = 0\n    graph_safe = True"))
    return plugin


@pytest.mark.parametrize("reads_a_value", [False, True])
def test_a_loss_that_cannot_be_replayed_runs_its_python_at_every_step(tiny, tmp_path, replays, reads_a_value):
    """One does not declare itself safe. The other does, and is seen to wait for the GPU."""
    zero = "outputs.z.max().item() * 0" if reads_a_value else "0"
    plugin = loss_plugin(tmp_path / "p.py", "counting", f"return outputs.z.mean() * ({zero}) + self.steps")
    if reads_a_value:
        declared_safe(plugin)
    cbirbench.run(["counting"], plugin=plugin, **tiny, dataset=Sample, protocol="finetune", epochs=2)
    assert Store(tmp_path / "results").records()[0].losses == [[3, 8]] and not replays


def test_a_failed_capture_fails_its_run_alone(cuda, flags, tmp_path):
    body = "torch.cuda.is_current_stream_capturing() and outputs.z.max().item()\nreturn outputs.z.mean()"
    plugin = declared_safe(loss_plugin(tmp_path / "p.py", "reading", body))
    command = ["run", "--methods", "reading,haqdh", "--plugin", plugin, *flags, "--device", "cuda"]
    ended = subprocess.run([sys.executable, "-m", "cbirbench", *command], capture_output=True, text=True)
    assert "reading, 64 bits failed: the step could not be captured" in ended.stderr
    assert [record.inputs.method for record in Store(tmp_path / "results").records()] == ["haqdh"], ended.stderr
