"""What decoding finds out about images, whatever size they are then given, and how that is cached."""

import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from cbirbench.api.images import row_blocks
from cbirbench.data.near_copies import near_copies
from cbirbench.io.segments import FloatRows, Places, write_floats

FACTS, _SIGNATURES = "facts.json", "signatures"


class ImageFacts(NamedTuple):
    pixel_digest: str  # at full size
    file_digest: str
    mask_digest: str
    channels: int
    shorter_side: int
    patient: str  # from a DICOM header
    study: str
    conversions: Sequence[str]


@dataclass(frozen=True)
class Facts:
    """Those of a dataset: lists with one entry an image, and how many images had each conversion."""

    pixels: list[str] = field(default_factory=list)  # digests at full size
    files: list[str] = field(default_factory=list)
    masks: list[str] = field(default_factory=list)
    channels: list[int] = field(default_factory=list)
    sides: list[int] = field(default_factory=list)
    patients: list[str] = field(default_factory=list)
    studies: list[str] = field(default_factory=list)
    conversions: dict[str, int] = field(default_factory=Counter)
    near_copies: list[tuple[int, int, float]] = field(default_factory=list)  # two rows, and their correlation

    @classmethod
    def read(cls, places: Places) -> Self:
        """All but the near copies, which depend on the whole list of images."""
        stored = places.gathered(lambda segment: np.fromiter(json.loads((segment / FACTS).read_bytes()), object))
        pixels, files, masks, channels, sides, patients, studies, conversions = map(list, zip(*stored, strict=True))
        counts = Counter(conversion for of_image in conversions for conversion in of_image)
        return cls(pixels, files, masks, channels, sides, patients, studies, counts)


def write_facts(images: Sequence[tuple[ImageFacts, np.ndarray]], segment: Path) -> None:
    """Each image comes with its signature for finding near copies."""
    (segment / FACTS).write_text(json.dumps([facts for facts, _ in images]))
    write_floats((signature[None] for _, signature in images), segment / _SIGNATURES)


def find_near_copies(facts: Facts, places: Places, scratch: Path | None) -> list[tuple[int, int, float]]:
    """The search reads signatures in any order, so they are first joined in one file, in the folder `scratch`."""
    stored = FloatRows(places, _SIGNATURES, np.arange(len(facts.pixels)))
    with tempfile.TemporaryFile(dir=scratch) as file:
        signatures = np.memmap(file, np.float32, "w+", shape=stored.shape)
        for block in row_blocks(0, len(stored)):
            signatures[block] = stored[block]
        distinct = np.sort(np.unique(facts.pixels, return_index=True)[1])
        pairs = near_copies(np.asarray(signatures), np.array(facts.sides), distinct)
        del signatures  # Windows cannot delete a file that is still mapped
    return pairs
