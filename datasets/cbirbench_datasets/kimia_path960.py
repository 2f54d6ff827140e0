"""The `kimia-path960` dataset."""

import re
from collections import Counter
from pathlib import Path

from cbirbench import Item, Listing, hookimpl, image_id
from cbirbench_datasets._public import PublicDataset
from cbirbench_datasets._walking import image_files, not_this_dataset


class KimiaPath960(PublicDataset):
    """960 tissue patches of 308 x 168: 48 from each of 20 scans, which are the classes."""

    name = "kimia-path960"
    citation = (
        "Kumar et al., A Comparative Study of CNN, BoVW and LBP for Classification of Histopathological Images, 2017"
    )
    licence = "KIMIA Lab's terms, which forbid passing it on"
    image_size = 224
    augment = "flip-turn"
    official_size = 960
    kaggle = "ambarish/kimia-path-960"
    markers = ("A1.*",)
    contents = "the images A1.tif to T48.tif in one folder"

    def listing(self, data_dir: Path | None) -> Listing:
        root = self.root(data_dir)
        files = {image_id(path): file for path, file in image_files(root, Counter()).items()}
        items = [Item(id, file, (id[0],)) for id, file in files.items() if re.fullmatch(r"[A-T]\d+", id)]
        if len({item.labels for item in items}) != 20:
            raise not_this_dataset(self.name, root, self.contents)
        return Listing(items)


@hookimpl
def register() -> list:
    return [KimiaPath960]
