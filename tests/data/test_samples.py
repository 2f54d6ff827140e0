"""--sample, --omit-classes and --one-label."""

import hashlib
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import cbirbench
from cbirbench import Item
from cbirbench.data.samples import frozen_sample
from patients import write_patients
from support import class_folders


def item(id, label, group=None):
    return Item(id, np.zeros((1, 1)), tuple(label), group=group)


def test_a_sample_follows_the_hashes_of_the_names():
    items = [item(f"{n:02}", "a" if n < 30 else "b") for n in range(40)]
    in_order = sorted(items, key=lambda one: hashlib.sha256(f"sample:{one.id}".encode()).digest())
    a, b = ([one.id for one in in_order if one.labels == (label,)] for label in "ab")
    assert frozen_sample(items, 12) == {*a[:9], *b[:3]}


def test_a_sample_has_whole_groups_and_the_same_share_of_each_class_in_any_order():
    rng = np.random.default_rng(0)
    labels = rng.choice(list("abcd"), 3000, p=[0.7, 0.2, 0.09, 0.01])
    items = [item(f"{g}-{n}", label, f"g{g}") for g, label in enumerate(labels) for n in range(rng.integers(1, 4))]
    ids = frozen_sample(items, 2000)
    kept = [one for one in items if one.id in ids]
    assert len(kept) == 2000 and {one.group for one in kept}.isdisjoint(one.group for one in items if one.id not in ids)
    before, after = (Counter(one.labels for one in some) for some in (items, kept))
    assert all(after[label] == pytest.approx(count * 2000 / len(items), abs=6) for label, count in before.items())
    assert frozen_sample(random.Random(0).sample(items, len(items)), 2000) == ids


def test_a_class_of_one_group_is_in_the_smallest_sample():
    items = [*(item(str(n), "a") for n in range(1000)), item("rare", "b")]
    assert "rare" in frozen_sample(items, 2)


@pytest.mark.parametrize(
    ("path", "columns"),
    [("{c}/patient{p}_{n}.png", None), ("{c}/{i}.dcm", None), ("{i}.png", {"patient_id": "{p}"})],
)
def test_patients_stay_whole_wherever_they_are_read(path, columns):
    table = cbirbench.splits(write_patients("data", path, columns), sample=20)
    assert list(table.groupby("group").size()) == [3] * 6 and Counter(table.label) == {"a": 9, "b": 9}


def test_nothing_outside_the_sample_is_decoded():
    folder = class_folders(Path("data"), "abcd", each=10)
    wanted = list(cbirbench.splits(folder, sample=15, omit_classes="d").image)
    for file in set(folder.resolve().rglob("*.png")) - set(map(Path, wanted)):
        file.write_bytes(file.read_bytes()[:60])
    table = cbirbench.splits(folder, sample=15, omit_classes="d")
    assert list(table.image) == wanted and Counter(table.label) == {"a": 5, "b": 5, "c": 5}
    with pytest.raises(cbirbench.InputError, match="cannot be used"):
        cbirbench.splits(folder)


def test_one_label_and_omitted_classes_are_noted_on_the_board(bench, flags):
    sheet = write_patients("data", "{i}.png", {"patient_id": "{p}"})
    labels = ["a", "b", "a|b", '"c, rare"']
    sheet.write_text("\n".join(["image,label", *(f"{i}.png,{labels[i % 4]}" for i in range(36))]))
    options = "--dataset", sheet, "--one-label", "--omit-classes", "c, rare", "--format", "json"
    (row,) = bench("run", "--methods", "lsh", *flags[2:], *options).json
    assert row["queries"] + row["database_size"] == 18 and list(row["by_class"]) == ["a", "b"]
    assert "several labels: 9." in row["notes"] and "with all their images: c, rare." in row["notes"]


def test_a_sample_keeps_the_splits_that_ship_with_its_dataset():
    whole, part = cbirbench.splits("digits", image_size=16), cbirbench.splits("digits", image_size=16, sample=300)
    assert list(part.iloc[:, -1]) == list(whole.set_index("id").loc[part.id].iloc[:, -1]) and len(part) == 300


@pytest.mark.parametrize(
    ("options", "message"), [({"omit_classes": "A"}, "Did you mean 'a'"), ({"sample": 2}, "leave 0 of the 36")]
)
def test_an_unknown_class_and_an_empty_sample_are_refused(options, message):
    with pytest.raises(cbirbench.InputError, match=message):
        cbirbench.splits(write_patients("data", "{c}/patient{p}_{n}.png"), **options)
