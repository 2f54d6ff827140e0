"""Nothing that is damaged or out of date is read from the image cache."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

import cbirbench
from support import stored_codes


def zeroed(file):
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


DAMAGE = {"zeroed": zeroed, "cut off": lambda file: os.truncate(file, file.stat().st_size // 2), "missing": Path.unlink}


@pytest.mark.parametrize("name", ["32/*/pixels", "32/*/lengths.npy", "facts/*/facts.json", "copies/*/value.json"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_made_again(small, empty_cache, capsys, name, damage):
    options = small | {"protocol": "finetune", "epochs": 1}
    cbirbench.run(["dsh"], **options, out="first")
    (file,) = empty_cache.glob(f"cbirbench-images/*/{name}")
    DAMAGE[damage](file)
    cbirbench.run(["dsh"], **options, out="second")
    assert stored_codes("first") == stored_codes("second") and "being made again" in capsys.readouterr().err


def test_a_read_only_cache_that_lacks_the_images_says_what_to_do(bench, images, empty_cache, monkeypatch):
    def refuse(path, *arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(Path, "mkdir", refuse)
    ended = bench("audit", images)
    assert ended.status == 2 and "read-only" in ended.err and "CBIRBENCH_CACHE" in ended.err


READER = """
from pathlib import Path
import numpy as np
from cbirbench import Dataset, Embedded, Item, Listing, hookimpl

def read(path):
    return np.load(path)[{plane}]

class Planes(Dataset):
    def listing(self, data_dir):
        files = sorted(Path().absolute().glob("*.npy"))
        return Listing([Item(file.stem, Embedded(file, read), ("ab"[n % 2],)) for n, file in enumerate(files)])

@hookimpl
def register():
    return [Planes]
"""


def test_an_edited_reader_reads_again(bench):
    for number in range(6):
        np.save(f"{number}.npy", np.stack([np.full((8, 8), number), np.full((8, 8), number // 2)]).astype(np.uint8))
    for plane, distinct in ((0, 6), (1, 3)):
        Path("planes.py").write_text(READER.format(plane=plane))
        assert bench("audit", "planes", "--plugin", "planes.py", "--format", "json").json["distinct_images"] == distinct


def test_a_section_that_is_a_link_is_not_cleared(bench, empty_cache, tmp_path):
    (tmp_path / "large disk").mkdir()
    (tmp_path / "large disk/notes.txt").write_text("mine")
    empty_cache.mkdir(exist_ok=True)
    (empty_cache / "cbirbench-images").symlink_to(tmp_path / "large disk")
    ended = bench("cache", "clear")
    assert ended.status == 2 and "is a link" in ended.err
    assert (empty_cache / "cbirbench-images/notes.txt").read_text() == "mine"
