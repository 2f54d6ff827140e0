"""SRE-CBIR's enhancement: CLAHE inside the mask, and the original image outside it."""

import numpy as np

from cbirbench import Rows


def fuse(image: np.ndarray, mask: np.ndarray, clip_limit: float, tiles: int) -> np.ndarray:
    """mask * CLAHE(image) + (1 - mask) * image. In colour, only the lightness is equalised."""
    import cv2

    if not mask.any():
        return image
    clahe = cv2.createCLAHE(clip_limit, (tiles, tiles))
    if image.shape[2] == 1:
        equalised = clahe.apply(image)
    else:
        lightness, *colour = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2LAB))
        equalised = cv2.cvtColor(cv2.merge([clahe.apply(lightness), *colour]), cv2.COLOR_LAB2RGB)
    weight = cv2.resize(mask.astype(np.float32), image.shape[:2], interpolation=cv2.INTER_LINEAR)[..., None]
    return np.rint(weight * equalised.reshape(image.shape) + (1 - weight) * image).astype(np.uint8)


class Fused(Rows):
    """Images that are enhanced as they are read, so that they need not all fit in memory."""

    def __init__(self, pixels: Rows, masks: np.ndarray, clip_limit: float, tiles: int) -> None:
        self.pixels, self.masks, self.clip_limit, self.tiles = pixels, masks, clip_limit, tiles
        self.shape, self.dtype = pixels.shape, pixels.dtype

    def read(self, rows: np.ndarray) -> np.ndarray:
        images = self.pixels[rows]
        for image, row in zip(images, rows, strict=True):
            image[:] = fuse(image, self.masks[row], self.clip_limit, self.tiles)
        return images
