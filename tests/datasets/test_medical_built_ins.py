"""The loaders of the medical suite's datasets, on stand-ins of their archives and of their public copies."""

import io
import zipfile
from collections import Counter

import numpy as np
import pytest

from archives import encoded, serve, serve_kaggle, zipped
from cbirbench import InputError
from cbirbench_datasets._copies import Copy, signature
from cbirbench_datasets.brain_cheng import BrainCheng
from cbirbench_datasets.ham10000 import Ham10000
from cbirbench_datasets.knee_oa import KneeOa
from cbirbench_datasets.odir import Odir
from cbirbench_datasets.pbc import Pbc
from support import picture, prepared

SHEET = """lesion_id,image_id,dx,dx_type,age,sex,localization,dataset
HAM_1,ISIC_0000000,bkl,histo,80.0,male,scalp,vidir_modern
HAM_1,ISIC_0000001,bkl,histo,80.0,male,scalp,vidir_modern
HAM_2,ISIC_0000002,nv,follow_up,,unknown,back,rosendahl
HAM_3,ISIC_0000003,nv,histo,5.0,female,face,vienna_dias
"""
LESIONS = [
    ("ISIC_0000000", ("bkl",), "HAM_1", "vidir_modern"),
    ("ISIC_0000001", ("bkl",), "HAM_1", "vidir_modern"),
    ("ISIC_0000002", ("nv",), "HAM_2", "rosendahl"),
    ("ISIC_0000003", ("nv",), "HAM_3", "vienna_dias"),
]


def images(names, kind="JPEG"):
    return {name: encoded(picture(0, seed), kind) for seed, name in enumerate(names)}


def unpacked(folder, files):
    zipfile.ZipFile(io.BytesIO(zipped(files))).extractall(folder)
    return folder


def ham_copy(folder, name="HAM10000_metadata", sheet=SHEET):
    names = [f"HAM10000_images_part_{1 + n // 2}/ISIC_000000{n}.jpg" for n in range(4)]
    others = ["ISIC2018_Task3_Test_Images/ISIC_0034524.jpg", "segmentations/ISIC_0000000_segmentation.png"]
    return unpacked(folder, images([*names, *others]) | {name: sheet})


def lesions(items):
    return [(item.id, item.labels, item.group, item.site) for item in items]


def test_ham10000(server, monkeypatch):
    parts = list(images(f"ISIC_000000{n}.jpg" for n in range(4)).items())
    serve(server, monkeypatch, Ham10000, [SHEET.encode(), zipped(dict(parts[:2])), zipped(dict(parts[2:]))])
    assert not Ham10000().is_present(None)
    data = prepared("ham10000")
    assert (lesions(data.items), data.group_unit) == (LESIONS, "lesion")
    assert data.notes == ("Not the official dataset: this copy has 4 of 10,015 images.",)
    assert Ham10000().is_present(None)
    monkeypatch.setattr(Ham10000, "downloads", Ham10000.downloads[:2])
    assert not Ham10000().is_present(None)  # the cache holds another edition


@pytest.mark.parametrize(
    ("name", "sheet"),
    [
        ("HAM10000_metadata", SHEET),
        ("HAM10000_metadata.tab", SHEET.replace(",", '"\t"').replace("\n", '"\n"').join('""')[:-2]),
        ("HAM10000_metadata.csv", SHEET.replace(",bkl", ".jpg,bkl").replace(",nv", ".jpg,nv")),
    ],
    ids=["original", "tabs", "suffixes"],
)
def test_ham10000_as_people_unpack_it(tmp_path, name, sheet):
    assert lesions(Ham10000().listing(ham_copy(tmp_path, name, sheet)).items) == LESIONS


def test_half_of_ham10000_is_refused(tmp_path):
    (ham_copy(tmp_path) / "HAM10000_images_part_2" / "ISIC_0000002.jpg").unlink()
    with pytest.raises(InputError, match=r"line 4: there is no image ISIC_0000002.*both parts"):
        Ham10000().listing(tmp_path)


