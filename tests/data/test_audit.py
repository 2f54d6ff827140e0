import io
from pathlib import Path

import numpy as np
from PIL import Image

from cbirbench.data.near_copies import near_copies
from support import catalogue_of, class_folders, picture, real_data, save


def test_the_audit_finds_each_kind_of_fault(bench, tmp_path):
    root = tmp_path / "d"
    class_folders(root / "train", each=4, size=64), class_folders(root / "test", each=2, first=3, size=64)
    save(root / "train" / "b" / "7 & co.bmp", picture(0, 0, 64))
    save(root / "test" / "c" / "8.jpg", Image.fromarray(picture(2, 1, 64)).resize((96, 96)), quality=90)
    (root / "train" / "a" / "9.png").touch()
    found = bench("audit", root, "--group-from", r"/(\d)", "--format", "json").json
    assert (found["images"], found["distinct_images"], found["classes"]) == (20, 16, {"a": 6, "b": 7, "c": 7})
    assert found["parts"]["test"] == {"a": 2, "b": 2, "c": 3} and found["queries_duplicated_in_database"] == 3
    exact, near = found["exact_copies"], found["near_copies"]
    assert (exact["across_parts"], exact["within_parts"], exact["with_different_labels"]) == (3, 1, 1)
    assert near["sets"] == [["test/c/8.jpg", "train/c/1.png"]] and near["across_parts"] == 1
    assert found["groups_on_both_sides"] == ["3"] and "9.png is empty" in found["unreadable"][0]
    sheet = Path("results/audit-d.html").read_text()
    assert sheet.count("<img") == 10 and "7 &amp; co.bmp" in sheet


def test_without_groups_the_audit_and_the_board_say_so(bench, images, flags):
    for ended in (bench("audit", images), bench("run", "--methods", "lsh", *flags)):
        assert ended.status == 0 and "one patient or source may be on both sides" in ended.out
    assert "may be on both sides" in Path("results/leaderboard.md").read_text(encoding="utf-8")


def saved_again(pixels, rng):
    image, how = Image.fromarray(pixels), rng.integers(3)
    if how:
        image = image.resize([int(len(pixels) * rng.choice([0.5, 0.75, 1.5, 2]))] * 2, Image.Resampling.LANCZOS)
    if how < 2:
        image.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.choice([60, 75, 85, 95])))
        image = Image.open(buffer)
    return np.asarray(image.resize(pixels.shape[:2], Image.Resampling.BICUBIC))


def test_near_copies_on_kather():
    catalogue, rng = catalogue_of(real_data("kather"), size=150), np.random.default_rng(7)
    tiles, planted = catalogue.images.pixels(150, np.arange(5000))[:], rng.permutation(5000)[:1000]
    everything = np.concatenate([tiles, [saved_again(tiles[row], rng) for row in planted]])
    pairs = {pair[:2] for pair in near_copies(everything, np.arange(6000))}
    found = np.mean([(row, 5000 + n) in pairs for n, row in enumerate(planted)])
    flagged = {row for pair in near_copies(tiles, np.arange(5000)) for row in pair[:2] if catalogue.labels[row] == 7}
    print(f"found {found:.1%} of the planted copies, and flagged {len(flagged)} of 625 empty tiles")
    assert found >= 0.95 and len(flagged) < 0.01 * 625
