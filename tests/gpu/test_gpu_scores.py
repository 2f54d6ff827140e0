"""A GPU gives the scores and the features that the CPU does."""

import math

import numpy as np
import pytest
import torch

import cbirbench
from cbirbench import View
from cbirbench.authoring.sample import Sample
from cbirbench.registry.backbones import find_weights
from cbirbench.registry.plugins import Registry
from cbirbench.results.store import Store
from cbirbench.training.extraction import Extractor
from support import BACKBONE, picture

METHODS = Registry().names("method")
FINE_TUNED = ["haqdh", "hashnet", "ath", "dtq", "cibhash"]
FROZEN = [name for name in METHODS if name != "cibhash"]
SEEDS = 6  # with fewer, the noise between seeds is itself too uncertain


@pytest.mark.parametrize(
    ("protocol", "method"), [*(("finetune", name) for name in FINE_TUNED), *(("frozen", name) for name in FROZEN)]
)
def test_scores_equal_the_cpus_within_seed_noise(tiny, device, tmp_path, protocol, method):
    options = tiny | {"dataset": "digits", "image_size": 32, "epochs": 3, "protocol": protocol, "repeats": SEEDS}

    def scores(out, **settings):
        cbirbench.run([method], [16], **options | settings, out=out)
        return [record.scores.metrics["map"] for record in Store(tmp_path / out).records()]

    expected = scores("reference", device="cpu", precision="float32")
    for precision in ("float32", "bf16"):
        found = scores(precision, precision=precision, feature_precision=precision)
        allowed = 0.01 + 4 * math.sqrt((np.var(expected, ddof=1) + np.var(found, ddof=1)) / SEEDS)
        print(f"\n{protocol} {method}: {np.mean(expected):.4f} on the CPU, {np.mean(found):.4f} in {precision}")
        assert np.mean(found) == pytest.approx(np.mean(expected), abs=allowed)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finetunes_with_masks(tiny, method):
    row = cbirbench.run([method], [16], **tiny, dataset=Sample, image_size=35, epochs=4, protocol="finetune").iloc[0]
    assert row["map"] > (0.9 if method == "class-order" else row["chance"] - 0.01)


@pytest.mark.parametrize(("precision", "least_cosine"), [("float32", 0.999999), ("bf16", 0.99)])
def test_features_equal_the_cpus_whatever_their_neighbours(device, weights, precision, least_cosine):
    pixels = np.array([picture(number % 5, number) for number in range(2600)])

    def features(images, device, precision):
        extractor = Extractor(find_weights(BACKBONE, weights).load(), 32, torch.device(device), precision)
        return np.concatenate(list(extractor.batches(images, View())))

    expected, found = features(pixels, "cpu", "float32"), features(pixels, device, precision)
    assert torch.cosine_similarity(torch.from_numpy(found), torch.from_numpy(expected)).min() > least_cosine
    assert np.array_equal(features(pixels[2590:2593], device, precision), found[2590:2593])
