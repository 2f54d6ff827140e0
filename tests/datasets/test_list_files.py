"""The train.txt, database.txt and test.txt of hashing toolboxes."""

from pathlib import Path

import pytest

import cbirbench
from cbirbench.data.splits import make_split
from support import picture, prepared, save

LISTS = {"train": range(6), "database": range(2, 12), "test": range(12, 15)}


def write_lists(lists=LISTS, labels=("1 0 0", "0 1 0", "0 1 1"), images="d"):
    Path("d").mkdir(exist_ok=True)
    for part, numbers in lists.items():
        for number in numbers:
            save(Path(images, f"my images/{number:02} 1.jpg"), picture(number % 3, number))
        Path(f"d/{part}.txt").write_text("".join(f"my images/{n:02} 1.jpg {labels[n % 3]} \n" for n in numbers))


@pytest.mark.parametrize("name", ["given", "official"])
def test_the_three_lists_are_the_three_parts_although_two_overlap(name):
    write_lists()
    data = prepared("d")
    split = make_split(data, name, 0)
    assert [rows.tolist() for rows in (split.train, split.database, split.queries)] == list(map(list, LISTS.values()))
    assert [item.labels for item in data.items[:3]] == [("0",), ("1",), ("1", "2")]


def test_lists_run_audit_and_index_with_their_images_elsewhere(bench, flags):
    write_lists(labels="012", images="elsewhere")
    assert bench("run", "--methods", "lsh", *flags[2:], "--dataset", "d", "--data-dir", "elsewhere").status == 0
    parts = bench("audit", "d", "--data-dir", "elsewhere", "--format", "json").json["parts"]
    sizes = {part: sum(classes.values()) for part, classes in parts.items()}
    assert sizes == {"train": 2, "train+database": 4, "database": 6, "test": 3}
    assert "Added 10 images" in bench("index", "d/database.txt", "--from", "lsh", "--data-dir", "elsewhere").out


def test_a_query_is_never_left_in_the_database(capsys):
    write_lists(LISTS | {"database": range(15)}, labels=("1 0", "0 1", "0 0"))
    data = prepared("d")
    assert make_split(data, "given", 0).database.tolist() == list(range(12)) and data.classes == ("0", "1", "none")
    assert "has the same image: 3." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.jpg 1 0", r"train\.txt, line 7: this is not a path and then 3 labels"),
        ("a.jpg 1 0 2", "each 0 or 1"),
        ("a.jpg 1 0 0", r"line 7 of train\.txt: a\.jpg"),
        ("my images/11 1.jpg 1 0 0", "with another `label`"),
    ],
)
def test_a_bad_line_is_named(line, message):
    write_lists()
    Path("d/train.txt").write_text(Path("d/train.txt").read_text() + line)
    with pytest.raises(cbirbench.InputError, match=message):
        prepared("d")


@pytest.mark.parametrize("part", LISTS)
@pytest.mark.parametrize("text", ["", "image labels\nmy images/02 1.jpg 0 1 1\n"])
def test_a_list_that_cannot_be_read_is_not_passed_over(part, text):
    write_lists()
    Path(f"d/{part}.txt").write_text(text)
    with pytest.raises(cbirbench.InputError, match=f"{part}.txt is empty, or does not start with"):
        prepared("d")