def knees(root):
    paths = ["train/0/9000001L", "train/4/9000001R", "val/1/9000002L", "test/2/9000003L", "auto_test/2/9000003_1"]
    return images([f"{root}{path}.png" for path in paths], "PNG")


def test_knee_oa(server, monkeypatch, tmp_path):
    archive = knees("KneeXrayData/ClsKLData/kneeKL299/") | knees("KneeXrayData/ClsKLData/kneeKL224/")
    archive["KneeXrayData/DetKneeData/H5/trainH5/9000001.h5"] = b"large"
    serve(server, monkeypatch, KneeOa, [zipped(archive)])
    by_hand, kaggle = unpacked(tmp_path / "by hand" / "56rmx5bjcr-1", archive), unpacked(tmp_path / "k", knees(""))
    for data_dir in (None, by_hand.parent, kaggle):
        items = KneeOa().listing(data_dir).items
        assert [(item.id, item.labels, item.group, item.part) for item in items] == [
            ("9000001L", ("0",), "9000001", "train"),
            ("9000001R", ("4",), "9000001", "train"),
            ("9000002L", ("1",), "9000002", "validation"),
            ("9000003L", ("2",), "9000003", "test"),
        ]
        assert not any("kneeKL299" in item.image.parts for item in items)
    assert not list(KneeOa().root(None).rglob("*.h5"))


def blood_cells():
    classes = ["basophil", "erythroblast", "neutrophil"]
    files = images(f"PBC_dataset_normal_DIB/{name}/X_{n}.jpg" for name in classes for n in range(2))
    return files | {"PBC_dataset_normal_DIB/neutrophil/.DS_169665.jpg": b"\0", "__MACOSX/._PBC": b"\0"}


def test_pbc(server, monkeypatch):
    serve(server, monkeypatch, Pbc, [zipped(blood_cells())])
    data = prepared("pbc")
    assert (len(data), data.classes, data.groups) == (6, ("basophil", "erythroblast", "neutrophil"), None)


EYES = """ID,Patient Age,Left-Fundus,Right-Fundus,Left-Diagnostic Keywords,N,D,G,C,A,H,M,O,labels,filename
0,69,0_left.jpg,0_right.jpg,cataract,0,0,0,1,0,0,0,0,['N'],0_right.jpg
10,57,10_left.jpg,10_right.jpg,"laser spot, drusen",0,1,0,0,0,0,0,1,['D'],10_right.jpg
0,69,0_left.jpg,0_right.jpg,cataract,0,0,0,1,0,0,0,0,['C'],0_left.jpg
"""


def eyes(sheet=EYES):
    names = [f"preprocessed_images/{name}.jpg" for name in ("0_left", "0_right", "10_right")]
    return images([*names, "ODIR-5K/ODIR-5K/Training Images/10_left.jpg"]) | {"full_df.csv": sheet}


def test_odir(server, monkeypatch):
    serve_kaggle(server, monkeypatch, eyes())
    data = prepared("odir")
    assert [(item.id, item.labels, item.group) for item in data.items] == [
        ("0_left", ("cataract",), "0"),
        ("0_right", ("cataract",), "0"),
        ("10_right", ("diabetes", "other"), "10"),
    ]
    assert data.multi_label and "a patient's, not an eye's" in data.notes[0] and Odir().is_present(None)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("0,1,0,0,0,0,0,1", "0,1,0,0,0,0,0,", "line 3: the columns N to O must hold 0 or 1"),
        ("0,0,['C']", "0,1,['C']", "line 4: the patient 0 has other findings"),
        ("10,57", "11,57", r"10_right\.jpg is not an eye of any patient"),
    ],
)
def test_a_changed_sheet_of_odir_is_refused(tmp_path, old, new, problem):
    with pytest.raises(InputError, match=problem):
        Odir().listing(unpacked(tmp_path, eyes(EYES.replace(old, new))))


