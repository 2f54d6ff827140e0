"""Making and scoring each split at two sizes, with many small groups and with few large ones. Run with -s."""

import json
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import pytest

from cbirbench import BinaryCodes, Item
from cbirbench.data.splits import make_split
from cbirbench.scoring.exact import HammingIndex
from cbirbench.scoring.metrics import evaluate
from cbirbench.scoring.relevance import Relevance
from support import without_images

CLASSES = 8
GROUP_SIZES = {"small": lambda images: 4, "large": lambda images: images // 20}


def columns(images, groups):
    """Labels, groups, and 64-bit codes that are all distinct, which is the slowest case."""
    rng = np.random.default_rng(images)
    codes = rng.integers(2**64, size=(images, 1), dtype=np.uint64)
    return rng.integers(CLASSES, size=images), rng.permutation(images) // GROUP_SIZES[groups](images), codes


def seconds_and_pairs(name, images, groups):
    labels, numbers, words = columns(images, groups)
    data = without_images([Item(f"{n:06}", Path(), (f"c{labels[n]}",), group=f"p{numbers[n]}") for n in range(images)])
    start = perf_counter()
    split = make_split(data, name, 0)
    made = perf_counter()
    codes, index = BinaryCodes(words, 64), HammingIndex()
    index.build(codes[split.database])
    relevance = Relevance(data.labels[split.queries], data.labels[split.database], CLASSES, split.left_out())
    metrics = evaluate(index, codes[split.queries], relevance, [1, 5, 10, 50, 100], detailed=True).metrics
    assert metrics["map"] == pytest.approx(metrics["chance"], abs=0.02)
    return made - start, perf_counter() - made, len(split.queries) * len(split.database)


@pytest.mark.parametrize("groups", GROUP_SIZES)
@pytest.mark.parametrize("name", ["random", "folds", "held-out", "unseen-classes", "leave-one-group-out"])
def test_ten_times_the_images(name, groups):
    seconds_and_pairs(name, 2000, groups)  # which compiles the kernels
    few, many = (np.array(seconds_and_pairs(name, images, groups)) for images in (10_000, 100_000))
    making, scoring, pairs = many / few
    print(
        f"\n{name}, {groups} groups: made in {few[0]:.3f} and {many[0]:.3f} s (x{making:.0f}), "
        f"scored in {few[1]:.3f} and {many[1]:.3f} s (x{scoring:.0f}), for x{pairs:.0f} the pairs"
    )


@pytest.mark.parametrize("groups", GROUP_SIZES)
def test_the_command_leaves_one_group_out_of_100000_codes(groups):
    command = "run --dataset sheet.csv --split leave-one-group-out --label-free-codes codes.npy --format json"
    for images in (2000, 100_000):  # the first compiles the kernels
        labels, numbers, words = columns(images, groups)
        lines = [f"{n}.png,c{labels[n]},p{numbers[n]}\n" for n in range(images)]
        Path("sheet.csv").write_text("image,label,patient\n" + "".join(lines))
        np.save("codes.npy", np.unpackbits(words.view(np.uint8), axis=1).view(bool))
        start = perf_counter()
        output = subprocess.check_output([sys.executable, "-m", "cbirbench", *command.split()])
    print(f"\nThe whole command, with {groups} groups: {perf_counter() - start:.1f} s")
    (row,) = json.loads(output)
    assert row["queries"] == 100_000 and row["map"] == pytest.approx(row["chance"], abs=1e-3)
