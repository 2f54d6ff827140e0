"""The built-in augmentations, against NumPy, SciPy, scikit-image and torchvision."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torchvision.transforms.v2 import functional as vision

from cbirbench.authoring.contract import check_one
from cbirbench.registry.augmentations import Augmentations
from cbirbench.registry.plugins import Registry
from cbirbench.training import graphs

REGISTRY = Registry()
NAMES = REGISTRY.names("augmentation")


def augmenter(value):
    return Augmentations.named_in(REGISTRY, value).augmenter(value)


def applied(name, images, draws):
    return REGISTRY.get("augmentation", name)()(images, torch.tensor(draws, dtype=torch.float32))


def noise(count, channels=3, side=16):
    return torch.rand(count, channels, side, side, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", NAMES)
def test_each_keeps_the_contract(name):
    verdicts = check_one(REGISTRY, REGISTRY.get("augmentation", name))
    assert len(verdicts) > 5 and [verdict for verdict in verdicts if verdict.problem or verdict.not_checked] == []


@pytest.mark.parametrize(("name", "moves"), [("none", 0), ("flip", 1), ("flip-turn", 3)])
def test_flips_use_the_random_numbers_that_stored_runs_did(name, moves):
    images = np.random.default_rng(1).integers(256, size=(64, 5, 5, 3), dtype=np.uint8)
    expected = []
    for image, chosen in zip(images, np.random.default_rng(0).random((64, 3)) < 0.5, strict=True):
        for is_chosen, move in zip(chosen[:moves], (np.fliplr, np.flipud, lambda x: x.swapaxes(0, 1)), strict=False):
            image = move(image) if is_chosen else image
        expected.append(image)
    chain = augmenter(name)
    draws = torch.from_numpy(chain.draw(np.random.default_rng(0), (64,)))
    found, masks = chain(torch.from_numpy(images), torch.from_numpy(images[..., :1]), draws)
    assert torch.equal(found.permute(0, 2, 3, 1), torch.tensor(np.array(expected)) / 255)
    assert torch.equal(masks, found[:, :1]) and found.is_contiguous(memory_format=torch.channels_last)


def test_a_crop_is_the_enlarged_box():
    images = noise(2, side=32)
    crop = REGISTRY.get("augmentation", "crop").configured(area=0.25)()
    found = crop(images, torch.tensor([[0, 0.5, 0.25, 0.75], [1, 0.9, 0.3, 0.3]]))
    expected = vision.resized_crop(images[0], 12, 4, 16, 16, [32, 32])
    assert torch.allclose(found[0, :, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], atol=1e-5)  # its rim reads past the box
    assert torch.allclose(found[1], images[1], atol=1e-5)


@pytest.mark.parametrize("mask_side", [32, 16])
def test_masks_move_with_their_images_and_keep_their_values(mask_side):
    def corner(side):
        masks = torch.zeros(16, side, side, 1, dtype=torch.uint8)
        masks[:, : side // 2, : side // 4] = 255
        return masks

    moving, whole = augmenter("flip-turn,crop"), augmenter("flip-turn,crop,colour,blur")
    draws = [torch.from_numpy(chain.draw(np.random.default_rng(0), (16,))) for chain in (moving, whole)]
    images, _ = moving(corner(32), None, draws[0])
    _, masks = whole(corner(32), corner(mask_side), draws[1])
    error = (torch.nn.functional.adaptive_avg_pool2d(images, mask_side) - masks).abs().mean()
    assert error < (1e-6 if mask_side == 32 else 0.01) and len(masks.unique(dim=0)) > 8


@pytest.mark.parametrize("channels", [1, 3])
def test_colour_agrees_with_torchvision(channels):
    images = noise(3, channels)
    found = applied("colour", images, [[0, 0.25, 0.75, 1, 0], [1, 0.75, 0, 0.25, 0.79], [0, 0, 0, 0, 0.81]])
    adjustments = vision.adjust_brightness, vision.adjust_contrast, vision.adjust_saturation, vision.adjust_hue
    for image, changed, factors in zip(images, found, [(0.6, 0.8, 1.2, 0.1), (1.4, 1.2, 0.6, -0.05)], strict=False):
        for adjust, factor in zip(adjustments, factors, strict=True):
            image = adjust(image, factor)
        assert torch.allclose(changed, image, atol=1e-3)
    assert torch.equal(found[2], images[2])


def test_grey_agrees_with_torchvision():
    images = noise(2)
    found = applied("grey", images, [[0.19], [0.21]])
    assert torch.allclose(found[0], vision.rgb_to_grayscale(images[0], 3), atol=1e-3)
    assert torch.equal(found[1], images[1])


def test_blur_agrees_with_scipy():
    images = noise(3)
    found = applied("blur", images, [[1, 0], [0.5, 0.4], [1, 0.6]])
    for image, changed, sigma in zip(images, found, (2, 1.05), strict=False):
        expected = gaussian_filter(image.numpy(), sigma, mode="mirror", radius=6, axes=(1, 2))
        assert changed.numpy() == pytest.approx(expected, abs=1e-5)
    assert torch.equal(found[2], images[2])


def test_stain_jitter_agrees_with_scikit_image_and_leaves_blank_and_grey_images():
    """The expected colour was made with scikit-image's rgb2hed and hed2rgb."""
    colours = torch.tensor([[0.788588, 0.624930, 0.844678], [0.9, 0.9, 0.9], [0.1, 0.1, 0.1]])
    draws = [[0.698270, 0.878831, 0.593057, 0.435155, 0.080176, 0.099103]] * 3
    found = applied("stain", colours[:, :, None, None], draws).flatten(1)
    assert found[0].tolist() == pytest.approx([0.888127, 0.828098, 0.990152], abs=1e-5)
    assert torch.equal(found[1:], colours[1:]) and torch.equal(applied("stain", noise(3, 1), draws), noise(3, 1))


def test_only_flips_are_replayed_as_cuda_graphs(monkeypatch):
    monkeypatch.setenv(graphs.SWITCH, "1")
    replayed = [name for name in NAMES if graphs.may_replay(augmenter(f"flip,{name}"), torch.device("cuda"))]
    assert replayed == ["flip", "flip-turn", "none"]
