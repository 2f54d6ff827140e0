"""The contract of an augmentation."""

from functools import partial

import torch
from torch import Tensor

from cbirbench.api.augmentation import Augmentation
from cbirbench.authoring import fake_gpu
from cbirbench.authoring.verdicts import Checks, require
from cbirbench.training.augmenting import Augmenter
from cbirbench.training.seeding import own_randomness, seed_everything

_IMAGES, _SIDE = 48, 16


def _noise(channels: int, count: int = _IMAGES) -> Tensor:
    """Images as they are stored."""
    shape = (count, _SIDE, _SIDE, channels)
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def _augmented(kind: type[Augmentation], images: Tensor, masks: Tensor | None = None, seed: int = 0) -> Tensor:
    """With any masks as the last channel."""
    with own_randomness():
        rng = seed_everything(seed)
        augmenter = Augmenter(kind.name, [kind()])
        changed = augmenter(images, masks, torch.from_numpy(augmenter.draw(rng, (len(images),))))
    return torch.cat([part for part in changed if part is not None], 1)


def _gives_images(kind: type[Augmentation], channels: int) -> None:
    images = _noise(channels)
    images[::4], images[1::4] = 0, 255
    changed = _augmented(kind, images)
    require(changed.isfinite().all(), "it gives NaN or infinity. Look for log(0), or a division on a blank image")
    require(changed.min() > -1e-5 and changed.max() < 1 + 1e-5, "it gives values outside 0 to 1. Add .clamp(0, 1)")


def _is_seeded(kind: type[Augmentation]) -> None:
    require(
        torch.equal(_augmented(kind, _noise(3)), _augmented(kind, _noise(3))),
        "it gave two results from one seed. Use `draws`, or torch's global generator, which is seeded",
    )


def _draws_for_each_image(kind: type[Augmentation]) -> None:
    copies = _noise(3, 1).repeat(_IMAGES, 1, 1, 1)
    batches = torch.stack([_augmented(kind, copies, seed=seed) for seed in range(8)])
    is_random = not torch.allclose(batches, batches[:1, :1], atol=1e-5)
    require(
        not (is_random and torch.allclose(batches, batches[:, :1], atol=1e-5)),
        "it changes all the images of a batch alike, as torchvision's transforms do. Use each image's row of `draws`",
    )


def _keeps_masks_in_place(kind: type[Augmentation]) -> None:
    """Each image is dark, but for a bright corner that is its mask."""
    masks = torch.zeros_like(_noise(1))
    masks[:, : _SIDE // 2, : _SIDE // 2] = 255
    changed = _augmented(kind, (masks // 2 + 64).repeat(1, 1, 1, 3), masks)
    if kind.geometric:
        grey = _augmented(kind, masks, masks)
        problem = "it treats channels differently, so a mask would not move as its image does"
        require(torch.allclose(grey[:, 0], grey[:, 1], atol=1e-4), problem)
        return
    brightness = changed[:, :3].mean(1, keepdim=True)
    quarters = torch.nn.functional.adaptive_avg_pool2d(brightness, 2).flatten(1)
    has_moved = quarters[:, 1:].amax(1) > quarters[:, 0] + 0.3  # the corner began 0.5 brighter than the rest
    require(has_moved.float().mean() < 0.25, "it seems to move pixels. Set `geometric = True`, so that masks move too")


def _runs_on_a_fake_gpu(kind: type[Augmentation]) -> None:
    with own_randomness():
        augmenter = Augmenter(kind.name, [kind()])
    images, masks, draws = _noise(3), _noise(1), torch.empty(_IMAGES, kind.draws)
    with fake_gpu.on_fake_gpu(augmenter):
        augmenter(*map(fake_gpu.fake, (images, masks, draws)))


def augmentation_checks(kind: type[Augmentation]) -> Checks:
    yield "gives colour images of the same shape, from 0 to 1", partial(_gives_images, kind, 3)
    yield "does the same for grey images", partial(_gives_images, kind, 1)
    yield "gives the same images from the same seed", partial(_is_seeded, kind)
    yield "draws for each image", partial(_draws_for_each_image, kind)
    yield "keeps masks on what they mark", partial(_keeps_masks_in_place, kind)
    yield fake_gpu.CHECK, partial(_runs_on_a_fake_gpu, kind)
