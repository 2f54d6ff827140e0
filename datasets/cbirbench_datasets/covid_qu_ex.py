"""The `covid-qu-ex` dataset."""

from pathlib import Path

from cbirbench import Listing, hookimpl
from cbirbench_datasets._copies import Copy
from cbirbench_datasets._layout import read_class_folders
from cbirbench_datasets._public import PublicDataset

_MIRROR = "KevenDuan/Fine-grained-recognition-of-medical-images-based-on-dynamic-focus-search"


class CovidQuEx(PublicDataset):
    """The 5,826 chest X-rays of COVID-QU-Ex's infection part, in 3 classes, with infection masks."""

    name = "covid-qu-ex"
    citation = "Tahir et al., COVID-19 infection localization and severity grading from chest X-ray images, 2021"
    licence = "CC BY-SA 4.0"
    image_size = 224
    official_size = 5826
    kaggle = "anasmohammedtahir/covidqu/versions/7"
    markers = ("Train/COVID-19/infection masks",)
    contents = "Train, Val and Test folders whose classes have `images` and `infection masks`"
    copies = (Copy("a71cbc5d7092dc3b86cc3688", _MIRROR, "8fa1b68"),)

    def listing(self, data_dir: Path | None) -> Listing:
        return self.identified(read_class_folders(self.root(data_dir)), data_dir)


@hookimpl
def register() -> list:
    return [CovidQuEx]
