"""The `brain-tumor-4` dataset."""

from pathlib import Path

from cbirbench import Listing, hookimpl
from cbirbench_datasets._layout import read_class_folders
from cbirbench_datasets._public import PublicDataset


class BrainTumor4(PublicDataset):
    """3,264 brain MRI slices in 4 classes. 251 of its 394 test images are also training images."""

    name = "brain-tumor-4"
    citation = "Bhuvaji, Kadam, Bhumkar, Dedge and Kanchan, Brain Tumor Classification (MRI), Kaggle, 2020"
    licence = "as stated on its Kaggle page"
    reference = ("73d6aa474d53e506c27443aa", "018fc103ccf2559d6006e8a3")
    image_size = 224
    augment = "flip"
    official_size = 3264
    kaggle = "sartajbhuvaji/brain-tumor-classification-mri/versions/3"
    markers = ("Testing/glioma_tumor",)
    contents = "the folders Training and Testing, with glioma_tumor and three more classes in each"

    def listing(self, data_dir: Path | None) -> Listing:
        return read_class_folders(self.root(data_dir))


@hookimpl
def register() -> list:
    return [BrainTumor4]
