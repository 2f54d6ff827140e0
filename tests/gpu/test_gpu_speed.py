"""Training and features on a GPU, against plain PyTorch loops. The ratios are printed. Run these alone."""

import math
from statistics import median
from time import perf_counter

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.utils.data import DataLoader

from cbirbench import View
from cbirbench.api.config import Config
from cbirbench.registry.backbones import find_weights
from cbirbench.runner.single_run import using
from cbirbench.runner.spec import Resources
from cbirbench.scoring.threads import cores
from cbirbench.training.extraction import Extractor
from cbirbench.training.graphs import SWITCH
from plain_loop import ours, plain, prepared
from support import class_folders


@pytest.fixture(scope="module")
def full_size(tmp_path_factory, device):
    """The default backbone with random weights, and generated images of Kather's size. A rehearsal has fewer."""
    folder = tmp_path_factory.mktemp("speed")
    save_file(timm.create_model(Config.backbone).state_dict(), folder / "weights.safetensors")
    images = class_folders(folder / "images", "abcdefgh", 4 if device == "cpu" else 625, suffix=".tif", size=150)
    return {"dataset": images, "weights": folder / "weights.safetensors", "methods": "haqdh", "device": device}


def seconds(work, *arguments):
    """Every loop ends by reading a value, which waits for the GPU."""
    start = perf_counter()
    assert math.isfinite(work(*arguments))
    return perf_counter() - start


def typical_seconds(work, *arguments):
    """The first call warms up."""
    return median([seconds(work, *arguments) for _ in range(4)][1:])


@pytest.mark.parametrize(("protocol", "epochs", "workers"), [("finetune", 6, min(8, cores())), ("frozen", 10, 0)])
def test_training(full_size, device, monkeypatch, protocol, epochs, workers):
    """Each side's time includes building the network, and ours includes copying the images and capturing a graph."""
    options = full_size | {"protocol": protocol, "augment": "flip-turn" if workers else None}
    _, theirs = (seconds(plain, *prepared(**options, epochs=count), workers) for count in (1, epochs))
    print(f"\n{protocol} on {device}: a plain loop with {workers} loader processes takes {theirs:.2f} s")
    for precision, graphs in [("bf16", "1"), ("float32", "1"), ("bf16", "0")]:
        monkeypatch.setenv(SWITCH, graphs)
        with using(Resources("cuda:0" if device == "cuda" else device, cores(), shared=False)):
            _, mine = (seconds(ours, *prepared(**options, epochs=n, precision=precision)[:3]) for n in (1, epochs))
        print(f"  {precision:<8} {SWITCH}={graphs}  {mine:.2f} s  {theirs / mine:.2f}x")


@pytest.mark.parametrize("name", ["mobilenetv2_100", "resnet50", "vit_small_patch14_dinov2"])
def test_features(device, tmp_path, name):
    save_file(timm.create_model(name).state_dict(), tmp_path / "w.safetensors")
    weights = find_weights(name, tmp_path / "w.safetensors")
    pixels = np.random.default_rng(0).integers(256, size=(4 if device == "cpu" else 2048, 224, 224, 3), dtype=np.uint8)
    model = weights.load().model.to(device).eval()

    @torch.inference_mode()
    def plain_features(batch_size):
        batches = DataLoader(torch.from_numpy(pixels), batch_size, pin_memory=device == "cuda")
        found = [model(batch.to(device, non_blocking=True).permute(0, 3, 1, 2) / 255) for batch in batches]
        return torch.cat(found).cpu().mean().item()

    def our_features(extractor):
        return np.concatenate(list(extractor.batches(pixels, View()))).mean()

    theirs = min(typical_seconds(plain_features, batch_size) for batch_size in (64, 256))
    print(f"\n{name} on {device}: a plain loop takes {len(pixels) / theirs:,.0f} images a second")
    for precision in ("float32", "bf16"):
        mine = typical_seconds(our_features, Extractor(weights.load(), 224, torch.device(device), precision))
        print(f"  {precision:<8} {len(pixels) / mine:,.0f}  {theirs / mine:.2f}x")
