"""Every operator of training and encoding has a kernel for Apple GPUs, by PyTorch's own list of kernels.

The work is traced on the CPU, with the code that MPS would take.
"""

from functools import cache
from importlib.resources import files

import pytest
import timm
import torch
import yaml
from safetensors.torch import save_file
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

import cbirbench
from cbirbench.authoring.sample import Sample
from cbirbench.registry.plugins import Registry
from support import loss_plugin

REGISTRY = Registry()
aten = torch.ops.aten


@cache
def declarations():
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    return {
        entry["func"].split("(")[0]: entry for entry in yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    }


@cache
def has_mps_kernel(name):
    entry = declarations()[name]
    backends = {backend.strip() for key in entry.get("dispatch", {}) for backend in key.split(",")}
    if "MPS" in backends:
        return True
    if "structured_delegate" in entry:
        return has_mps_kernel(entry["structured_delegate"])
    if "ufunc_inner_loop" in entry:  # written for the CPU and CUDA alone
        return False
    return not backends or any(backend.startswith("Composite") for backend in backends)


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators, self.problems = set(), set()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        name = operator.name().removeprefix("aten::")
        self.operators.add(name)
        if operator.namespace == "aten" and name in declarations() and not has_mps_kernel(name):
            self.problems.add(name)
        if operator is aten._adaptive_avg_pool2d.default:
            sides = zip(arguments[0].shape[2:], arguments[1], strict=True)
            if any(max(pair) % min(pair) for pair in sides):
                self.problems.add("adaptive pooling between sizes that do not divide")
        if operator is aten.native_batch_norm_backward.default and not arguments[1].is_contiguous():
            self.problems.add("the gradient of batch norm on channels-last input")
        return operator(*arguments, **options or {})


@pytest.fixture
def traced(small, monkeypatch):
    monkeypatch.setattr("cbirbench.nn.portable._is_mps", lambda device: True)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)

    def run(methods, bits=16, **changes):
        options = small | {"dataset": Sample, "protocol": "finetune", "epochs": 1, "batch_size": 264, "image_size": 35}
        with Trace() as trace:
            cbirbench.run(methods, [bits], **options | changes, precision="float32")
        return trace

    return run


@pytest.mark.parametrize("method", REGISTRY.names("method"))
def test_a_method_needs_nothing_that_mps_lacks(traced, method):
    trace = traced([method], 24)
    assert trace.problems == set()
    if REGISTRY.get("method", method).encoder.stages:
        assert {"_fused_adam_", "convolution_backward"} <= trace.operators


def test_no_component_needs_anything_that_mps_lacks(traced):
    parts = [f"dsh:{kind}={name}" for kind in ("attention", "hash_layer") for name in REGISTRY.names(kind)]
    assert traced(parts, protocol="frozen").problems == set()


def test_drawing_tuples_needs_nothing_that_mps_lacks(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with Trace() as trace:
        cbirbench.nn.draw_tuples(torch.tensor([0, 1, 0, 2]), 3)
    assert "stack" in trace.operators and trace.problems == set()


def test_no_reading_of_a_backbone_needs_anything_that_mps_lacks(traced, images):
    assert traced(["csq"], dataset=images, depths=3, average="flip-turn").problems == set()


def test_no_augmentation_needs_anything_that_mps_lacks(traced, images):
    trace = traced(["csq"], dataset=images, augment=REGISTRY.names("augmentation"))
    assert trace.problems == set() and "torchvision::roi_align" in trace.operators


def test_a_transformer_needs_nothing_that_mps_lacks(traced, images, tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "w.safetensors")
    with sdpa_kernel(SDPBackend.MATH):  # each device picks its own fused attention, and this is what all fall back on
        assert (
            traced(["csq"], dataset=images, backbone="test_vit", weights=tmp_path / "w.safetensors").problems == set()
        )


def test_an_operator_without_a_kernel_is_caught(traced, tmp_path):
    if has_mps_kernel("take"):
        pytest.skip("this version of torch has an MPS kernel for take")
    plugin = loss_plugin(tmp_path / "p.py", "taking", "return outputs.z.take(batch.labels).mean()")
    assert "take" in traced(["taking"], plugin=plugin, protocol="frozen").problems


@pytest.mark.parametrize(("shape", "size"), [((35, 35), (2, 2)), ((1, 2), (4, 4)), ((7, 3), (4, 4)), ((8, 6), (2, 3))])
def test_pooling_on_mps_agrees_with_torch(monkeypatch, shape, size):
    monkeypatch.setattr("cbirbench.nn.portable._is_mps", lambda device: True)
    maps = torch.rand(2, 3, *shape)
    assert torch.allclose(cbirbench.nn.average_pool(maps, size), torch.nn.functional.adaptive_avg_pool2d(maps, size))
