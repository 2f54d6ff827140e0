"""On labels that mean nothing, with patients that each have a look of their own, only a leak scores above chance."""

from pathlib import Path

import numpy as np
import pytest

import cbirbench

PATIENTS, EACH, CLASSES = 360, 4, 4
_TASKS = [
    {"split": "random"},
    {"split": "folds", "repeats": 1},
    {"split": "held-out", "repeats": 2},
    {"split": "held-out", "score_on": "validation", "repeats": 3},
    {"split": "unseen-classes", "repeats": 3},
    {"split": "leave-one-group-out"},
    {"test_site": "east", "repeats": 2},
]


def write(name, patients, looks):
    rng = np.random.default_rng([0, patients.start])
    labels = np.random.default_rng(1).integers(CLASSES, size=2 * PATIENTS)
    rows = [(p, n) for p in patients for n in range(EACH)]
    lines = [
        f"{p}_{n}.png,c{labels[p]},p{p},{['east', 'west', 'north'][(p + (p % 4 == 0) * n) % 3]}\n" for p, n in rows
    ]
    Path(name).write_text("image,label,patient,site\n" + "".join(lines))
    return np.repeat(looks[patients.start : patients.stop], EACH, axis=0) + 0.1 * rng.normal(size=(len(rows), 64))


@pytest.fixture
def vectors():
    """Of `a.csv` and then `b.csv`, which holds other patients and some of the very same images."""
    looks = np.random.default_rng(2).normal(size=(2 * PATIENTS, 64))
    first, second = write("a.csv", range(PATIENTS), looks), write("b.csv", range(PATIENTS // 2, PATIENTS + 150), looks)
    second[: len(first) // 2] = first[len(first) // 2 :]
    return first, second


def nearest_right(vectors, **task):
    """For a method that learns labels and for one that does not: P@1, as a multiple of the share of one class."""
    table = cbirbench.run(["sdh:anchors=300", "pretrained"], 16, dataset="a.csv", embeddings={"e": vectors}, **task)
    return table["precision@1"] * (CLASSES // 2 if task.get("split") == "unseen-classes" else CLASSES)


@pytest.mark.parametrize("task", _TASKS, ids=lambda task: "-".join(map(str, task.values())))
def test_each_task_scores_chance_and_fails_to_without_its_groups(vectors, task):
    assert nearest_right(vectors[0], **task).between(0.6, 1.4).all()
    assert nearest_right(vectors[0], **task | {"repeats": 1}, group_from="none").max() > 1.4


def test_another_dataset_scores_chance_although_it_repeats_images(vectors):
    assert nearest_right(np.vstack(vectors), test_dataset="b.csv").between(0.6, 1.4).all()
    unrecognised = np.vstack([vectors[0], vectors[1] + 0.01])
    assert nearest_right(unrecognised, test_dataset="b.csv").max() > 2
