"""The `knee-oa` dataset."""

import re
from collections import Counter
from pathlib import Path

from cbirbench import Download, Item, Listing, Part, hookimpl, image_id
from cbirbench_datasets._copies import Copy
from cbirbench_datasets._public import PublicDataset
from cbirbench_datasets._walking import image_files, not_this_dataset

# The folder auto_test is left out: it holds the test knees again, as a detector cropped them.
_PARTS: dict[str, Part] = {"train": "train", "val": "validation", "test": "test"}
_PATH = re.compile(r"(?P<grade>[0-4])/(?P<knee>(?P<patient>\d{7})[LR])")


class KneeOa(PublicDataset):
    """8,260 X-rays of the knees of 4,130 patients, in 5 grades of osteoarthritis."""

    name = "knee-oa"
    citation = "Chen, Knee Osteoarthritis Severity Grading Dataset, Mendeley Data, 2018"
    licence = "CC BY 4.0"
    image_size = 224
    augment = "flip"
    official_size = 8260
    group_unit = "patient"
    downloads = (
        Download(
            "https://data.mendeley.com/public-files/datasets/56rmx5bjcr/files/"
            "205a9a5d-5de5-4f06-8f63-e430ed23ca44/file_downloaded",
            "sha256:3b4b93b3a3e2e2f059684f5d2b8bbd05aa7776d0199365fc6db51b93dc667505",
            "KneeXrayData.zip",
            only="kneeKL224/",
        ),
    )
    page = (
        "https://doi.org/10.17632/56rmx5bjcr.1 (7.2 GB), or just the part that is needed from "
        "https://www.kaggle.com/datasets/shashwatwork/knee-osteoarthritis-dataset-with-severity"
    )
    markers = ("ClsKLData/kneeKL224", "train/4/9*[LR].*")
    contents = "the folders train, val and test, each with the grades 0 to 4, and files such as 9001695L.png"
    copies = (
        Copy(
            "dfa6d395d58f71b91869326d",
            "Rohan-145/KneeOA_Analysis",
            "d403cca",
            "its images' contrast was changed with CLAHE",
        ),
    )

    def listing(self, data_dir: Path | None) -> Listing:
        root = self.root(data_dir)
        if (root / self.markers[0]).is_dir():  # the official archive, which also has the knees at 299 px
            root /= self.markers[0]
        items = []
        for folder, part in _PARTS.items():
            if not (root / folder).is_dir():
                raise not_this_dataset(self.name, root, self.contents)
            for path, file in image_files(root / folder, Counter()).items():
                if not (named := _PATH.fullmatch(image_id(path))):
                    raise not_this_dataset(self.name, root, f"{self.contents}; this has {folder}/{path}")
                items.append(Item(named["knee"], file, (named["grade"],), group=named["patient"], part=part))
        return self.identified(Listing(items), data_dir)


@hookimpl
def register() -> list:
    return [KneeOa]
