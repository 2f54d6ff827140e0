"""Label sheets as public datasets and spreadsheets ship them."""

import re
import shlex
from itertools import combinations
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pytest

import cbirbench
from cbirbench import InputError, Layout
from cbirbench_datasets.manifest import Manifest
from patients import write_patients
from support import class_folders, picture, prepared, save


def listing(text, files=(), columns=None, sheet="m.csv", level=None, data_dir=None):
    """A sheet with no files is read as it is for embeddings."""
    for file in map(Path, [sheet, *files]):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(str(file))
    Path(sheet).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Manifest(Path(sheet).resolve(), Layout.of(level, columns)).read(data_dir, needs_images=bool(files))


def files_of(found):
    return [item.image.resolve().relative_to(Path.cwd()).as_posix() for item in found.items]


def labels_of(found):
    return ["|".join(item.labels) for item in found.items]


def test_sites_are_read_and_only_they_change_the_fingerprint():
    class_folders(Path("d"), "ab", each=2)
    Path("d/m.csv").write_text("image,label,source\na/0.png,a,Graz\na/1.png,a,\nb/0.png,b,Wien\nb/1.png,b,Graz\n")
    without, named = prepared("d/m.csv"), prepared("d/m.csv", columns={"site": "source"})
    assert without.sites is None and named.sites.tolist() == ["Graz", "", "Wien", "Graz"]
    assert prepared("d").fingerprint == without.fingerprint != named.fingerprint


def test_ham10000s_sheet_runs_audits_and_indexes_with_the_option_that_its_error_proposes(bench, flags):
    lines = ["lesion_id,image_id,dx,dx_type,age,sex,localization"]
    for n in range(24):
        save(Path(f"scans/images_part_{n % 2 + 1}/ISIC_{n:07}.jpg"), picture(n // 12, n))
        lines.append(f"HAM_{n // 2},ISIC_{n:07},{['nv', 'mel'][n // 12]},histo,80.0,male,scalp")
    Path("sheets").mkdir(), Path("sheets/ham.csv").write_text("\n".join(lines))
    run = "run", "--methods", "lsh", *flags[2:], "--dataset", "sheets/ham.csv"
    asked = bench(*run)
    assert asked.status == 2 and asked.err.strip().endswith("--columns image=image_id,label=dx,group=lesion_id")
    options = asked.err.split()[-2:]
    assert "give --data-dir" in bench(*run, *options).err
    options += ["--data-dir", "scans"]
    assert bench(*run, *options).status == 0
    audit = bench("audit", "sheets/ham.csv", *options, "--format", "json").json
    assert audit["classes"] == {"mel": 12, "nv": 12} and audit["groups"] == 12
    assert "Added 24 images" in bench("index", "sheets/ham.csv", "--from", "lsh", *options).out
    assert "Added 0 images" in bench("index", "sheets/ham.csv").out


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("id_code,diagnosis\n0a1,0\n0b2,2\n", "--columns image=id_code,label=diagnosis"),
        ("image,MEL,NV\n1,1.0,0.0\n2,0.0,1.0\n", "--columns 'image=image,label=MEL|NV'"),
        ("Path,Sex,Age,No Finding,Edema\n1.jpg,F,68,1.0,\n2.jpg,M,7,,-1.0\n", "'image=Path,label=No Finding|Edema'"),
        ("Bild;Befund\n1.png;gut\n2.png;schlecht\n", "--columns image=Bild,label=Befund"),
        ("Our scans\nfile,class,diagnosis\n1.png,a,x\n2.png,b,y\n", "--columns image=file,label=class"),
        ("mag,filename\n40,b/benign/1.png\n100,b/malignant/2.png\n", "--columns image=filename --class-level 2"),
    ],
)
def test_the_error_proposes_the_option_filled_in(text, option):
    with pytest.raises(InputError, match=re.escape(option)) as error:
        listing(text, ["1.png"])
    words = shlex.split(str(error.value).rpartition("as in ")[2])
    level = words[3] if "--class-level" in words else None
    assert len(set(labels_of(listing(text, columns=words[1], level=level)))) == 2


