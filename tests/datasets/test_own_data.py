import unicodedata

import numpy as np
import pytest

import cbirbench
from cbirbench_datasets.folder import Folder
from cbirbench_datasets.manifest import Manifest
from support import catalogue_of, class_folders, picture, save


def tree(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def read(root):
    """Each image's label, part and mask, by id."""
    items = Folder(root).read().items
    return {i.id: (i.labels[0], i.part, i.mask and i.mask.relative_to(root).as_posix()) for i in items}


def test_a_messy_folder_is_the_same_as_a_clean_one(tmp_path, capsys):
    names = ("café au lait", "naïve")
    clean = class_folders(tmp_path / "clean", names, each=3)
    messy = tmp_path / "messy [1]"
    class_folders(messy / "export", [unicodedata.normalize("NFD", name) for name in names], each=3, suffix=".PNG")
    tree(messy, ".DS_Store", "export/Thumbs.db", "export/._x.png", "__MACOSX/naïve/._0.png", "export/notes.txt")
    assert catalogue_of(messy).fingerprint == catalogue_of(clean).fingerprint
    assert (
        "Skipped hidden or system files and folders: 4; files that are not images (.txt): 1" in capsys.readouterr().err
    )


@pytest.mark.parametrize(
    "names", [("train", "val", "test"), ("Training", "Validation", "Testing"), ("train_set", "valid", "TEST data")]
)
def test_the_usual_spellings_of_parts(tmp_path, names):
    found = read(tree(tmp_path, *(f"{part}/{label}/1.png" for part in names for label in "ab")))
    assert [found[f"{name}/b/1"][:2] for name in names] == [("b", "train"), ("b", "validation"), ("b", "test")]


def test_parts_inside_classes(tmp_path):
    found = read(tree(tmp_path, *(f"{label}/{part}/1.png" for part in ("train", "test") for label in "ab")))
    assert found["b/test/1"] == ("b", "test", None)


@pytest.mark.parametrize("classes", [("train", "car"), ("with_mask", "without_mask"), ("mask", "bare"), ("01", "1")])
def test_classes_that_only_sound_like_something_else(tmp_path, classes):
    found = read(tree(tmp_path, *(f"{name}/1.png" for name in classes)))
    assert found == {f"{name}/1": (name, None, None) for name in classes}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/images/1.jpg", "{}/masks/1.png"),
        ("{}/Images/1.jpg", "{}/Ground Truth/1_mask.png"),
        ("{}/1.jpg", "{}/masks/1.png"),
        ("{}/1 (2).png", "{}/1 (2)_mask.png"),
        ("images/{}/1.jpg", "masks/{}/1.png"),
        ("{0}/{0}1.jpg", "masks/{0}1.png"),
    ],
)
def test_masks_are_masks_and_never_images_or_classes(tmp_path, image, mask):
    found = read(tree(tmp_path, *(path.format(label) for path in (image, mask) for label in "ab")))
    assert sorted(found.values()) == [(label, None, mask.format(label)) for label in "ab"]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["notes.txt"], "holds no PNG"),
        (["1.png", "2.png"], "no class folders"),
        (["train/1.png", "test/2.png"], "no class folders"),
        (["train/a/1.png", "test/a/1.png", "extra/a/1.png"], "unclear which are classes"),
        (["a/1.png", "b/1.png", "test/a/1.png"], "unclear which are classes"),
        (["train/Cat/1.png", "test/cat/1.png"], "'Cat' and 'cat'"),
    ],
)
def test_an_unclear_folder_is_refused_with_the_cause(tmp_path, paths, message):
    with pytest.raises(cbirbench.InputError, match=message):
        read(tree(tmp_path, *paths))


def test_too_many_images_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("cbirbench_datasets._walking.MAX_IMAGES", 1)
    with pytest.raises(cbirbench.InputError, match="more than the limit"):
        read(tree(tmp_path, *(f"a/{n}.png" for n in range(5))))


CLEAN = "image,label,group,split\nscans/é 1.png,01,7,train\nscans/2.png,NA|None,007,test\n"


def manifest(tmp_path, text):
    tree(tmp_path, "scans/é 1.png", "scans/2.png")
    (tmp_path / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [(i.id, i.image.is_file(), i.labels, i.group, i.part) for i in Manifest(tmp_path / "m.csv").read().items]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("|", " | "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\nOur scans, 2024;;;\n;;;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",,\n\n,,,\n"),
        CLEAN.replace("image,label,group,split", '"Image",LABELS,Patient ID,Split').replace("train", "Training"),
        CLEAN.replace("scans/", ".\\scans\\"),
        CLEAN.replace("scans/2.png", "Scans/2.PNG").replace("scans/é", "scans/e\u0301"),
        "".join(f"{n},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_manifest_reads_as_spreadsheets_save_it(tmp_path, text):
    first, second = manifest(tmp_path, text)
    assert first == ("scans/é 1", True, ("01",), "7", "train")
    assert (second[0].lower(), *second[1:]) == ("scans/2", True, ("NA", "None"), "007", "test")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,class\nscans/2.png,a\n", "no header row"),
        (CLEAN.encode("cp1252"), r"not UTF-8 text \(line 2\)"),
        (CLEAN.replace("group", "Label"), "2 columns for `label`"),
        (CLEAN.replace("group", "fold"), "both `split` and `fold`"),
        (CLEAN.replace("|", ","), "line 3: there are more cells than columns"),
        (CLEAN.replace("007", ""), "line 3: `group` is empty"),
        (CLEAN.replace("01", ""), "line 2: `label` is empty"),
        (CLEAN.replace("test", "holdout"), "line 3: the split 'holdout'"),
        (CLEAN.replace("é 1", "2"), "line 3: this image is on line 2 too"),
        (CLEAN.replace("scans/2", "C:\\scans\\3"), r"line 3: C:\\scans\\3.png"),
        (CLEAN.replace("01", "na"), "'NA' and 'na'"),
        (CLEAN.replace("01", '"01'), "quote left open"),
    ],
)
def test_an_unclear_manifest_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(cbirbench.InputError, match=message):
        manifest(tmp_path, text)


def test_with_several_labels_a_method_runs_or_declines_with_a_reason(tmp_path, bench, flags):
    lines = ["image,label,mask"]
    for n in range(30):
        save(tmp_path / f"{n}.png", picture(n % 3, n)), save(tmp_path / "m.png", np.eye(32, dtype=np.uint8))
        lines.append(f"{n}.png,{'abc'[n % 3]}{'|x' * (n % 4 == 0)},{'m.png' * (n % 2)}")
    (tmp_path / "m.csv").write_text("\n".join(lines))
    options = [*flags[2:], "--dataset", "m.csv", "--bits", 8, "--format", "json"]
    ended = bench("run", "--methods", "haqdh,hashnet,csq,sdh", *options)
    assert sorted(row["method"] for row in ended.json) == ["csq", "hashnet", "sdh"]
    assert "haqdh, 8 bits declines: the haqdh loss needs exactly one label" in ended.err
    assert bench("run", "--methods", "haqdh", *options).status == 2
