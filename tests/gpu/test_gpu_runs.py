"""What surrounds training, on a GPU: workers, checkpoints, full memory, and an index that moves to a CPU."""

import json
import os
import subprocess
import sys

import pytest
import torch

import cbirbench
from cbirbench.results.store import Store
from cbirbench.training import loading, loop
from support import loss_plugin


@pytest.fixture
def options(small, tiny):
    return small | tiny | {"protocol": "finetune", "epochs": 4, "precision": "float32"}


def losses_in(out):
    return {record.inputs.method: record.losses[0] for record in Store(out).records()}


def test_workers_share_a_card(options, tmp_path):
    cbirbench.run(["csq", "dsh"], **options, jobs=1, out="alone")
    cbirbench.run(["csq", "dsh"], **options, jobs=2, out="together")
    for method, losses in losses_in(tmp_path / "together").items():
        assert losses == pytest.approx(losses_in(tmp_path / "alone")[method], rel=0.02)
    assert [record.timings.shared_device for record in Store(tmp_path / "together").records()] == [True, True]


def test_a_resumed_training_ends_as_an_unbroken_one_does(options, tmp_path, monkeypatch):
    cbirbench.run(["haqdh"], **options, out="unbroken")
    epochs, train_an_epoch = [], loop._epoch

    def interrupted_once(step, update, epoch, report):
        epochs.append(epoch)
        if epochs.count(2) == 1 and epoch == 2:
            raise KeyboardInterrupt
        return train_an_epoch(step, update, epoch, report)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        cbirbench.run(["haqdh"], **options, out="resumed")
    cbirbench.run(["haqdh"], **options, out="resumed")
    assert epochs[-3:] == [2, 2, 3]
    assert losses_in(tmp_path / "resumed")["haqdh"] == pytest.approx(
        losses_in(tmp_path / "unbroken")["haqdh"], rel=0.02
    )


def test_images_that_do_not_fit_on_the_card_train_alike(options, tmp_path, monkeypatch):
    cbirbench.run(["csq"], **options, out="resident")
    monkeypatch.setattr(loading, "_RESIDENT_BYTES", 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    cbirbench.run(["csq"], **options, out="streamed")
    assert losses_in(tmp_path / "streamed")["csq"] == pytest.approx(losses_in(tmp_path / "resident")["csq"], rel=0.02)


def test_a_full_card_fails_its_run_alone(cuda, options, tmp_path):
    plugin = loss_plugin(tmp_path / "p.py", "greedy", "return outputs.z.new_empty(1 << 40).sum()")
    with pytest.raises(cbirbench.RunError, match="greedy, 64 bits failed: out of memory on cuda:0"):
        cbirbench.run(["greedy", "dsh"], plugin=plugin, **options)
    assert list(losses_in(tmp_path / "results")) == ["dsh"]


@pytest.mark.parametrize(("method", "protocol"), [("haqdh", "finetune"), ("itq", "frozen"), ("sre-cbir", "frozen")])
def test_an_index_from_a_gpu_is_searched_without_one(bench, options, method, protocol):
    cbirbench.run([method], [32], **options | {"protocol": protocol, "precision": "auto"})
    assert bench("index", options["dataset"], "--from", method).status == 0
    search = ["search", options["dataset"] / "b" / "7.png", "--format", "json"]
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    elsewhere = subprocess.run(
        [sys.executable, "-m", "cbirbench", *search], env=no_gpu, capture_output=True, check=True
    )
    for (answer,) in (bench(*search).json, json.loads(elsewhere.stdout)):
        assert answer["matches"][0]["image"] == "b/7.png"
