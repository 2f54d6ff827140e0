"""The `ham10000` dataset."""

from collections import Counter
from pathlib import Path

from cbirbench import Download, InputError, Item, Listing, hookimpl, read_table
from cbirbench_datasets._copies import Copy
from cbirbench_datasets._public import PublicDataset
from cbirbench_datasets._walking import image_files

_SHEETS = ("HAM10000_metadata", "HAM10000_metadata.csv", "HAM10000_metadata.tab")  # Dataverse gives any of these
_FILES = {
    "4338392?format=original": ("8f85fb1aa29d80a2797247e434deb79d", "HAM10000_metadata.csv"),
    "3172585": ("4639bfa73ab251610530a97c898e6e46", "HAM10000_images_part_1.zip"),
    "3172584": ("da43d6cc50f6613013be07e8986b384b", "HAM10000_images_part_2.zip"),
}


class Ham10000(PublicDataset):
    """10,015 dermoscopic images of 7,470 skin lesions, in 7 classes, from 4 sources."""

    citation = (
        "Tschandl, Rosendahl and Kittler, The HAM10000 dataset, a large collection of multi-source dermatoscopic "
        "images of common pigmented skin lesions, Scientific Data 5:180161, 2018"
    )
    licence = "CC BY-NC 4.0"
    image_size = 224
    augment = "flip-turn"
    official_size = 10_015
    group_unit = "lesion"
    downloads = tuple(
        Download(f"https://dataverse.harvard.edu/api/access/datafile/{file}", f"md5:{md5}", name)
        for file, (md5, name) in _FILES.items()
    )
    page = "https://doi.org/10.7910/DVN/DBW86T"
    markers = _SHEETS
    contents = "the sheet HAM10000_metadata, and the images of both parts beside it or in folders there"
    copies = (
        Copy(
            "ef31ba2310218ed042c0fcb7",
            "PerceptiLabs/UseCase-SkinCancer",
            "599d460",
            "its images are reduced to 224 x 224",
        ),
    )

    def listing(self, data_dir: Path | None) -> Listing:
        root = self.root(data_dir)
        sheet = next(root / name for name in _SHEETS if (root / name).exists())
        files = {file.stem: file for file in image_files(root, Counter()).values()}
        items = []
        for line, row in read_table(sheet, ["image_id", "lesion_id", "dx"], ["dataset"]).items():
            id = row["image_id"].removesuffix(".jpg")
            if id not in files:
                raise InputError(f"{sheet}, line {line}: there is no image {id} in {root}. Unpack both parts there.")
            if not (row["dx"] and row["lesion_id"]):
                raise InputError(f"{sheet}, line {line}: dx or lesion_id is empty. Use the sheet as it was published.")
            items.append(Item(id, files[id], (row["dx"],), group=row["lesion_id"], site=row.get("dataset") or None))
        return self.identified(Listing(items), data_dir)


@hookimpl
def register() -> list:
    return [Ham10000]
