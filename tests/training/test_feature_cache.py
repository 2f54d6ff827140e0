"""Features are cached by image, in the precision that the run states."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbirbench
from cbirbench.io import segments
from cbirbench.io.digests import digest
from cbirbench.results.store import Store
from cbirbench.training.extraction import Extractor
from cbirbench.training.rewriting import has_bf16_kernels
from support import picture, stored_codes

needs_bf16 = pytest.mark.skipif(not has_bf16_kernels(), reason="this processor has no bf16 kernels")


@pytest.fixture
def computed(monkeypatch):
    """The number of images in each call of a backbone."""
    counts, real = [], Extractor.batches
    monkeypatch.setattr(Extractor, "batches", lambda *call: counts.append(len(call[1])) or real(*call))
    return counts


def stored_bytes(cache):
    return sum(file.stat().st_size for file in cache.glob("cbirbench-features/*/*/features"))


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_new_images_alone_are_computed_and_stored(small, images, empty_cache, computed, precision):
    options = small | {"dataset": shutil.copytree(images, "grown"), "precision": precision}
    cbirbench.run(["pretrained"], **options, out="before")
    before = stored_bytes(empty_cache)
    Image.fromarray(picture(0, 1000)).save("grown/a/00.png")
    Image.fromarray(picture(1, 1001)).save("grown/b/new.png")
    shutil.copyfile("grown/b/new.png", "grown/b/same.png")
    computed.clear()
    cbirbench.run(["pretrained"], **options, out="after")
    assert computed == [1, 2] and stored_bytes(empty_cache) == before * 62 // 60  # one image warms the backbone up
    shutil.rmtree(empty_cache / "cbirbench-features")
    cbirbench.run(["pretrained"], **options, out="at-once")
    assert stored_codes("after") == stored_codes("at-once")


def test_features_pooled_from_cached_maps_equal_those_computed_directly(small, empty_cache):
    cbirbench.run(["ath"], **small)
    cbirbench.run(["pretrained"], **small, out="from-maps")
    shutil.rmtree(empty_cache / "cbirbench-features")
    cbirbench.run(["pretrained"], **small, out="direct")
    assert stored_codes("from-maps") == stored_codes("direct")


def test_a_grid_that_needs_the_map_runs_the_backbone_once(small, empty_cache, capfd):
    cbirbench.run(["dsh", "ath"], **small)
    assert capfd.readouterr().err.count("images, once") == 1


def squares(numbers, asked, stop_at=None):
    """Through the cache, with each number's square as its features."""

    def compute(rows):
        for number in numbers[rows]:
            if number == stop_at:
                raise KeyboardInterrupt
            asked.append(number)
            yield np.array([[number**2]], np.float32)

    def write(rows, segment):
        segments.write_floats(compute(rows), segment / "features")

    places = segments.completed(Path("features").absolute(), numbers.astype("S"), lambda missing: write)
    return np.asarray(segments.FloatRows(places, "features", np.arange(len(numbers))))[:, 0]


def test_an_interruption_or_a_damaged_file_costs_one_segment(monkeypatch):
    monkeypatch.setattr(segments, "_IMAGES_IN_A_SEGMENT", 4)
    numbers, asked = np.arange(12), []
    with pytest.raises(KeyboardInterrupt):
        squares(numbers, [], stop_at=10)
    Path("features/.segment-killed.partial").mkdir()
    assert np.array_equal(squares(numbers[::-1], asked), numbers[::-1] ** 2) and asked == [11, 10, 9, 8]
    next(Path("features").glob("*/features")).write_bytes(bytes(16))
    assert np.array_equal(squares(numbers, asked), numbers**2) and len(asked) == 8
    assert len(list(Path("features").glob("*segment*"))) == 3


def test_writers_that_overlap_compute_each_image_once():
    lists, asked = [np.arange(start, start + 30) for start in (0, 10, 20, 0)], []
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda numbers: squares(numbers, asked), lists))
    assert np.array_equal(found, np.square(lists)) and sorted(asked) == list(range(50))


@needs_bf16
def test_runs_with_other_features_share_no_key_cache_or_row(small, empty_cache):
    cbirbench.run(["pretrained"], **small, precision="float32", out="float32")
    cbirbench.run(["pretrained"], **small, precision="bf16", out="bf16")
    cbirbench.run(["pretrained"], **small, precision="bf16", feature_precision="float32", out="mixed")
    assert stored_codes("mixed") == stored_codes("float32") != stored_codes("bf16")
    (mixed,) = Store(Path("mixed")).records()
    earlier = asdict(mixed.inputs) | {"protocol": mixed.inputs.protocol.stated}
    del earlier["feature_precision"], earlier["test_site"], earlier["split_version"]
    assert mixed.inputs.key == digest(earlier) and mixed.options["feature_precision"] == "float32"
    cbirbench.run(["pretrained"], **small, precision="bf16", out="mixed")
    assert len(Store(Path("mixed")).records()) == 2
    assert "bf16 features" in Path("mixed/leaderboard.md").read_text(encoding="utf-8")


@needs_bf16
def test_a_method_that_fine_tunes_keeps_float32_features(small):
    cbirbench.run(["lsh", "csq"], [16], **small | {"protocol": "finetune", "epochs": 1}, precision="bf16")
    stated = {record.label: record.inputs.feature_precision for record in Store(Path("results")).records()}
    assert stated == {"lsh": "bf16", "csq": "float32"}


@needs_bf16
@pytest.mark.parametrize("features", ["float32", "bf16"])
def test_a_query_is_encoded_as_the_runs_images_were(small, images, bench, empty_cache, features):
    cbirbench.run(["pretrained"], **small, precision="bf16", feature_precision=features)
    assert bench("index", images, "--from", "pretrained", "--out", "index").status == 0
    (file,) = empty_cache.glob("cbirbench-features/*/*/features")
    first_image = np.fromfile(file, np.float32).reshape(60, 2, -1)[0, 0]
    query = cbirbench.load("index").model.images([images / "a/0.png"]).features()[0]
    assert np.abs(query - first_image).max() < 1e-5 * np.abs(first_image).max()


@pytest.mark.parametrize("first_only", [False, True])
@pytest.mark.parametrize("width", [3, 9000])
def test_short_and_long_rows_are_read_from_their_segments(tmp_path, width, first_only):
    stored = np.random.default_rng(0).random((2, 3, 2, width), np.float32)
    folders = [tmp_path / "a", tmp_path / "b"]
    for segment, values in zip(folders, stored, strict=True):
        segment.mkdir()
        segments.write_floats([values], segment / "floats")
    places = segments.Places(folders, np.array([1, 0, 1, 0]), np.array([2, 1, 0, 2]))
    expected = stored[[0, 1, 0, 1], [2, 2, 1, 2]]
    found = segments.FloatRows(places, "floats", np.array([3, 0, 1, 0]), first_only)[:]
    np.testing.assert_array_equal(found, expected[:, 0] if first_only else expected)
