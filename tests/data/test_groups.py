"""Who the patient is, from folders, names, sheets and DICOM headers."""

import json
import re
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import cbirbench
from patients import scan, write_dicom, write_patients
from support import prepared, save


def sides(out="results"):
    """For each stored run, the ids of its training images and of its queries."""
    (dataset,) = Path(out).glob("datasets/*.json")
    ids = np.array(json.loads(dataset.read_text())["ids"])
    for file in Path(out).glob("records/*/codes.npz"):
        with np.load(file) as stored:
            yield ids[stored["train_rows"]].tolist(), ids[stored["query_rows"]].tolist()


def patients_in(ids, each=3):
    """Every layout here ends in the image's number in the whole set."""
    return {int(re.search(r"\d+$", id)[0]) // each for id in ids}


def assert_patients_are_whole():
    found = list(sides())
    assert found and all(not patients_in(train) & patients_in(queries) for train, queries in found)


PLAIN = {
    "a folder a patient": ("{c}/patient{p}/{i}.png", None),
    "folders below the patient's": ("{c}/patient{p}/{h}0X/{i}.png", None),
    "bare numbers": ("{c}/{p}/{i}.png", None),
    "under a wrapper": ("{c}/png/P{p}/{i}.png", None),
    "patient in the name": ("{c}/patient{p}_slice{i}.png", None),
    "subject in the name": ("{c}/Subject-{p}-{i}.png", None),
    "case in the name": ("{c}/ct_case {p} {i}.png", None),
    "slide in the name": ("{c}/slide{p}tile{i}.png", None),
    "slides numbered within a patient": ("{c}/PatientID_A{p}_slide{h}_{i}.png", None),
    "a short word": ("{c}/P{p:03}_lesion{n}_{i}.png", None),
    "a year before the number": ("{c}/patient_2020_{p}_{i}.png", None),
    "a TCGA barcode": ("{c}/TCGA-A6-{p:04}-01Z_{i}.png", None),
    "copies that an exporter named": ("{c}/img{p}_jpg.rf.abcdef{i}.png", None),
    "a folder a visit": ("{c}/{p:04}_visit{n}/{i}.png", None),
    "a sheet with folders in its paths": ("{c}/{p:04}/{i}.png", {}),
    "ids as a spreadsheet rewrites them": (
        "{i}.png",
        {"bcr_patient_barcode": lambda v: ["{}", "{}.0", "00{}"][v["n"]].format(v["p"])},
    ),
    "series folders of DICOM files": ("{c}/{p}{h}/{i}.dcm", None),
    "a sheet with patients in its paths": ("x/patient{p}/study{h}/{i}.png", {"age": "{n}"}),
    **{
        name: ("{i}.png", {name: "x{p}"})
        for name in ("lesion_id", "study_id", "participant_id", "patient_name", "pid", "MRN", "anonPatientID")
    },
    "slide_id and pid": ("{i}.png", {"slide_id": "{p}-{h}", "pid": "{p}"}),
    "a Group that is the diagnosis": ("{i}.png", {"Subject ID": "{p}", "Group": "{c}"}),
    "a group that is the series": ("{i}.dcm", {"group": "{p}-{h}"}),
    "lesions where the patient is blank": ("{i}.png", {"lesion_id": "{p}", "patient_age": "{n}", "patient": ""}),
}


@pytest.mark.parametrize("layout", PLAIN)
def test_plain_evidence_is_used_unasked(bench, flags, layout):
    dataset = write_patients("d", *PLAIN[layout])
    ended = bench("run", "--methods", "lsh", *flags[2:], "--dataset", dataset, "--repeats", 3)
    assert ended.status == 0, ended.err
    assert_patients_are_whole()
    assert "12 groups of 3 to 3 images" in ended.err and "Split by image" not in ended.err and "(a, b)" in ended.err
    assert bench("audit", dataset, "--format", "json").json["groups"] == 12


def test_an_honest_split_scores_about_chance_and_one_option_turns_groups_off(small):
    options = small | {"dataset": write_patients("d", "{c}/patient{p}/{i}.png", patients=20, each=6), "repeats": 5}
    honest, leaky = (cbirbench.run(["pretrained"], **options, group_from=how).iloc[0] for how in (None, "none"))
    assert honest["precision@1"] < 0.6 and leaky["precision@1"] > 0.75 and "turned off" in leaky["notes"]


@pytest.mark.parametrize("sheet", ["sheet.csv", "a/../metadata.CSV", "a/sheet.csv"])
def test_a_sheet_among_class_folders_names_the_lesions(bench, flags, sheet):
    write_patients("d", "{c}/{i}.png", {"lesion_id": "{p}"}, sheet=sheet)
    assert bench("run", "--methods", "lsh", *flags[2:], "--dataset", "d", "--repeats", 3).status == 0
    assert_patients_are_whole()


def test_several_sheets_are_read_together_and_an_unreadable_one_asks():
    columns = {"patient_id": "é{p}", "split": lambda values: "train" if values["n"] else "test"}
    header, *lines = write_patients("d", "{c}/{i}.png", columns).read_text("utf-8").splitlines()
    Path("d/sheet.csv").write_text("\n".join([header, *lines[::3]]), "utf-8")
    Path("d/more.csv").write_text("\n".join([header.upper(), *lines[1::3], *lines[2::3]]), "utf-8")
    data = prepared("d")
    assert len(set(data.groups)) == 12 and sum(item.part == "test" for item in data.items) == 12
    Path("d/sheet.csv").write_text("\n".join([header, *lines[::3]]), "cp1252")
    assert len(set(prepared("d").groups)) == 12
    Path("d/sheet.csv").write_text("\n".join([header, *lines[::3]]).replace("é", '"', 1), "utf-8")
    with pytest.raises(cbirbench.InputError, match="may name their patients, but cannot be read"):
        prepared("d")


def test_patients_are_found_below_folders_of_magnifications():
    assert len(set(prepared(write_patients("d", "{c}/{h}0X/{p:04}/{i}.png"), class_level=1).groups)) == 12


UNCLEAR = {
    "a group of sequences": (
        "{i}.png",
        {"patient_id": "{p}", "group": "T{n}"},
        "column patient_id and the column group",
    ),
    "names against DICOM": ("{c}/patient{n}_{i}.dcm", None, "disagree"),
    "lesions across studies": ("{i}.png", {"lesion_id": "{p}", "study_id": "{n}"}, "disagree"),
    "merged cells": ("{i}.png", {"patient_name": lambda v: "" if v["n"] else str(v["p"])}, "line 3: `patient_name`"),
    "a slide a class": ("{c}/slide_{c}1_{i}.png", None, "would have no queries"),
    "a number before a counter": ("{c}/{p:04}_slide{n}_{i}.png", None, "the number in front"),
    "one folder a class": ("{c}/{c}{c}7/{i}.png", None, "would have no queries"),
}


@pytest.mark.parametrize("layout", UNCLEAR)
def test_unclear_evidence_asks_before_any_training(bench, flags, layout):
    path, columns, cause = UNCLEAR[layout]
    command = "run", "--methods", "lsh", *flags[2:], "--dataset", write_patients("d", path, columns)
    ended = bench(*command)
    assert ended.status == 2 and cause in ended.err and not Path("results").exists()
    option = re.search(r"--columns group=\w+|--group-from (none|dicom|'.*?')", ended.err.partition("Error")[2])[0]
    assert bench(*command, *shlex.split(option)).status == 0


@pytest.mark.parametrize("suffix", ["dcm", "png"])
def test_a_pattern_that_divides_a_patient_asks(bench, flags, suffix):
    write_patients("d", "{c}/patient{p}/series{p}-{h}/{i}." + suffix)
    command, series = ["run", "--methods", "lsh", *flags[2:], "--dataset", "d"], "([^/]+)/[^/]+$"
    assert series not in bench(*command, "--dry-run").err
    ended = bench(*command, "--group-from", series)
    assert ended.status == 2 and "one patient in several groups" in ended.err and f"'only:{series}'" in ended.err
    assert "divide 12 patients" in bench(*command, "--group-from", f"only:{series}").out


def test_studies_stand_in_for_patient_ids_that_were_wiped():
    for number in range(12):
        tags = {"PatientID": "ANONYMOUS", "StudyInstanceUID": f"1.2.{number // 3}"}
        write_dicom(Path(f"d/{'ab'[number // 6]}/{number:02}.dcm"), scan(number // 3, number), **tags)
    assert prepared("d").groups.tolist() == [0, 0, 0, 3, 3, 3, 6, 6, 6, 9, 9, 9]


@pytest.mark.parametrize(
    "name", ["patch_{h}_{i}", "showcase{h}_{i}", "subtype{h}_{i}", "patient_scan{i}", "path{h}_{i}", "case_{c}_{i}"]
)
def test_words_that_only_sound_like_groups_join_nothing(name):
    groups = prepared(write_patients("d", "{c}/" + name + ".png", patients=4)).groups
    assert groups is None or len(set(groups)) == 12


def test_one_patient_is_one_group_in_any_spelling_and_class():
    for number, name in enumerate(["a/Patient_007_x", "b/patient7y", "a/patient 70", "b/PATIENT-70", "a/pt1", "b/pt1"]):
        save(Path(f"d/{name}.png"), scan(0, number))
    assert prepared("d").groups.tolist() == [0, 1, 2, 1, 0, 2]


def test_chengs_ids_that_differ_in_a_closing_letter_are_one_patient():
    from cbirbench_datasets import brain_cheng

    ids = ["MR040240", "MR040240B", "MR040241", "100360"]
    assert list(map(brain_cheng.patient_of, ids)) == ["MR040240", "MR040240", "MR040241", "100360"]


@pytest.mark.parametrize("column", ["set", "Subset", "partition", "phase"])
def test_a_column_of_parts_gives_the_split_whatever_it_is_called(bench, flags, column):
    sheet = write_patients("d", "{i}.png", {column: lambda values: "test" if values["p"] < 4 else "Training"})
    (row,) = bench("run", "--methods", "lsh", *flags[2:], "--dataset", sheet, "--format", "json").json
    assert row["split"] == "given" and patients_in(next(sides())[1]) == {0, 1, 2, 3}


def test_columns_can_be_named(bench, flags):
    sheet = write_patients("d", "{i}.png", {"who": "{p}", "set": "other"})
    sheet.write_text(sheet.read_text().replace("image,label", "file,dx"))
    command = "run", "--methods", "lsh", *flags[2:], "--dataset", sheet, "--repeats", 3
    for columns, cause in {
        "group=who": "--columns image=file,label=dx,group=who",
        "who": "ROLE=NAME",
        "grop=who": "'group'",
    }.items():
        assert cause in bench(*command, "--columns", columns).err
    assert "no such column" in bench(*command, "--columns", "image=file,label=dx,group=whom").err
    assert bench(*command, "--columns", "image=file,label=dx,group=who").status == 0
    assert_patients_are_whole()


PATHS = [
    "{c}/patient{p}/{i}",
    "{c}/P{p:03}/{h}0X/{i}",
    "export/{c}/images/{p}/{i}",
    "{c}/subject_{p}_{i}",
    "{c}/{p}{h}/Case{p}-{i}",
    "{part}/{c}/patient{p}/{i}",
    "{c}/{part}/slide-{p}_{i}",
    "fold{fold}/{c}/sub-{p}_{i}",
    "part_{h}/{c}/pt{p}_{i}",
]
SHEETS = [
    {"Patient ID": "{p}"},
    {"lesion_id": "L{p}", "age": "{h}"},
    {"slide": "{h}", "MRN": "00{p}"},
    {"group": "{p}/{h}", "subject": "{p}"},
    {"study_id": "{p}", "set": "{part}"},
    {"case": "{p}", "fold": "{fold}"},
]
FLIPS_AND_TURNS = [lambda x: x, np.fliplr, np.rot90, lambda x: np.rot90(x, 3)[::-1]]


@settings(max_examples=45)
@given(st.sampled_from([*PATHS, *SHEETS]), st.integers(14, 22), st.integers(0, 2**32 - 1))
def test_no_default_split_has_a_patient_or_a_copy_on_two_sides(layout, patients, seed):
    from cbirbench.data.splits import default_repeats, make_split, split_names

    rng, images = np.random.default_rng(seed), []  # each with its patient, and the original that it shows
    for patient in range(patients):
        for _ in range(rng.integers(2, 5)):
            images.append((patient, len(images), scan(patient, len(images), 48)))
    for _, original, pixels in [images[row] for row in rng.choice(len(images), 4, replace=False)]:
        copy = Image.fromarray(FLIPS_AND_TURNS[rng.integers(4)](pixels)).resize([int(rng.choice([48, 64, 96]))] * 2)
        images.append((int(rng.integers(patients)), original, copy))  # filed under any patient

    with tempfile.TemporaryDirectory() as folder:
        dataset, lines = Path(folder), []
        for number, (patient, _, pixels) in enumerate(images):
            home = patient if rng.random() < 0.9 else int(rng.integers(patients))  # given parts that leak
            values = {"p": patient, "i": number, "h": number % 2, "c": "ab"[patient % 2], "fold": home // 2 % 3}
            values["part"] = ["train", "test", "train", "val"][home // 2 % 4]
            path = (layout if isinstance(layout, str) else "{i}").format(**values) + rng.choice([".png", ".jpg"])
            save(dataset / path, pixels, quality=85)
            if isinstance(layout, dict):
                lines.append(",".join([path, values["c"], *(cell.format(**values) for cell in layout.values())]))
        if lines:
            dataset /= "sheet.csv"
            dataset.write_text("\n".join([",".join(["image", "label", *layout]), *lines]))
        data = prepared(dataset, size=16)

    truth = np.array([images[int(re.search(r"\d+$", item.id)[0])][:2] for item in data.items])
    for name in (split_names(data)[0], "random", "folds"):
        for repeat in range(max(2, default_repeats(data, name))):
            test, validation = (make_split(data, name, repeat, validation=held) for held in (False, True))
            apart = [
                (test.queries, np.union1d(test.train, test.database)),
                (validation.queries, np.union1d(validation.train, validation.database)),
                (test.queries, validation.queries),
            ]
            for one, other in apart:
                assert len(one) and not any(np.intersect1d(column[one], column[other]).size for column in truth.T)
