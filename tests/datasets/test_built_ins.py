"""Each loader, on a generated stand-in of its official archive that is served from this machine."""

import gzip
import io
import shutil
import zipfile

import numpy as np
import pytest

import cbirbench
from archives import encoded, serve, serve_kaggle, zipped
from cbirbench import Item
from cbirbench.data.splits import make_split, split_names
from cbirbench_datasets import kather
from cbirbench_datasets.brain_cheng import BrainCheng
from cbirbench_datasets.fashion_mnist import FashionMnist
from support import BACKBONE, picture, prepared, real_data


def serve_kather(server, monkeypatch):
    classes = ["01_TUMOR", "02_STROMA", "03_COMPLEX", "04_LYMPHO", "05_DEBRIS", "06_MUCOSA", "07_ADIPOSE", "08_EMPTY"]
    tiles = {
        f"Kather_texture_2016_image_tiles_5000/{name}/{n}_CRC-Prim-HE-{n:02}_009.tif_Row_1_Col_1.tif": encoded(
            picture(label, n), "TIFF"
        )
        for label, name in enumerate(classes)
        for n in range(1, 11)
    }
    serve(server, monkeypatch, kather.Kather, [zipped(tiles)])
    monkeypatch.setattr(kather.Kather, "official_size", 80)
    monkeypatch.setattr(kather, "shipped_queries", lambda name, items: [np.arange(80) % 3 == 0])


def serve_brain_tumor_4(server, monkeypatch):
    files = {
        f"{part}/{name}_tumor/image({n}).jpg": encoded(picture(label, n), "JPEG")
        for label, name in enumerate(["glioma", "meningioma", "no", "pituitary"])
        for part, numbers in {"Training": range(4), "Testing": range(3, 6)}.items()
        for n in numbers
    }
    serve_kaggle(server, monkeypatch, files)


def test_kather(server, monkeypatch):
    serve_kather(server, monkeypatch)
    data = prepared("kather")
    assert (len(data), len(data.classes), split_names(data)[0]) == (80, 8, "folds")
    folds = [{data.items[row].group for row in make_split(data, "folds", n).queries} for n in range(5)]
    assert [len(slides) for slides in folds] == [2] * 5 and len(set.union(*folds)) == 10
    assert "Not the official dataset" in data.notes[0]
    assert "both sides of the split: 10" in make_split(data, "random", 0).notes[0]
    by_slide = make_split(data, "by-slide", 0)
    assert {data.items[row].group for row in by_slide.queries} == {"03", "09", "10"} and not by_slide.notes


def test_kather_is_split_by_slide_unless_its_papers_split_is_asked_for(server, monkeypatch, bench, flags):
    serve_kather(server, monkeypatch)
    command = "run", "--methods", "lsh", *flags[2:], "--dataset", "kather", "--format", "json"
    default, papers = bench(*command), bench(*command, "--split", "random")
    assert (default.json[0]["repeats"], default.json[0]["notes"].count("both sides")) == (5, 0)
    assert "Split by slide" in default.err and "give --split random" in default.err
    assert papers.json[0]["queries"] == 27 and "both sides of the split: 10" in papers.json[0]["notes"]


def test_other_names_do_not_get_kathers_splits():
    with pytest.raises(cbirbench.InputError, match="do not have the names of the kather dataset"):
        kather.Kather().splits([Item(str(n), None, ("a",)) for n in range(5000)])


def test_brain_tumor_4(server, monkeypatch):
    serve_brain_tumor_4(server, monkeypatch)
    data = prepared("brain-tumor-4")
    assert [len(make_split(data, name, 0).queries) for name in (split_names(data)[0], "official")] == [8, 12]
    assert "this copy has 28 of 3,264" in data.notes[0]


def test_covid_qu_ex(server, monkeypatch):
    files = {}
    for n, part in enumerate(["Train", "Val", "Test"]):
        for label, name in enumerate(["COVID-19", "Non-COVID", "Normal"]):
            kinds = {"images": picture(label, n, grey=True), "lung masks": np.full((32, 32), 255, np.uint8)}
            for half, more in {
                "Lung": {},
                "Infection": {"infection masks": kinds["lung masks"] * (label == 0)},
            }.items():
                root = f"{half} Segmentation Data/" * 2
                files |= {f"{root}{part}/{name}/{k}/x.png": encoded(v, "PNG") for k, v in (kinds | more).items()}
    serve_kaggle(server, monkeypatch, files)
    data = prepared("covid-qu-ex")
    assert [item.part for item in data.items[::3]] == ["test", "train", "validation"]
    assert data.images.masks(32, np.arange(9))[:].any(axis=(1, 2, 3)).tolist() == [True, False, False] * 3


def test_kimia_path960(server, monkeypatch):
    names = [f"{letter}{n}" for letter in "ABCDEFGHIJKLMNOPQRST" for n in range(1, 49)]
    files = {f"KIMIA_Path_960/{name}.tif": encoded(picture(0, n, 8)[:5], "TIFF") for n, name in enumerate(names)}
    serve_kaggle(server, monkeypatch, files)
    data = prepared("kimia-path960")
    assert np.bincount(data.labels).tolist() == [48] * 20 and not data.notes


