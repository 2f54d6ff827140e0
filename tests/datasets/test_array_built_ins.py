"""MedMNIST and CIFAR-10, on stand-ins of their downloads."""

import io
import tarfile

import numpy as np
import pytest

from archives import serve
from cbirbench import InputError, Item, Side
from cbirbench.data.splits import make_split
from cbirbench.registry.plugins import Registry
from cbirbench_datasets.cifar10 import Cifar10
from support import prepared

CIFAR_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def built_in(name):
    return Registry(groups=["cbirbench.datasets"]).get("dataset", name)


def medmnist_file(labels, shape):
    images = np.random.default_rng(0).integers(256, size=(3, len(labels), *shape), dtype=np.uint8)
    arrays = {}
    for part, own in zip(("test", "train", "val"), images, strict=True):
        arrays |= {f"{part}_images": own, f"{part}_labels": np.array(labels, np.uint8)}
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue(), images


def test_chestmnist_has_several_labels_or_no_finding(server, monkeypatch):
    labels = np.zeros((2, 14))
    labels[0, [1, 13]] = 1
    serve(server, monkeypatch, built_in("chestmnist"), [medmnist_file(labels, (28, 28))[0]])
    data = prepared("chestmnist")
    assert [item.labels for item in data.items[:2]] == [("cardiomegaly", "hernia"), ("none",)]
    assert [item.part for item in data.items[::2]] == ["test", "train", "validation"]
    assert data.notes == ("Not the official dataset: this copy has 6 of 112,120 images.",)


@pytest.mark.parametrize("size", [64, 128, 224])
def test_a_larger_medmnist_is_a_file_of_its_own(server, monkeypatch, size):
    kind = built_in(f"bloodmnist-{size}")
    assert kind.downloads[0].url == f"https://zenodo.org/records/10519652/files/bloodmnist_{size}.npz?download=1"
    content, images = medmnist_file([[0], [7]], (size, size, 3))
    serve(server, monkeypatch, kind, [content])
    data = prepared(kind.name, size=None)
    assert data.classes == ("basophil", "platelet") and not built_in("bloodmnist")().is_present(None)
    assert np.array_equal(data.images.pixels(data.image_size, np.arange(2))[:], images[0])


def test_a_medmnist_file_is_checked_against_its_checksum(server, monkeypatch, tmp_path):
    kind, content = built_in("retinamnist"), medmnist_file([[0], [4]], (28, 28, 3))[0]
    (tmp_path / "retinamnist.npz").write_bytes(content)
    assert kind().listing(tmp_path).notes == ["Not the official dataset: this retinamnist.npz has another checksum."]
    with pytest.raises(InputError, match=r"holds the file retinamnist_64\.npz"):
        built_in("retinamnist-64")().listing(tmp_path)
    serve(server, monkeypatch, kind, [content])
    assert not kind().listing(tmp_path).notes


def test_lists_name_each_medmnist_once(bench):
    assert len([line for line in bench("list").out.splitlines() if line.split()[:1] == ["dermamnist"]]) == 1
    assert "dermamnist-" not in bench("list").out + bench("audit", "dermamnst").err
    listed = {entry["name"]: entry for entry in bench("list", "--format", "json").json["datasets"]}
    assert sum("variant_of" in entry for entry in listed.values()) == 12 * 3
    assert listed["dermamnist-224"]["licence"] == "CC BY-NC 4.0"


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def cifar_batches(images):
    """A record is its label, and then the red, the green and the blue plane."""
    records = [bytes([n % 10]) + b"".join(image[..., c].tobytes() for c in range(3)) for n, image in enumerate(images)]
    names, each = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"], len(images) // 6
    return {f"cifar-10-batches-bin/{name}.bin": b"".join(records[n * each :][:each]) for n, name in enumerate(names)}


def test_cifar10(server, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(600, 32, 32, 3), dtype=np.uint8)
    images[10::10] = images[0]  # every airplane is a copy of the first
    serve(server, monkeypatch, Cifar10, [tarred(cifar_batches(images))])
    data = prepared("cifar10")
    assert (data.items[9].id, data.items[9].labels, data.items[9].part) == ("test/00009", ("truck",), "test")
    assert np.array_equal(data.images.pixels(32, np.arange(600))[:], np.roll(images, 100, axis=0))
    splits = [make_split(data, name, 0) for name in ("cifar10", "cifar10-1", "cifar10-2", "given")]
    sizes = [(len(split.train), len(split.database), len(split.queries)) for split in splits]
    assert sizes == [(50, 540, 10), (50, 590, 10), (500, 500, 100), (500, 500, 90)]
    assert [np.isin(split.train, split.database).mean() for split in splits] == [0, 1, 1, 1]
    assert "1 of its 10 queries are exact copies" in splits[0].notes[0]


def test_the_hashing_protocols_take_the_papers_counts_from_each_class():
    labels = np.arange(60_000) % 10
    splits = Cifar10().splits([Item(str(n), None, (CIFAR_CLASSES[label],)) for n, label in enumerate(labels)])
    expected = {
        "cifar10": {Side.QUERY: 100, Side.TRAINING: 500, Side.DATABASE: 5400},
        "cifar10-1": {Side.QUERY: 100, Side.BOTH: 500, Side.DATABASE: 5400},
        "cifar10-2": {Side.QUERY: 1000, Side.BOTH: 5000},
    }
    for name, counts in expected.items():
        assert len({sides.tobytes() for sides in splits[name]}) == 10
        for side, count in counts.items():
            assert np.bincount(labels[splits[name][3] == side]).tolist() == [count] * 10


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: b"\x0a" + data[1:]])
def test_a_damaged_batch_of_cifar10_is_refused(tmp_path, damage):
    for name, data in cifar_batches(np.zeros((6, 32, 32, 3), np.uint8)).items():
        (tmp_path / name.partition("/")[2]).write_bytes(damage(data) if "test" in name else data)
    with pytest.raises(InputError, match=r"test_batch\.bin is missing or damaged"):
        Cifar10().listing(tmp_path)


def test_the_pickled_version_of_cifar10_is_refused(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(b"\x80\x02}.")
    with pytest.raises(InputError, match="the Python version is pickled, and not read"):
        Cifar10().listing(tmp_path)
