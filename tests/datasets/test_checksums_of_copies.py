"""`bench verify` knows the public copies of built-in datasets."""

from dataclasses import replace

import numpy as np
import pytest

from cbirbench.data.labelling import known_splits
from cbirbench.results.published import PublishedFolder
from cbirbench.results.verification import check_records
from support import REPOSITORY


def test_a_board_of_a_known_copy_is_checked_against_its_labels():
    folder = PublishedFolder(REPOSITORY / "leaderboards")
    if not (REPOSITORY / "leaderboards" / "records").is_dir():
        pytest.skip("needs the published records")
    record = next(r for r in map(folder.record, folder.ids()) if r.description.dataset == "covid-qu-ex")
    labelling = folder.labelling(record.inputs.fingerprint)

    def checked(labelling):
        return check_records({record.id: record}, lambda _: labelling, folder.settings(), {})

    assert [status.against_dataset for status in checked(labelling).statuses.values()] == [True]
    shifted = replace(labelling, labels=np.roll(labelling.labels, 1))
    assert "labels or groups are not the built-in dataset's" in checked(shifted).problems[0]


def test_a_split_that_keeps_only_exact_copies_together_is_known_too():
    checksums = {"splits": {"folds test": ["a", "b"]}, "splits_with_exact_copies": {"folds test": ["c", "d"]}}
    assert known_splits(checksums, "folds", "test", 1) == ["b", "d"]