def test_a_column_a_class_with_minus_one_counted_as_absent():
    found = listing("image,A,B c,age\n1,1.0,,7\n2,1,1,7\n3,-1.0,1.0,7\n4,-1,0,7\n5,0.0,,7\n", columns="label=A|B c")
    assert labels_of(found) == ["A", "A|B c", "B c", "none", "none"]
    assert "A finding that is marked -1 counts as absent. Rows with such a finding: 2." in found.notices
    with pytest.raises(InputError, match=r"line 3: `B` holds '0\.5'"):
        listing("image,A,B\n1,1,0\n2,0,0.5\n", columns="label=A|B")


CHEXPERT = ["train/patient1/view.jpg", "train/patient2/view.jpg"]


@pytest.mark.parametrize(
    ("sheet", "typed", "files"),
    [
        ("CheXpert/train.csv", "CheXpert/{}", "CheXpert/{}"),
        ("renamed/train.csv", "CheXpert/{}", "renamed/{}"),
        ("d/sheets/train.csv", "{}", "d/{}"),
        ("d/train.csv", "{}", "d/wrapper/{}"),
        ("d/train.csv", "/home/someone/data/{}", "d/{}"),
        ("d/train.csv", "../e/{}", "e/{}"),
    ],
)
def test_paths_may_start_above_or_below_the_sheet(sheet, typed, files):
    files = [files.format(path) for path in CHEXPERT]
    text = "Path,label\n" + "".join(f"{typed.format(path)},a\n" for path in CHEXPERT)
    assert files_of(listing(text, files, sheet=sheet)) == files


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["one/1.png", "two/2.JPG", "masks/1.png", ".old/2.png"], ["one/1.png", "two/2.JPG"]),
        (["a/1.png", "b/1.png", "a/2.png", "b/2.png"], ["a/1.png", "b/2.png"]),
        (["train/1.png", "test/1.png", "train/2.png"], "line 2: '1' may be test/1.png or train/1.png"),
        (["1.jpg", "1.png", "2.png"], "line 2: '1' may be 1.jpg or 1.png"),
        (["1.png", "thumbnails/2.png"], "1 file.* not found .*\n  line 3: 2"),
    ],
)
def test_ids_are_found_in_any_folder_but_never_guessed(files, expected):
    text = "image_id,label\n1,a\n2,b\n"
    if isinstance(expected, list):
        assert files_of(listing(text, files)) == expected
    else:
        with pytest.raises(InputError, match=expected):
            listing(text, files)


def test_the_images_in_data_dir_win_over_those_beside_it(tmp_path):
    files = ["large/1.png", "small/1.png"]
    assert files_of(listing("image,label\nlarge/1.png,a\n", files, data_dir=tmp_path / "small")) == files[1:]


def test_a_second_copy_of_a_folder_is_no_ambiguity():
    class_folders(Path("d"), ["PART_1"], each=2), class_folders(Path("d"), ["part_1"], each=2)
    class_folders(Path("d/more"), ["part"], each=2)
    assert files_of(listing("image,label\n0,a\n1,b\n", ["notes.txt"])) == ["d/PART_1/0.png", "d/PART_1/1.png"]


def test_a_path_wins_over_an_id_and_masks_are_found_by_name():
    files = ["x/1.png", "x/2.png", "masks/1.png"]
    found = listing("image_id,path,mask_path,label\n7,x/1.png,1.png,a\n8,x/2.png,,b\n", files)
    assert files_of(found) == files[:2] and [item.mask for item in found.items] == [Path(files[2]).resolve(), None]


