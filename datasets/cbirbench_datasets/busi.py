"""The `busi` dataset."""

from pathlib import Path

from cbirbench import Listing, hookimpl
from cbirbench_datasets._copies import Copy
from cbirbench_datasets._layout import read_class_folders
from cbirbench_datasets._public import PublicDataset

_CHANGES = "its images are reduced to 256 x 256 and have no masks"


class Busi(PublicDataset):
    """780 breast ultrasound images in 3 classes, with masks. It has no patient ids, and holds near copies."""

    citation = (
        "Al-Dhabyani, Gomaa, Khaled and Fahmy, Dataset of breast ultrasound images, Data in Brief 28:104863, 2020"
    )
    licence = "as stated on its Kaggle page"
    image_size = 224
    augment = "flip"
    official_size = 780
    kaggle = "aryashah2k/breast-ultrasound-images-dataset/versions/1"  # the authors' address is reported to be offline
    markers = ("malignant/malignant (*",)
    contents = "the folders benign, malignant and normal, with files such as `benign (1).png`"
    copies = (Copy("1d0f618e57ab1d5026600255", "TongxinWang0405/BMI702_project", "922c946", _CHANGES),)

    def listing(self, data_dir: Path | None) -> Listing:
        return self.identified(read_class_folders(self.root(data_dir)), data_dir)


@hookimpl
def register() -> list:
    return [Busi]
