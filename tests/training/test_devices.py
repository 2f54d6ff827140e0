"""What is chosen for a GPU, checked without one."""

import torch

import cbirbench
from cbirbench.training import graphs
from cbirbench.training.devices import choose
from cbirbench_plugins.methods.dsh import DSH

TASK, CUDA = cbirbench.Task(8, 2, 10, 4), torch.device("cuda")


def test_auto_picks_neither_mps_nor_bf16_on_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **options: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose("auto", "float32") == ("cpu", "float32") and choose("mps", "auto") == ("mps", "float32")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose("auto", "auto") == ("cuda", "float32") and choose("auto", "bf16") == ("cuda", "bf16")


def tf32():
    return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32


def test_tf32_is_off_while_training_and_encoding_and_is_then_restored(small):
    seen = set()
    cbirbench.run(["lsh"], **small, out="warm")  # counting a new backbone's channels is no part of a result
    hook = torch.nn.modules.module.register_module_forward_hook(lambda *arguments: seen.add(tf32()))
    torch.set_float32_matmul_precision("high")
    try:
        cbirbench.run(["dsh"], **small | {"protocol": "finetune"})
        assert seen == {(False, False)} and tf32() == (True, True)
    finally:
        hook.remove()
        torch.set_float32_matmul_precision("highest")


def test_a_callers_newer_precision_switches_are_restored(small):
    switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    before, wanted = [switch.fp32_precision for switch in switches], ["tf32", "ieee", "tf32"]

    def set_all(values):
        for switch, value in zip(switches, values, strict=True):
            switch.fp32_precision = value

    set_all(wanted)
    try:
        cbirbench.run(["dsh"], **small)
        assert [switch.fp32_precision for switch in switches] == wanted
    finally:
        torch.backends.cudnn.allow_tf32 = True
        set_all(before)


def test_graphs_are_off_unless_asked_for_and_every_plugin_declares_itself_safe(monkeypatch):
    class Counting(DSH):
        """It derives from a safe loss, but says nothing itself."""

    class Layer(torch.nn.Module):
        pass

    def may_replay(*modules):
        return graphs.may_replay(torch.nn.ModuleList(modules), CUDA)

    safe = torch.nn.Linear(1, 1), DSH.configured(alpha=1.0)(TASK)
    monkeypatch.delenv("CBIRBENCH_CUDA_GRAPHS", raising=False)
    assert not may_replay(*safe)
    monkeypatch.setenv("CBIRBENCH_CUDA_GRAPHS", "1")
    assert may_replay(*safe) and not may_replay(*safe, Layer()) and not may_replay(Counting.configured()(TASK))
