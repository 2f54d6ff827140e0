import shutil
import zipfile
from pathlib import Path

import pytest

import cbirbench
from support import class_folders, prepared


@pytest.mark.parametrize(("root", "base"), [("d", "."), (".", "d")])
def test_a_zip_is_the_same_dataset_as_its_folder_and_a_damaged_copy_is_unpacked_again(root, base):
    class_folders(Path("d"), ["bénin", "malin"], each=2)
    Path("d/m.csv").write_text("image,patient\nbénin/0,p\nbénin/1,p\nmalin/0,q\nmalin/1,q\n", "utf-8")
    shutil.make_archive("a", "zip", root, base)
    data = prepared("a.zip")
    assert data.fingerprint == prepared("d").fingerprint and data.groups.tolist() == [0, 0, 2, 2]
    data.items[0].image.write_bytes(b"")
    assert prepared("a.zip").fingerprint == data.fingerprint


def test_a_zip_runs_audits_and_indexes(bench, flags, images):
    shutil.make_archive("a", "zip", images)
    assert bench("run", "--methods", "lsh", *flags[2:], "--dataset", "a.zip").status == 0
    assert bench("audit", "a.zip", "--format", "json").json["classes"] == {"a": 20, "b": 20, "c": 20}
    assert "Added 60 images" in bench("index", "a.zip", "--from", "lsh").out


def test_a_zip_of_images_and_their_sheet_is_read_by_the_sheet():
    class_folders(Path("d"), ["images"], each=2)
    Path("d/m.csv").write_text("id_code,diagnosis\n0,a\n1,b\n")
    shutil.make_archive("a", "zip", ".", "d")
    with pytest.raises(cbirbench.InputError, match="--columns image=id_code,label=diagnosis"):
        prepared("a.zip")
    assert prepared("a.zip", columns={"image": "id_code", "label": "diagnosis"}).classes == ("a", "b")


@pytest.mark.parametrize("name", ["../out.png", "a/../../out.png", "..\\out.png", "{}/out.png", "a/C:out.png", "link"])
def test_a_path_that_leaves_the_archive_is_refused_before_anything_is_written(tmp_path, empty_cache, name):
    member = zipfile.ZipInfo(name.format(tmp_path))
    member.external_attr = (0o120777 if name == "link" else 0o100644) << 16
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr(member, "..")
    with pytest.raises(cbirbench.InputError, match=r"leads? out of it"):
        prepared("a.zip")
    assert [file.name for file in tmp_path.rglob("*")] == ["a.zip"]


@pytest.mark.parametrize("name", ["a.zip", "a.xlsx"])
def test_an_archive_that_would_expand_without_limit_is_refused(monkeypatch, name):
    monkeypatch.setattr("cbirbench.data.archives._ALWAYS_ALLOWED", 1000)
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/1.png", bytes(1_000_000))
    with pytest.raises(cbirbench.InputError, match="would expand to 1,000,000 bytes"):
        prepared(name)


def test_an_archive_that_understates_its_size_leaves_nothing_behind(empty_cache):
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/1.png", bytes(1_000_000))
        archive.infolist()[0].file_size = 10
    with pytest.raises(cbirbench.InputError, match=r"cannot be unpacked at 'a/1\.png'"):
        prepared("a.zip")
    assert not list(empty_cache.rglob("*.png"))
