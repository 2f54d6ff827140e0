"""The `busi` dataset."""

from dataclasses import replace
from pathlib import Path
from posixpath import basename

from cbirbench import Listing, hookimpl
from cbirbench_datasets._copies import Copy
from cbirbench_datasets._layout import read_class_folders
from cbirbench_datasets._public import PublicDataset
from cbirbench_datasets._reference import shipped

_CHANGES = "its images are reduced to 256 x 256 and have no masks"
_GROUPS = (
    "The groups of busi are the repeated scans that Pawlowska et al. (2023) list. "
    "It has no patient ids, so other scans of one patient may be on both sides of the split."
)


class Busi(PublicDataset):
    """780 breast ultrasound images in 3 classes, with masks. Repeats of one scan are a group."""

    citation = (
        "Al-Dhabyani, Gomaa, Khaled and Fahmy, Dataset of breast ultrasound images, Data in Brief 28:104863, 2020"
    )
    licence = "as stated on its Kaggle page"
    image_size = 224
    augment = "flip"
    official_size = 780
    group_unit = "scan"
    kaggle = "aryashah2k/breast-ultrasound-images-dataset/versions/1"  # the authors' address is reported to be offline
    markers = ("malignant/malignant (*",)
    contents = "the folders benign, malignant and normal, with files such as `benign (1).png`"
    copies = (Copy("4aefe2977e46e1bb47c51b47", "TongxinWang0405/BMI702_project", "922c946", _CHANGES),)

    def listing(self, data_dir: Path | None) -> Listing:
        # Most repeats differ by a caliper, a caption or a slight move, and so are not found as near copies.
        scans = {name: names for names in shipped(self.name)["duplicates"] for name in names.split(", ")}
        listing = read_class_folders(self.root(data_dir))
        items = [replace(item, group=scans.get(basename(item.id), item.id)) for item in listing.items]
        return self.identified(replace(listing, items=items, notes=[_GROUPS]), data_dir)


@hookimpl
def register() -> list:
    return [Busi]