def test_kimia_path24c(tmp_path):
    with pytest.raises(cbirbench.InputError, match=r"cannot be downloaded for you.*--data-dir"):
        prepared("kimia-path24c")
    roots = {"Training-patches/Training": range(2), "Test-patches-MostUsed": [2]}
    files = {f"K/{r}/s{s}/{n}.jpg": encoded(picture(s, n), "JPEG") for r in roots for s in range(24) for n in roots[r]}
    zipfile.ZipFile(io.BytesIO(zipped(files))).extractall(tmp_path / "kimia-path24c")
    (tmp_path / "another" / "train").mkdir(parents=True)
    data = prepared("kimia-path24c", tmp_path)
    split = make_split(data, "given", 0)
    assert (len(data.classes), len(split.train), len(split.queries)) == (24, 48, 24)


def test_brain_cheng(server, monkeypatch):
    h5py = pytest.importorskip("h5py")

    def mat(fields):
        with h5py.File(buffer := io.BytesIO(), "w", userblock_size=512) as file:
            for name, value in fields.items():
                file[name] = np.atleast_2d(value).T
        return buffer.getvalue()

    def one(n):
        image = (
            np.tile(np.arange(32, dtype=np.int16) * 100, (32, 1)) + (np.arange(1024).reshape(32, 32) == 100 + n) * 99
        )
        fields = {"image": image, "tumorMask": (image < 500).astype("u1"), "label": float(n % 3 + 1)}
        return mat({f"cjdata/{k}": v for k, v in (fields | {"PID": np.array([77, 48 + (n - 1) // 2], "u2")}).items()})

    parts = [zipped({f"{n}.mat": one(n) for n in range(start, start + 5)}) for start in (1, 6, 11, 16)]
    serve(server, monkeypatch, BrainCheng, [*parts, mat({"cvind": np.arange(20) // 4 + 1.0})])
    data = prepared("brain-cheng")
    third = next(row for row, item in enumerate(data.items) if item.id == "3")
    item = data.items[third]
    assert (item.labels, item.group, item.fold) == (("meningioma",), "M1", "1")
    assert data.images.pixels(32, np.arange(20))[third][0, [0, 31], 0].tolist() == [0, 255]
    assert data.images.masks(32, np.arange(20))[third][31, [4, 5], 0].tolist() == [255, 0]


def test_fashion_mnist(server, monkeypatch):
    def idx(array):
        return gzip.compress(bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes())

    images, labels = np.array([picture(n % 10, n, 28, grey=True) for n in range(30)]), np.arange(30, dtype="u1") % 10
    serve(server, monkeypatch, FashionMnist, map(idx, [images[:20], labels[:20], images[20:], labels[20:]]))
    data = prepared("fashion-mnist", size=28)
    assert (data.items[9].id, data.items[9].labels, data.items[9].part) == (
        "test/00009",
        ("Ankle boot",),
        "test",
    )
    assert np.array_equal(data.images.pixels(28, np.arange(10))[:][..., 0], images[20:])


def test_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    data, digits = prepared("digits", size=16), load_digits()
    assert np.array_equal(data.labels, digits.target) and not data.notes
    assert abs(np.array([item.image for item in data.items]) - digits.images * 255 / 16).max() <= 0.5
    splits = [make_split(data, "random", n) for n in range(6)]
    assert len({split.digest for split in splits}) == 5 and splits[5].digest == splits[0].digest
    assert {(len(split.train), len(split.queries)) for split in splits} == {(1258, 539)}


def test_the_real_kather_has_five_shipped_splits():
    data = prepared("kather", real_data("kather"))
    counts = {tuple(np.bincount(data.labels[make_split(data, "random", n).queries])) for n in range(5)}
    assert counts == {(188, 187) * 4} and not data.notes


@pytest.mark.parametrize(("name", "prepare"), [("kather", serve_kather), ("brain-tumor-4", serve_brain_tumor_4)])
@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:5000] + bytes(900) + b[5900:]])
def test_a_bad_download_leaves_nothing_that_is_trusted(server, monkeypatch, empty_cache, name, prepare, damage):
    prepare(server, monkeypatch)
    server.damage = damage
    with pytest.raises(cbirbench.InputError, match=r"could not be downloaded.*--data-dir"):
        prepared(name)
    assert not [file for file in empty_cache.rglob("*") if file.is_file() and file.suffix != ".lock"]
    server.damage = bytes
    assert len(prepared(name)) == {"kather": 80, "brain-tumor-4": 28}[name]


def test_a_filled_cache_can_be_copied_to_a_machine_with_no_network(server, monkeypatch, bench, weights, tmp_path):
    serve_kather(server, monkeypatch)
    with monkeypatch.context() as hub:
        hub.setattr("huggingface_hub.hf_hub_download", lambda repository, name: weights)
        assert bench("cache", "fill", "--dataset", "kather", "--backbone", BACKBONE).status == 0
    server.files.clear()
    monkeypatch.setenv("CBIRBENCH_CACHE", str(shutil.move(tmp_path / "cache", tmp_path / "copy")))
    options = {"dataset": "kather", "backbone": BACKBONE, "image_size": 32, "epochs": 1}
    assert cbirbench.run(["haqdh", "lsh"], **options)["queries"].tolist() == [80, 80]  # pooled over five folds

    (tmp_path / "copy" / "images").mkdir()
    sizes = bench("cache", "--format", "json").json["bytes"]
    assert [section for section, size in sizes.items() if not size] == ["archives"]
    assert bench("cache", "clear", "features").status == 0 and bench("cache", "clear", "..").status == 2
    sizes = bench("cache", "--format", "json").json["bytes"]
    assert [section for section, size in sizes.items() if not size] == ["archives", "features"]
    assert bench("cache", "clear").status == 0 and [path.name for path in (tmp_path / "copy").iterdir()] == ["images"]
