"""The `digits` dataset."""

from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from cbirbench import InputError, Item, Listing, hookimpl
from cbirbench_datasets._public import PublicDataset
from cbirbench_datasets._reference import shipped_queries

_FILE = "sklearn/datasets/data/digits.csv.gz"


class Digits(PublicDataset):
    """1,797 handwritten digits of 8 x 8 that come with scikit-learn: a first run with nothing to download."""

    citation = "Alpaydin and Kaynak, Optical Recognition of Handwritten Digits, UCI Machine Learning Repository, 1998"
    licence = "CC BY 4.0"
    default = True
    reference = ("4ba4f0b5db2d221d7a3093be",)
    image_size = 64
    epochs = 16
    learning_rate = 2e-3  # for every method alike: the run is only 320 steps long

    def listing(self, data_dir: Path | None) -> Listing:
        if data_dir is not None:
            raise InputError("digits takes no --data-dir. Name its dataset with --dataset, or use --dataset FOLDER.")
        # Read the file behind load_digits directly: importing scikit-learn would take a third of a finished run's time.
        table = np.loadtxt(str(distribution("scikit-learn").locate_file(_FILE)), np.uint8, delimiter=",")
        images = np.rint(table[:, :64] * (255 / 16)).astype(np.uint8).reshape(-1, 8, 8)
        return Listing([Item(f"{n:04}", images[n], (str(label),)) for n, label in enumerate(table[:, 64].tolist())])

    def is_present(self, data_dir: Path | None) -> bool:
        return data_dir is None

    def how_to_get(self) -> str:
        return "It comes with scikit-learn, and takes no --data-dir."

    def splits(self, items: Sequence[Item]) -> dict[str, list[np.ndarray]]:
        return {"random": shipped_queries(self.name, items)}


@hookimpl
def register() -> list:
    return [Digits]