def test_busi(server, monkeypatch):
    stems = [f"Dataset_BUSI_with_GT/{name}/{name} (1)" for name in ("benign", "malignant", "normal")]
    top, empty = np.zeros((2, 32, 32), np.uint8)
    top[:4] = 255
    masks = {f"{stem}_mask": mask for stem, mask in zip(stems, (top, top, empty), strict=True)}
    masks[f"{stems[0]}_mask_1"] = top[::-1]
    files = {f"{name}.png": encoded(mask, "PNG") for name, mask in masks.items()}
    serve_kaggle(server, monkeypatch, files | images([f"{stem}.png" for stem in stems], "PNG"))
    data = prepared("busi")
    assert data.classes == ("benign", "malignant", "normal")
    assert np.count_nonzero(data.images.masks(32, np.arange(3))[:], axis=(1, 2, 3)).tolist() == [256, 128, 0]


def test_the_published_repeats_of_a_busi_scan_are_one_group(tmp_path):
    names = ["benign (1)", "benign (20)", "benign (318)", "benign (433)", "malignant (145)", "normal (3)"]
    data = prepared("busi", unpacked(tmp_path, images([f"{name.split()[0]}/{name}.png" for name in names], "PNG")))
    assert data.groups.tolist() == [0, 1, 0, 3, 3, 5] and "It has no patient ids" in data.notes[1]


def test_brain_cheng_as_image_files_has_folds_and_no_patients(tmp_path):
    unpacked(tmp_path, {f"{kind}/{n}.png": b"" for kind in ("images", "masks") for n in range(1, 3065)})
    listing = BrainCheng().listing(tmp_path)
    assert Counter(item.labels[0] for item in listing.items) == {"meningioma": 708, "glioma": 1426, "pituitary": 930}
    assert {(item.fold, item.group) for item in listing.items} == {(fold, None) for fold in "12345"}
    assert "not the official MATLAB files, and has no patient ids" in listing.notes[1]
    (tmp_path / "images" / "7.png").unlink()
    with pytest.raises(InputError, match="images and masks named 1 to 3064"):
        BrainCheng().listing(tmp_path)


def test_a_known_copy_is_named_and_any_other_is_not_taken_for_it(tmp_path, monkeypatch):
    items = Ham10000().listing(ham_copy(tmp_path)).items
    monkeypatch.setattr(Ham10000, "copies", [Copy(signature(items), "some/one", "abc1234", "it is small")])
    named = "Not the official dataset: this is the copy of ham10000 in github.com/some/one at abc1234, and it is small."
    assert named in prepared("ham10000", tmp_path).notes
    original = items[1].image.read_bytes()
    items[1].image.write_bytes(original + b"\0")
    assert "was not compared with the official data" in Ham10000().listing(tmp_path).notes[0]
    items[1].image.write_bytes(original)
    (tmp_path / "HAM10000_metadata").write_text(SHEET.replace("bkl", "mel"))
    assert "was not compared with the official data" in Ham10000().listing(tmp_path).notes[0]


def test_one_folder_holds_several_datasets(tmp_path):
    ham_copy(tmp_path / "ham10000")
    unpacked(tmp_path / "a backup", blood_cells())
    unpacked(tmp_path / "pbc" / "deeper", blood_cells())
    assert [kind().is_present(tmp_path) for kind in (Ham10000, Pbc, Odir, KneeOa)] == [True, True, False, False]
    assert Pbc().root(tmp_path) == tmp_path / "pbc" / "deeper" / "PBC_dataset_normal_DIB"
    assert not Pbc().is_present(tmp_path / "nowhere")
    assert "bench cache fill --dataset odir" in Odir().how_to_get() and "kaggle.com/datasets/" in Odir().how_to_get()
