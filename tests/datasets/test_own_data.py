import unicodedata
from pathlib import Path

import numpy as np
import pytest

import cbirbench
from cbirbench_datasets.folder import Folder
from cbirbench_datasets.manifest import Manifest
from patients import write_patients
from support import class_folders, picture, prepared, save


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
    assert prepared(messy).fingerprint == prepared(clean).fingerprint
    assert (
        "Skipped hidden or system files and folders: 4; files that are not images (.txt): 1" in capsys.readouterr().err
    )


@pytest.mark.parametrize(
    "names", [("train", "val", "test"), ("Training", "Validation", "Testing"), ("train_set", "valid", "TEST data")]
)
def test_the_usual_spellings_of_parts(tmp_path, names):
    found = read(tree(tmp_path, *(f"{part}/{label}/1.png" for part in names for label in "ab")))
    assert [found[f"{name}/b/1"][:2] for name in names] == [("b", "train"), ("b", "validation"), ("b", "test")]


@pytest.mark.parametrize("folder", ["{0}/{0}", "brain_{0}", "seg_{0}/seg_{0}", "brain_{0}/brain_{0}"])
@pytest.mark.parametrize("chosen", [False, True])
def test_parts_that_were_unpacked_twice_or_share_a_prefix(tmp_path, folder, chosen):
    tree(tmp_path, *(f"{folder.format(part)}/{label}/1.png" for part in ("train", "test") for label in "ab"))
    items = Folder(tmp_path, cbirbench.Layout(folder.count("/") + 2 if chosen else None)).read().items
    assert [(item.labels[0], item.part) for item in items] == [
        ("a", "test"),
        ("b", "test"),
        ("a", "train"),
        ("b", "train"),
    ]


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
        *(("{}/1.png", f"{{}}/1_{word}.png") for word in ("Annotation", "anno", "lesion", "label")),
        ("{}/images/1.jpg", "{}/labels/1_label.png"),
        ("{}/1.png", "{}_mask/1.png"),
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


def test_a_name_like_a_masks_is_an_image_if_no_other_has_its_stem(tmp_path):
    found = read(tree(tmp_path, "a/1.png", "a/1_lesion.png", "a/2_lesion.png", "b/3_label.png"))
    assert found == {
        "a/1": ("a", None, "a/1_lesion.png"),
        "a/2_lesion": ("a", None, None),
        "b/3_label": ("b", None, None),
    }


def test_an_images_masks_are_joined(tmp_path):
    class_folders(tmp_path / "d", "ab", each=2)
    rows = np.arange(32)[:, None] + np.zeros((32, 32), int)
    save(tmp_path / "d/a/0_mask.png", rows < 4), save(tmp_path / "d/a/0_mask_1.png", rows >= 28)
    assert (prepared(tmp_path / "d").images.masks(32, np.arange(4))[0] > 0).mean() == 0.25
    save(tmp_path / "d/a/0_mask_2.png", rows[:8] > 0)
    with pytest.raises(cbirbench.InputError, match=r"0_mask_2\.png is not of the same size"):
        prepared(tmp_path / "d")


@pytest.mark.parametrize("path", ["fold{h}/{c}/{i}.png", "{c}/Fold {h}/{i}.png", "part_{h}/{c}/{i}.png"])
def test_folders_of_folds_and_of_batches_are_not_classes(path):
    data = prepared(write_patients("d", path, patients=4))
    assert data.classes == ("a", "b") and data.groups is None
    assert {item.fold for item in data.items} == ({None} if "part" in path else {"0", "1"})


