"""The `odir` dataset."""

import re
from collections import Counter
from pathlib import Path

from cbirbench import InputError, Item, Listing, hookimpl, read_table
from cbirbench_datasets._copies import Copy
from cbirbench_datasets._public import PublicDataset
from cbirbench_datasets._walking import image_files, not_this_dataset

_FINDINGS = {
    "N": "normal",
    "D": "diabetes",
    "G": "glaucoma",
    "C": "cataract",
    "A": "macular degeneration",
    "H": "hypertension",
    "M": "myopia",
    "O": "other",
}
_EYE = re.compile(r"(\d+)_(left|right)")
_OF_PATIENTS = "The labels of odir are a patient's, not an eye's, so a healthy eye may carry the other eye's findings."


def _findings_by_patient(sheet: Path) -> dict[str, tuple[str, ...]]:
    """A sheet may have a row for each patient, or the same row for each eye."""
    found: dict[str, tuple[str, ...]] = {}
    for line, row in read_table(sheet, ["ID", *_FINDINGS]).items():
        if {row[column] for column in _FINDINGS} != {"0", "1"}:
            raise InputError(f"{sheet}, line {line}: the columns N to O must hold 0 or 1, and at least one 1.")
        findings = tuple(name for column, name in _FINDINGS.items() if row[column] == "1")
        if found.setdefault(row["ID"], findings) != findings:
            raise InputError(f"{sheet}, line {line}: the patient {row['ID']} has other findings in an earlier row.")
    return found


class Odir(PublicDataset):
    """6,392 fundus photographs of 3,358 patients, each with one or more of the patient's 8 findings."""

    citation = "Peking University and Shanggong Medical Technology, Ocular Disease Intelligent Recognition, 2019"
    licence = "none is known"
    image_size = 224
    augment = "flip"
    official_size = 6392
    group_unit = "patient"
    kaggle = "andrewmvd/ocular-disease-recognition-odir5k/versions/2"
    markers = ("full_df.csv",)
    contents = "the sheet full_df.csv, and the folder preprocessed_images with files such as 0_left.jpg"
    copies = (Copy("0b7895e68bbfef96dc28a856", "PerceptiLabs/ocular-disease", "ac31d6e"),)

    def listing(self, data_dir: Path | None) -> Listing:
        root = self.root(data_dir)
        sheet, folder = root / "full_df.csv", root / "preprocessed_images"
        if not folder.is_dir():
            raise not_this_dataset(self.name, root, self.contents)
        findings, items = _findings_by_patient(sheet), []
        for file in image_files(folder, Counter()).values():
            eye = _EYE.fullmatch(file.stem)
            if not eye or eye[1] not in findings:
                raise InputError(f"{file} is not an eye of any patient in {sheet}. Use an unchanged copy of odir.")
            items.append(Item(file.stem, file, findings[eye[1]], group=eye[1]))
        return self.identified(Listing(items, notes=[_OF_PATIENTS]), data_dir)


@hookimpl
def register() -> list:
    return [Odir]
