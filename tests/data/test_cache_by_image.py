"""An image is decoded once, whichever datasets it is in and whatever its name."""

import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbirbench
from cbirbench import Item
from cbirbench.data import image_keys, pixels, resizing
from cbirbench.data.pixels import ImageCache, UnreadableImages
from cbirbench.io import segments
from support import picture

SIZE = 32
pytestmark = pytest.mark.usefixtures("empty_cache")


def spy(monkeypatch, module, name):
    """The first argument of each call."""
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *call: calls.append(call[0]) or real(*call))
    return calls


@pytest.fixture
def decoded(monkeypatch):
    return spy(monkeypatch, pixels, "decode_item")


@pytest.fixture(params=["old files", "files just written"])
def age(request, monkeypatch):
    """Only old files are known by their times."""
    if request.param == "old files":
        monkeypatch.setattr(image_keys, "_CLOCK_STEP", 0)


def saved(number, name=None):
    """Every third is grey, and all those in colour have the same number of bytes."""
    file = Path(f"{number if name is None else name}.bmp").absolute()
    if file.exists():
        time.sleep(0.03)  # one step of the file system's clock
    Image.fromarray(picture(number % 3, number, SIZE, grey=number % 3 == 2)).save(file)
    return file


def cache_of(files):
    return ImageCache([Item(file.stem, file, ("a",)) for file in files])


def read(files):
    """Through the cache, and checked against Pillow."""
    cache = cache_of(files)
    facts = cache.facts(SIZE)
    expected = [np.asarray(Image.open(file).convert("RGB")) for file in files]
    assert np.array_equal(cache.pixels(SIZE, np.arange(len(files)))[:], expected)
    return facts


def names(items):
    return sorted(item.id for item in items)


def pixel_bytes(cache):
    return sum(file.stat().st_size for file in cache.glob("cbirbench-images/*/*/*/pixels"))


def test_only_new_and_edited_files_are_decoded(age, decoded, empty_cache):
    files = list(map(saved, range(9)))
    read(files)
    before, times = pixel_bytes(empty_cache), files[0].stat()
    saved(30, name=0)
    os.utime(files[0], ns=(times.st_atime_ns, times.st_mtime_ns))  # as some editors do
    files[1] = files[1].rename(files[1].with_name("renamed.bmp"))
    files.pop(2).unlink()
    files += [saved(12), Path(shutil.copy(files[3], "copy.bmp")).absolute()]
    decoded.clear()
    facts = read(files)
    assert names(decoded) == ["0", "12"] and pixel_bytes(empty_cache) == before + 2 * 3 * SIZE**2
    shutil.rmtree(empty_cache)
    assert read(files) == facts


def test_samples_and_unions_decode_nothing_and_find_their_own_copies(decoded):
    first, second = list(map(saved, range(5))), list(map(saved, range(5, 9)))
    Image.open(first[1]).transpose(Image.Transpose.ROTATE_90).save(turned := Path("turned.png").absolute())
    assert not read(first).near_copies and not read([*second, turned]).near_copies
    decoded.clear()
    assert [pair[:2] for pair in read([*first, *second, turned]).near_copies] == [[1, 9]]
    assert read([second[2], first[3]]).channels == [3, 3] and not decoded
    assert cache_of([first[2], second[0]]).pixels(SIZE, np.arange(2)).shape == (2, SIZE, SIZE, 1)


def test_old_files_are_not_read_again_but_young_ones_are(monkeypatch):
    files, hashed = list(map(saved, range(4))), spy(monkeypatch, image_keys, "file_digest")
    for step, count in ((1000, 4), (1000, 4), (0, 4), (0, 0)):
        monkeypatch.setattr(image_keys, "_CLOCK_STEP", step)
        hashed.clear()
        cache_of(files)
        assert len(hashed) == count


def test_an_edited_mask_is_read_again(age):
    image, mask = saved(0), Path("mask.png").absolute()
    for columns in (8, 16):
        Image.fromarray(np.tile(np.arange(SIZE) < columns, (SIZE, 1))).save(mask)
        cache = ImageCache([Item("plain", image, ("a",)), Item("masked", image, ("a",), mask)])
        assert (cache.masks(SIZE, np.arange(2))[:] > 0).mean(axis=(1, 2, 3)).tolist() == [0, columns / SIZE]