@pytest.mark.parametrize(
    ("path", "level", "groups"),
    [
        ("{organ}/{c}/{i}.png", 2, None),
        ("wrapper/{organ}/{organ}_{c}/{i}.png", 3, None),
        ("{organ}/grade{h}/{i}.png", 2, None),
        ("10{p}/{h}/{i}.png", 2, 12),
        ("patient{p}/{organ}/{i}.png", 2, 12),
    ],
)
def test_folders_that_may_be_the_classes_ask(bench, flags, path, level, groups):
    for number in range(36):
        values = {"organ": ["lung", "colon"][number % 3 % 2], "c": "ab"[number // 18], "h": number % 2}
        save(Path("d", path.format(i=number, p=number // 3, **values)), picture(0, number))
    ended = bench("run", "--methods", "lsh", *flags[2:], "--dataset", "d")
    assert ended.status == 2 and f"or --class-level {level} if they are" in ended.err
    found = bench("audit", "d", "--class-level", level, "--format", "json").json
    assert (
        set(found["classes"]) == {file.parent.name for file in Path("d").rglob("*.png")} and found["groups"] == groups
    )


def test_folders_named_after_people_ask_unless_other_evidence_agrees():
    names = ["ash", "birch", "cedar", "elm"]
    for number in range(12):
        save(Path(f"d/{'ab'[number // 6]}/{names[number // 3]}/{number}.png"), picture(0, number))
    with pytest.raises(cbirbench.InputError, match="--class-level 1 if they are a, b"):
        prepared("d")
    for answer in ({"class_level": 1}, {"group_from": "folders"}, {"group_from": "/(.*)/"}):
        assert {item.group for item in prepared("d", **answer).items} == set(names)


@pytest.mark.parametrize("path", ["part_{h}/{i}.png", "images_00{h}/images/{i}.png", "site{h}/{i}.png"])
def test_folders_beside_a_sheet_that_gives_other_labels_ask(bench, flags, path):
    write_patients("d", path, {})
    command = "run", "--methods", "lsh", *flags[2:], "--dataset", "d"
    ended = bench(*command)
    assert ended.status == 2 and f"--dataset {Path('d/sheet.csv').resolve()}" in ended.err
    assert bench(*command, "--class-level", 1).status == 0


@pytest.mark.parametrize(
    ("paths", "labels", "groups"),
    [
        (["malignant/patient90/1.png", "malignant/patient91/1.png"], ("malignant",), {"patient90", "patient91"}),
        (["export/malignant/patient90/1.png"], ("malignant",), {"patient90"}),
        (["malignant/images/1.png", "malignant/masks/1.png"], ("malignant",), set()),
        (["patient90/1.png", "patient91/1.png"], (), {"patient90", "patient91"}),
        (["export/test/malignant/1.png", "export/train/malignant/1.png"], ("malignant",), set()),
    ],
)
def test_images_to_index_may_be_of_one_class_or_none(tmp_path, paths, labels, groups):
    listing = Folder(tree(tmp_path, *paths)).listing_for_search()
    assert {item.labels for item in listing.items} == {labels} and set(listing.groupings[0].groups.values()) == groups


def test_numbered_folders_under_one_other_ask_when_they_are_indexed(tmp_path):
    with pytest.raises(cbirbench.InputError, match="--class-level 1 if all images are of the class 'malignant'"):
        Folder(tree(tmp_path, "malignant/90/1.png", "malignant/91/1.png")).listing_for_search()


def test_too_many_images_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("cbirbench_datasets._walking.MAX_IMAGES", 1)
    with pytest.raises(cbirbench.InputError, match="more than the limit"):
        read(tree(tmp_path, *(f"a/{n}.png" for n in range(5))))


CLEAN = "image,label,group,split\nscans/é 1.png,01,7,train\nscans/2.png,NA|None,007,test\n"


def manifest(tmp_path, text):
    tree(tmp_path, "scans/é 1.png", "scans/2.png")
    (tmp_path / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    listing = Manifest(tmp_path / "m.csv").read()
    return [(i.id, i.image.is_file(), i.labels, listing.groupings[0].groups[i.id], i.part) for i in listing.items]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("cp1252", "utf-16", "utf-16-le", "utf-16-be")),
        CLEAN.replace("image,label", "filename,class"),
        CLEAN.replace(".png", ""),
        CLEAN.replace("scans/", ""),
        CLEAN.replace("scans/", "C:\\Users\\me\\scans\\"),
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
        ("image,label\n", "no rows"),
        (CLEAN.replace("NA", "ポリープ").replace("é", "e").encode("shift_jis"), r"not UTF-8, .* \(line 3\)"),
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
