"""Finding images that were saved again or resized.

Two images are near copies if the fine structure of their thumbnails is nearly the same. Brightness and slow
gradients are taken out first, since those are all that blank tiles have in common.
"""

import numpy as np

from cbirbench.api.images import Rows
from cbirbench.scoring.exact import HammingIndex
from cbirbench.scoring.packing import sign_codes

_ALIKE = 0.99  # the correlation that an image with any contrast must reach
_FAINTLY_ALIKE = 0.8  # and the least that a nearly blank one must, since compression changes more of it
_NOISE = 6.0  # how far compression moves a signature, in its own units
_FREQUENCIES = 28
_LOWEST = 4
_CANDIDATES = 8
_BLOCK = 256


def signatures(pixels: Rows, rows: np.ndarray) -> np.ndarray:
    """Cosine-transform terms, each weighted by its frequency so that no few of them dominate."""
    side = pixels.shape[1]
    frequency = np.arange(min(_FREQUENCIES, side))
    basis = np.cos(np.pi * frequency[:, None] * (np.arange(side) + 0.5) / side).astype(np.float32) / side
    weight = np.hypot(frequency[:, None], frequency).astype(np.float32)
    kept = weight >= _LOWEST
    luma = np.array([0.299, 0.587, 0.114] if pixels.shape[3] == 3 else [1], np.float32)
    found = np.empty((len(rows), kept.sum()), np.float32)
    for start in range(0, len(rows), _BLOCK):
        images = pixels[rows[start : start + _BLOCK]]
        grey = (images.astype(np.float32) - images[:, :1, :1]) @ luma  # a flat image becomes exactly 0
        found[start : start + _BLOCK] = (basis @ grey @ basis.T)[:, kept] * weight[kept]
    return found


def near_copies(pixels: Rows, rows: np.ndarray) -> list[tuple[int, int, float]]:
    """Pairs among `rows` with their correlation, the closest first. Each image proposes up to 8 candidates."""
    vectors = signatures(pixels, rows)
    strengths = np.maximum(np.linalg.norm(vectors, axis=1), 1e-6)
    vectors /= strengths[:, None]
    index = HammingIndex()
    index.build(sign_codes(vectors))
    pairs = {}
    for start in range(0, len(rows), _BLOCK * 4):
        block = slice(start, start + _BLOCK * 4)
        _, candidates = index.search(index.database[block], _CANDIDATES + 1)
        correlations = np.einsum("id,ikd->ik", vectors[block], vectors[candidates])
        needed = _ALIKE - _NOISE**2 / (strengths[block, None] * strengths[candidates])
        for place, rank in zip(*np.nonzero(correlations >= np.maximum(needed, _FAINTLY_ALIKE)), strict=True):
            first, second = sorted((int(rows[start + place]), int(rows[candidates[place, rank]])))
            if first != second:
                pairs[first, second] = float(correlations[place, rank])
    return sorted(((*pair, value) for pair, value in pairs.items()), key=lambda entry: (-entry[2], entry))
