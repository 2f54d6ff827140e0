import numpy as np
import pytest

import cbirbench
from cbirbench_datasets.npz import read_medmnist
from support import picture, prepared


def arrays(**changed):
    """As in breastmnist.npz: grey images, and a column of class numbers."""
    stored = {}
    for first, part in enumerate(("train", "val", "test")):
        stored[f"{part}_images"] = np.stack([picture(n % 2, 10 * first + n, 28, grey=True) for n in range(6)])
        stored[f"{part}_labels"] = (np.arange(6, dtype=np.uint8) % 2)[:, None]
    return {name: values for name, values in (stored | changed).items() if values is not None}


def test_a_medmnist_file_gives_a_board_on_its_own_split(bench, flags):
    np.savez_compressed("m.npz", **arrays())
    (row,) = bench("run", "--methods", "lsh", *flags[2:], "--dataset", "m.npz", "--format", "json").json
    parts = bench("audit", "m.npz", "--format", "json").json["parts"]
    assert row["split"] == "given" and parts == {part: {"0": 3, "1": 3} for part in ("test", "train", "validation")}
    assert "Added 18 images" in bench("index", "m.npz", "--from", "lsh").out
    assert "Added 0 images" in bench("index", "m.npz").out


@pytest.mark.parametrize("in_memory", [0, 1 << 20])
def test_images_keep_their_pixels_and_classes_may_be_named(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr("cbirbench_datasets.npz._MOST_BYTES_IN_MEMORY", in_memory)
    np.savez_compressed("m.npz", **arrays())
    item = next(i for i in read_medmnist(tmp_path / "m.npz", ["benign", "malignant"]).items if i.id == "test/000003")
    assert item.labels == ("malignant",) and np.array_equal(item.image, picture(1, 23, 28, grey=True))


def test_several_labels_patients_and_channels_first():
    images = np.stack([picture(0, n).transpose(2, 0, 1) for n in range(3)])
    np.savez("m.npz", images=images, labels=[[1, 1], [0, 0], [0, 1]], groups=["p1", "p2", "p1"])
    items = prepared("m.npz").items
    assert [(i.labels, i.group) for i in items] == [(("0", "1"), "p1"), (("none",), "p2"), (("1",), "p1")]
    assert np.array_equal(items[1].image, picture(0, 1))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"test_labels": None}, "has test_images but no test_labels"),
        ({"test_labels": np.zeros(5)}, r"shape \(5,\), and there are 6 images"),
        ({"test_labels": np.full(6, 0.5)}, "a class number"),
        ({"test_labels": np.array([{}] * 6)}, "never unpickled"),
        ({"test_images": np.zeros((6, 28, 28, 28))}, "volumes"),
        (dict.fromkeys(["train_images", "val_images", "test_images"]), "--embeddings"),
    ],
)
def test_other_arrays_are_refused_with_the_cause(changed, message):
    np.savez("m.npz", **arrays(**changed))
    with pytest.raises(cbirbench.InputError, match=message):
        prepared("m.npz")
