import sys

import h5py
import numpy as np
import pandas
import pytest
import torch

from cbirbench import InputError, Layout
from cbirbench.data import array_files
from cbirbench.data.matrices import open_matrix
from cbirbench.data.prepared import list_items, prepare
from cbirbench.registry.plugins import Registry

VALUES = np.arange(15, dtype=np.float32).reshape(5, 3)
IDS = ["e", "b", "d", "a", "c"]


def hdf5(file, **arrays):
    with h5py.File(file, "w") as opened:
        opened.update(arrays)


WRITERS = {
    "plain.npy": lambda file: np.save(file, VALUES),
    "by-column.npy": lambda file: np.save(file, np.asfortranarray(VALUES)),
    "big-endian.npy": lambda file: np.save(file, VALUES.astype(">f8")),
    "plain.npz": lambda file: np.savez(file, VALUES, labels=np.array(IDS, object)),
    "packed.npz": lambda file: np.savez_compressed(file, x=np.asfortranarray(VALUES), ids=IDS),
    "slide.h5": lambda file: hdf5(file, features=VALUES, coords=np.ones((5, 2), int), ids=IDS),
    "tensor.pt": lambda file: torch.save(torch.tensor(VALUES).bfloat16().requires_grad_(), file),
    "named.pt": lambda file: torch.save({"x": torch.tensor(VALUES), "paths": IDS, "epoch": 3}, file),
    "by-id.pt": lambda file: torch.save(dict(zip(IDS, torch.tensor(VALUES), strict=True)), file),
    "batches.pt": lambda file: torch.save(dict(zip(IDS, torch.tensor(VALUES)[:, None], strict=True)), file),
    "batches.npy": lambda file: np.save(file, VALUES[:, None]),
    "pooled.h5": lambda file: hdf5(file, features=VALUES[..., None, None]),
    "lists.parquet": lambda file: pandas.DataFrame({"id": IDS, "x": list(VALUES)}).to_parquet(file),
    "wide.parquet": lambda file: pandas.DataFrame(VALUES).add_prefix("f").assign(age=1.5, id=IDS).to_parquet(file),
}


def listing_of(tmp_path, text):
    (tmp_path / "sheet.csv").write_text(text)
    dataset = Registry(groups=["cbirbench.datasets"]).dataset(tmp_path / "sheet.csv", Layout())
    return dataset, list_items(dataset, None, needs_images=False)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_read_in_blocks(name, tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "_VALUES_IN_A_BLOCK", 6)
    WRITERS[name](tmp_path / name)
    matrix = open_matrix(name)
    assert [block.tolist() for block in matrix.blocks()] == [VALUES[i : i + 2].tolist() for i in (0, 2, 4)]
    _, listing = listing_of(tmp_path, "id,label\n" + "".join(f"{id},x\n" for id in IDS))
    assert matrix.rows_of(listing).tolist() == [3, 1, 4, 2, 0]


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_was_cut_short_is_refused(name, tmp_path):
    WRITERS[name](file := tmp_path / name)
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match="damaged"):
        list(open_matrix(file).blocks())


@pytest.mark.parametrize("spelling", ["scans/{}.png", "scans\\{}.png", "{}", "/data/scans/{}.png"])
def test_ids_join_the_rows_to_the_sheet(spelling, tmp_path):
    _, listing = listing_of(tmp_path, "image,label\n" + "".join(f"scans/{id}.png,x\n" for id in "cabed"))
    matrix = open_matrix({"x": VALUES, "ids": [spelling.format(id) for id in IDS]})
    assert matrix.rows_of(listing).tolist() == [3, 1, 4, 2, 0]
    assert open_matrix(VALUES).rows_of(listing).tolist() == [1, 2, 0, 4, 3]


def test_a_sheet_needs_no_images(tmp_path):
    dataset, listing = listing_of(tmp_path, "label,patient\n" + "".join(f"c{n % 2},p{n // 4}\n" for n in range(12)))
    data = prepare(dataset, listing, None, identical=np.array([5, 1, 5, *range(10, 19)]))
    assert not data.has_images
    assert data.labels.tolist() == [0, 1] * 6
    assert data.groups.tolist() == [0] * 4 + [4] * 4 + [8] * 4
    assert data.copies.tolist() == [0, 1, 0, *range(3, 12)]
    with pytest.raises(InputError, match="columns image"):
        list_items(dataset, None)


def test_an_id_column_with_repeats_may_hold_patients(tmp_path):
    with pytest.raises(InputError, match="--columns group=ID"):
        listing_of(tmp_path, "ID,label\n1,a\n1,b\n2,a\n")


def test_no_file_is_unpickled(tmp_path):
    np.save("objects.npy", np.array([{}, {}]))
    torch.save({"x": VALUES}, "objects.pt")
    for name in ("objects.npy", "objects.pt"):
        with pytest.raises(InputError, match="never unpickled"):
            open_matrix(name)


@pytest.mark.parametrize(("name", "module"), [("slide.h5", "h5py"), ("lists.parquet", "pyarrow.parquet")])
def test_a_missing_extra_is_named(name, module, monkeypatch):
    WRITERS[name](name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r"cbirbench\[embeddings\]"):
        open_matrix(name)