@pytest.mark.parametrize(
    ("header", "cells", "columns", "expected"),
    [
        ("is_test", "0 1 0", None, "train test train"),
        ("is_valid", "False True False", None, "train validation train"),
        ("is_training_image", "1 0 1", None, "train test train"),
        ("is_val,is_test", "0,0 1,0 0,1", None, "train validation test"),
        ("train,test", "1,0 0,1 1,0", None, "train test train"),
        ("test", "0 1 0", "split=test", "train test train"),
        ("fold", "train val test", None, "train validation test"),
        ("kfold", "0 1 1.0", None, "0 1 1"),
        ("CV fold", "0 1 2", None, "0 1 2"),
        ("strat_fold,is_test", "0,0 1,0 2,1", "split=none", "0 1 2"),
        ("kfold,is_test", "0,0 1,0 2,1", "split=is_test", "train train test"),
        ("is_test", "0 1 0", "split=none", "None None None"),
        ("scaffold", "0 1 0", None, "None None None"),
    ],
)
def test_columns_that_give_the_split(header, cells, columns, expected):
    text = f"image,label,{header}\n" + "".join(f"{n},a,{row}\n" for n, row in enumerate(cells.split()))
    assert [str(item.part or item.fold) for item in listing(text, columns=columns).items] == expected.split()


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("test", "0 1 0", "--columns split=test"),
        ("partition", "0 1 2", "--columns fold=partition"),
        ("data_split", "A B A", "--columns split=none"),
        ("split", "0 1 2", "--columns fold=split"),
        ("kfold,is_test", "0,0 1,0 2,1", "both `is_test` and `kfold`"),
        ("is_val,is_test", "0,0 1,1 0,1", "line 3: is_val, is_test put this image in 2 parts"),
        ("kfold,x", "0,a ,a 1,a", "line 3: `kfold` is empty"),
    ],
)
def test_a_column_that_may_give_the_split_is_never_ignored(header, cells, message):
    with pytest.raises(InputError, match=message):
        listing(f"image,label,{header}\n" + "".join(f"{n},a,{row}\n" for n, row in enumerate(cells.split())))


@pytest.mark.parametrize("column", ["ID", "animal_id", "EyeID"])
def test_a_column_of_ids_that_repeat_asks(column):
    sheet = write_patients("d", "{i}.png", {column: "{p}"}, each=2)
    with pytest.raises(InputError, match=f"--columns group={column}"):
        prepared(sheet)
    assert len(set(prepared(sheet, columns={"group": column}).groups)) == 12
    assert prepared(sheet, group_from="none").groups is None


def test_a_sheet_among_class_folders_gives_its_folds():
    class_folders(Path("d"), "ab", each=2)
    Path("d/m.csv").write_text("filename,kfold\na/0.png,0\na/1.png,1\nb/0.png,1\nb/1.png,0\n")
    assert [item.fold for item in prepared("d").items] == ["0", "1", "1", "0"]


def breakhis(tested):
    """Eight patients of two images, and a row for each image and fold. `tested` has each fold's test patients."""
    lines = ["fold,mag,grp,filename"]
    for fold, patients in enumerate(tested, 1):
        for patient, number in np.ndindex(8, 2):
            path = f"v1/{['benign', 'malignant'][patient % 2]}/SOB_B_A-14-{patient}-40-{number}.png"
            save(Path("d", path), picture(patient % 2, 2 * patient + number))
            lines.append(f"{fold},40,{'test' if patient in patients else 'train'},{path}")
    Path("d/Folds.csv").write_text("\n".join(lines))


@pytest.mark.parametrize("tested", [[{0, 1, 2, 3}, {4, 5, 6, 7}], [{0, 1}, {1, 2}, {2, 3, 4}]])
def test_a_row_for_each_image_and_fold_gives_those_folds_even_if_they_overlap(bench, flags, tested):
    breakhis(tested)
    export = cbirbench.splits("d/Folds.csv", class_level=2)
    queries = [export["id"][export[name] == "query"] for name in export.filter(like="repeat_")]
    assert [{int(id.split("-")[2]) for id in ids} for ids in queries] == tested and len(export) == 16
    options = "--methods", "lsh", *flags[2:], "--dataset", "d/Folds.csv", "--class-level", 2, "--format", "json"
    (row,) = bench("run", *options).json
    assert (row["split"], row["repeats"]) == ("given", len(tested))


def test_an_image_that_a_fold_lacks_is_refused():
    breakhis([{0, 1}, {2, 3}])
    with pytest.raises(InputError, match="line 17: this image must be listed once for each of the 2 folds"):
        listing(Path("d/Folds.csv").read_text().rpartition("\n")[0], level=2)


