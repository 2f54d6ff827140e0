"""A frozen backbone's features at 224 px, against ONNX Runtime in float32 on the same threads.

Both sides take `uint8` images to pooled features. Set-up is printed, and is in neither side's time.
"""

import os
from time import perf_counter

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from cbirbench import View
from cbirbench.registry.backbones import find_weights
from cbirbench.scoring.threads import cores
from cbirbench.training.backbone import TrainableTrunk
from cbirbench.training.cpu import reusing_memory
from cbirbench.training.devices import choose
from cbirbench.training.extraction import Extractor

IMAGES = {"vit_small_patch14_dinov2": 32, "resnet50": 64, "mobilenetv2_100": 320}
PEER_BATCH_SIZES = (1, 4, 16)


@pytest.fixture(scope="module", params=IMAGES)
def case(request, tmp_path_factory):
    """Random weights take as long as trained ones."""
    name, folder = request.param, tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    save_file(timm.create_model(name).state_dict(), folder / "w.safetensors")
    pixels = np.random.default_rng(0).integers(256, size=(IMAGES[name], 224, 224, 3), dtype=np.uint8)
    return find_weights(name, folder / "w.safetensors"), pixels, folder


def as_floats(pixels):
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)).astype(np.float32) / np.float32(255)


def cbirbench_features(weights, pixels, folder):
    extractor = Extractor(weights.load(), 224, torch.device("cpu"), choose("cpu", "auto")[1])

    def features():
        with reusing_memory():
            return np.concatenate(list(extractor.batches(pixels, View())))

    return [features]


def onnx_features(weights, pixels, folder):
    """One function for each batch size, so that the peer is timed at its best."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    network = TrainableTrunk(weights.load(), View()).eval()
    for layer in network.modules():
        vars(layer).pop("forward", None)  # the exporter needs torch's own linear layers
    example, any_batch = torch.from_numpy(as_floats(pixels[:2])), {0: torch.export.Dim.DYNAMIC}
    torch.onnx.export(network, (example,), folder / "model.onnx", dynamic_shapes=[any_batch], verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])

    def in_batches(size):
        batches = np.split(pixels, len(pixels) // size)
        return lambda: np.concatenate([session.run(None, {"pixels": as_floats(batch)})[0] for batch in batches])

    return list(map(in_batches, PEER_BATCH_SIZES))


def seconds_of(work):
    start = perf_counter()
    work()
    return perf_counter() - start


@pytest.mark.parametrize("side", ["cbirbench", "onnxruntime"])
def test_features(timed, case, side):
    weights, pixels, _ = case
    start = perf_counter()
    ways = (cbirbench_features if side == "cbirbench" else onnx_features)(*case)
    print(f"\n{weights.backbone}, {side}: {perf_counter() - start:.1f} s to load and set up")
    found = torch.from_numpy(timed(min(ways, key=seconds_of), rounds=5, warm=False)[:2])
    with torch.no_grad():
        expected = TrainableTrunk(weights.load(), View()).eval()(torch.from_numpy(as_floats(pixels[:2])))
    assert torch.cosine_similarity(found, expected).min() > 0.995
