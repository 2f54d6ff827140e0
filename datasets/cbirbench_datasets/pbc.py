"""The `pbc` dataset."""

from pathlib import Path

from cbirbench import Download, Listing, hookimpl
from cbirbench_datasets._copies import Copy
from cbirbench_datasets._layout import read_class_folders
from cbirbench_datasets._public import PublicDataset


class Pbc(PublicDataset):
    """17,092 peripheral blood cells in 8 classes. It has no patient ids."""

    citation = (
        "Acevedo et al., A dataset of microscopic peripheral blood cell images for development of automatic "
        "recognition systems, Data in Brief 30:105474, 2020"
    )
    licence = "CC BY 4.0"
    image_size = 224
    augment = "flip-turn"
    official_size = 17_092
    downloads = (
        Download(
            "https://data.mendeley.com/public-files/datasets/snkd93bnjr/files/"
            "2fc38728-2ae7-4a62-a857-032af82334c3/file_downloaded",
            "sha256:6c50b82d1ab499b0b5a6beda0d0f75e6013df4a7233f116da354351ac10ca4f8",
            "PBC_dataset_normal_DIB.zip",
        ),
    )
    page = "https://doi.org/10.17632/snkd93bnjr.1"
    markers = ("erythroblast",)
    contents = "a folder for each of eight classes, from basophil to platelet"
    copies = (Copy("ad6ffea164c2e31c6af401a0", "AuralinACC/Blood-Cell-Classification", "d2e7b75e"),)

    def listing(self, data_dir: Path | None) -> Listing:
        return self.identified(read_class_folders(self.root(data_dir)), data_dir)


@hookimpl
def register() -> list:
    return [Pbc]