def test_a_file_that_is_edited_during_a_command_is_not_stored_under_its_old_key(age):
    files = [saved(0), saved(1)]
    cache = cache_of(files)
    saved(30, name=0)
    files[1].touch()
    with pytest.raises(UnreadableImages, match=r"1 file.*\n.*0.bmp or its mask has changed"):
        cache.facts(SIZE)
    assert read([saved(0), files[1]]).channels == [3, 3]


def test_facts_are_found_once_for_all_sizes(monkeypatch, empty_cache):
    files = list(map(saved, range(6)))
    signed, searched = spy(monkeypatch, resizing, "signature"), spy(monkeypatch, pixels, "find_near_copies")
    facts = cache_of(files).facts()
    assert pixel_bytes(empty_cache) == 0
    assert cache_of(files).facts(16) == read(files) == facts and (len(signed), len(searched)) == (6, 1)


def test_embeddings_of_decoded_images_decode_nothing(small, images, decoded):
    cbirbench.run(["pretrained"], **small)
    ids = [f"{file.parent.name}/{file.stem}" for file in images.glob("*/*.png")]
    np.savez("vectors.npz", features=np.random.default_rng(0).normal(size=(60, 8)), ids=ids)
    cbirbench.run(["pretrained"], dataset=images, embeddings="vectors.npz")
    assert len(decoded) == 60


@pytest.mark.parametrize("size", [0, SIZE])
def test_mending_files_costs_only_those_files(decoded, size):
    files = list(map(saved, range(5)))
    for file in files[:2]:
        file.write_bytes(b"")
    for _ in range(2):
        with pytest.raises(UnreadableImages) as error:
            cache_of([*files, Path("absent.bmp").absolute()]).facts(size)
        assert [name for name, problem in error.value.problems.items() if f"{name}.bmp" in problem] == [*"01", "absent"]
    decoded.clear()
    assert len(cache_of([saved(0), saved(1), *files[2:]]).facts(size).pixels) == 5 and names(decoded) == ["0", "1"]


def test_an_interruption_costs_one_segment(monkeypatch, decoded):
    monkeypatch.setattr(segments, "_IMAGES_IN_A_SEGMENT", 4)
    files, real, calls = list(map(saved, range(10))), pixels.write_pixels, []

    def third_is_interrupted(images, segment):
        real(images, segment)
        calls.append(segment)
        if len(calls) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(pixels, "write_pixels", third_is_interrupted)
    with pytest.raises(KeyboardInterrupt):
        read(files)
    decoded.clear()
    read(files)
    assert names(decoded) == ["8", "9"]


def test_commands_that_overlap_decode_each_image_once(decoded):
    files = list(map(saved, range(20)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, [files[:12], files[6:], files[::2], files]))
    assert names(decoded) == sorted(map(str, range(20)))


def test_a_read_only_cache_serves_a_sample_of_a_copied_folder(age, monkeypatch):
    files = list(map(saved, range(6)))
    read(files)
    copies = [Path(shutil.copy(file, f"copied-{file.name}")).absolute() for file in files[:4]]

    def refuse(path, *arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(Path, "mkdir", refuse)
    assert read(copies).channels == [3, 3, 1, 3]


def test_another_machine_fetches_only_the_images_that_it_lacks(monkeypatch, tmp_path):
    files, asked = list(map(saved, range(6))), []
    stored = cache_of(files).stored(SIZE, np.arange(6))
    expected = cache_of(files).pixels(SIZE, np.arange(6))[:]
    monkeypatch.setenv("CBIRBENCH_CACHE", str(tmp_path / "node"))
    read(files[:4])
    cache = cache_of(files)
    cache.fetch = lambda size: lambda rows: (asked.append(row) or stored[row] for row in rows)
    for file in files:
        file.unlink()
    assert np.array_equal(cache.pixels(SIZE, np.arange(6))[:], expected) and asked == [4, 5]