WORDS = ["é", "è", "café", "cafè", "Müller", "Möller", "Ödem", "ñ", "œdème", "µm", "à", "€", "Š", "größer"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le"])
def test_the_shortest_sheets_keep_every_letter_of_their_classes_and_patients(encoding):
    for one, other in combinations(WORDS, 2):
        found = listing(f"label,pid\n{one}|x,{other}\n{other},{one}".encode(encoding))
        assert labels_of(found) == [f"{one}|x", other] and list(found.groupings[0].groups.values()) == [other, one]


def test_one_accent_at_the_end_of_a_long_sheet_is_read_and_the_encoding_is_named(capsys):
    text = "label,note\n" + f"a,{'x' * 1000}\n" * 300 + "bénin,\n"
    assert labels_of(listing(text.encode("cp1252")))[-1] == "bénin"
    assert "Windows-1252. If 'bénin' looks wrong" in capsys.readouterr().err


@pytest.mark.parametrize("row", ["{},p\n", "a,{}\n"])
@pytest.mark.parametrize("word", ["bénin", "città"])
def test_files_that_were_joined_in_two_encodings_never_split_a_class_or_a_patient(row, word):
    row = row.format(word)
    with pytest.raises(InputError, match="one word in two encodings"):
        listing(b"label,patient\n" + row.encode("utf-8") + row.encode("cp1252"))


def test_a_stray_quote_in_an_ignored_column_cannot_swallow_rows():
    assert len(listing('image,label,note\n1,a,"two\nlines"\n2,b,5" wide\n').items) == 2
    with pytest.raises(InputError, match=r"line 2: .*quote left open"):
        listing('image,label,note\n1,a,"big\n2,b,\n3,b,"small\n')


def test_a_label_may_be_written_as_both_1_and_1_point_0():
    assert labels_of(listing("image,label\n1,1\n2,1.0\n3,01\n4,2.0\n")) == ["1", "1", "01", "2.0"]


def test_ids_that_were_saved_as_real_numbers_are_read_unless_they_lost_digits():
    found = listing("image,label,pid\n1008.0,a,12\n1.009E+03,b,1.20E+01\n", ["1008.png", "1009.png"])
    assert found.groupings[0].groups == {"1008": "12", "1009": "12"}
    with pytest.raises(InputError, match="a spreadsheet has rounded"):
        listing("label,MRN\na,1.23457E+11\nb,1.23457E+11\n")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("Crohn's,p\nCrohn\u2019s,q\n", "typography"),
        ("a,P-1\nb,P\u20131\n", "typography"),
        ("a,p\n#N/A,q\n", "line 3: `label` holds '#N/A'"),
    ],
)
def test_what_a_spreadsheet_does_to_a_cell_makes_no_new_class_or_patient(rows, message):
    with pytest.raises(InputError, match=message):
        listing(f"label,pid\n{rows}")


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["These are our scans."])
    cells = book.create_sheet("labels")
    for row in [["Study 4"], [], [None, "Image", "Label", "Patient\nID"], [None, 7, 1.0, 10**12], [None, "é", "NA", 2]]:
        cells.append(row)
    cells["B4"].number_format = "000"
    return book


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    workbook().save("m.xlsx")
    Path("007.png").touch(), Path("é.png").touch()
    found = Manifest(tmp_path / "m.xlsx").read()
    assert labels_of(found) == ["1", "NA"] and found.groupings[0].groups == {"007": "1000000000000", "é": "2"}


def test_a_workbook_with_two_tables_or_none_is_refused(tmp_path):
    book = workbook()
    book.copy_worksheet(book["labels"])
    book.save("two.xlsx"), Path("none.xlsx").write_text("image,label\n")
    for name, message in {"two.xlsx": "several worksheets", "none.xlsx": r"not a \.xlsx file"}.items():
        with pytest.raises(InputError, match=message):
            Manifest(tmp_path / name).read()


def test_a_dataframe_is_the_same_dataset_as_its_sheet(bench, small, images):
    files = sorted(images.rglob("*.png"))
    frame = pandas.DataFrame({"dx": [[file.parent.name] for file in files], "pid": np.arange(60) // 2 * 1.0})
    frame.index = pandas.Index([file.relative_to(images) for file in files], name="file")
    frame.assign(dx=frame["dx"].str[0], pid=frame["pid"].astype(int)).to_csv("m.csv")
    options = {"columns": {"label": "dx"}, "data_dir": images}
    tables = [cbirbench.run("lsh", **small | options | {"dataset": source}) for source in (frame, "m.csv")]
    assert tables[0]["map"].item() == tables[1]["map"].item() and len(cbirbench.splits(frame, **options)) == 60
    assert bench("index", images / "a", "--from", "lsh").status == 0
    assert cbirbench.load("index").add(frame, **options) == 40
