"""The `kather` dataset."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cbirbench import Download, Item, Listing, hookimpl
from cbirbench_datasets._layout import read_class_folders
from cbirbench_datasets._public import PublicDataset
from cbirbench_datasets._reference import shipped_queries
from cbirbench_datasets._walking import not_this_dataset

_SLIDE = re.compile(r"CRC-Prim-HE-(\d\d)")
_HELD_OUT_SLIDES = ("03", "09", "10")


class Kather(PublicDataset):
    """5,000 colorectal cancer tiles of 150 x 150 in 8 tissue classes, from 10 slides."""

    citation = (
        "Kather et al., Multi-class texture analysis in colorectal cancer histology, Scientific Reports 6:27988, 2016"
    )
    licence = "CC BY 4.0"
    reference = ("771210b846f5f9811574c498",)
    image_size = 150
    augment = "flip-turn"
    official_size = 5000
    split_by_group = False  # the papers split tile by tile
    group_unit = "slide"
    downloads = (
        Download(
            "https://zenodo.org/records/53169/files/Kather_texture_2016_image_tiles_5000.zip",
            "sha256:936d0b95ae0f04f1f7b18a2b7e8c55776c3e887d102f645bcee752d1a6626a32",
            "tiles.zip",
        ),
    )
    markers = ("01_TUMOR",)
    contents = "5,000 tiles, named after their slides, in the folders 01_TUMOR to 08_EMPTY"

    def listing(self, data_dir: Path | None) -> Listing:
        root = self.root(data_dir)
        listing = read_class_folders(root)
        items = [replace(item, group=slide[1]) for item in listing.items if (slide := _SLIDE.search(item.id))]
        if not len(items) == len(listing.items) == self.official_size:
            raise not_this_dataset(self.name, root, f"{self.contents}; this has {len(listing.items):,} images")
        return replace(listing, items=items)

    def splits(self, items: Sequence[Item]) -> dict[str, list[np.ndarray]]:
        by_slide = np.array([item.group in _HELD_OUT_SLIDES for item in items])
        return {"random": shipped_queries(self.name, items), "by-slide": [by_slide]}


@hookimpl
def register() -> list:
    return [Kather]
