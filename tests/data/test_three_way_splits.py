"""The splits that keep training, the database and the queries apart, against references written with plain sets."""

import hashlib
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbirbench import InputError, Item
from cbirbench.data.external import with_test_site
from cbirbench.data.splits import default_repeats, make_split, split_names
from support import without_images


def dataset(count, label, copies=None, **columns):
    """Each column is a function of an image's number."""
    rows = [{name: value(n) for name, value in columns.items()} for n in range(count)]
    items = [Item(f"{n:04}", Path(), tuple(label(n).split("|")), **row) for n, row in enumerate(rows)]
    return without_images(items, None if copies is None else np.array([copies(n) for n in range(count)]))


def parts(split):
    return [set(rows.tolist()) for rows in (split.train, split.database, split.queries)]


def test_held_out_rotates_through_the_folds_of_the_folds_split():
    data = dataset(80, lambda n: "ab"[n // 40], group=lambda n: f"p{n // 4}")
    folds = [set(make_split(data, "folds", n).queries.tolist()) for n in range(5)] * 3
    assert default_repeats(data, "held-out") == 5
    for n in range(7):
        split = make_split(data, "held-out", n)
        assert parts(split) == [folds[n + 1] | folds[n + 2], folds[n + 3] | folds[n + 4], folds[n]]
        assert split.unit == "group" and split.units.tolist() == [row // 4 * 4 for row in split.queries]


@pytest.mark.parametrize(
    ("folds", "train", "database"), [(3, [2], [0]), (4, [2, 3], [0]), (5, [2, 3], [4, 0]), (6, [2, 3, 4], [5, 0])]
)
def test_held_out_takes_the_datas_own_folds(folds, train, database):
    data = dataset(2 * folds + 1, lambda n: "ab"[n % 2], fold=lambda n: str(n // 2) if n < 2 * folds else None)
    rows = [{2 * fold + half for fold in chosen for half in (0, 1)} for chosen in (train, database, [1])]
    assert parts(make_split(data, "held-out", 1)) == [rows[0] | {2 * folds}, *rows[1:]]
    assert default_repeats(data, "held-out") == folds


def test_a_patient_in_several_given_folds_stays_only_on_the_first_side():
    data = dataset(12, lambda n: "ab"[n % 2], fold=lambda n: str(n // 4), group=lambda n: f"p{n if n % 4 else 0}")
    split = make_split(data, "held-out", 0)
    assert parts(split) == [{4, 5, 6, 7}, {9, 10, 11}, {1, 2, 3}] and len(split.notes) == 2


def test_held_out_needs_three_groups():
    with pytest.raises(InputError, match="training, database and queries need three groups"):
        make_split(dataset(8, lambda n: "ab"[n % 2], group=lambda n: f"p{n // 4}"), "held-out", 0)


def test_unseen_classes_are_taken_from_the_parts_of_held_out():
    data = dataset(120, lambda n: "abcdef"[n % 6], group=lambda n: f"p{n // 6}")
    for repeat in range(6):
        salt = f"classes {repeat // 2 * 2}"
        order = sorted("abcdef", key=lambda label: hashlib.sha256(f"{salt}:{label}".encode()).digest())
        searched = {n for n in range(120) if "abcdef"[n % 6] in (order[:3], order[3:])[repeat % 2]}
        train, database, queries = parts(make_split(data, "held-out", repeat))
        expected = [train - searched, database & searched, queries & searched]
        assert parts(make_split(data, "unseen-classes", repeat)) == expected


@pytest.mark.parametrize("classes", ["abcd", "abcdefg"])
def test_each_pair_of_repeats_searches_every_class_once(classes):
    data = dataset(40 * len(classes), lambda n: classes[n % len(classes)])
    searched = [data.classes_in(make_split(data, "unseen-classes", repeat).queries).tolist() for repeat in range(10)]
    for first, second in zip(searched[::2], searched[1::2], strict=True):
        assert sorted(first + second) == list(range(len(classes))) and len(first) == len(classes) // 2
    assert len(set(map(tuple, searched))) > 2


def test_validation_for_unseen_classes_searches_classes_that_it_does_not_train_on():
    data = dataset(400, lambda n: "abcdefgh"[n % 8], group=lambda n: f"p{n // 8}")
    train, database, queries = (
        {n % 8 for n in rows} for rows in parts(make_split(data, "unseen-classes", 0, validation=True))
    )
    assert len(train) == len(queries) == 2 and database == queries
    assert train | queries == {n % 8 for n in make_split(data, "unseen-classes", 0).train}
    few = make_split(dataset(200, lambda n: "abcd"[n % 4]), "unseen-classes", 0, validation=True)
    assert "Too few classes" in few.notes[0]


def sited(site):
    return dataset(120, lambda n: "ab"[n % 2], group=lambda n: f"p{n // 2}", site=site)


def test_a_sites_images_are_the_queries_and_the_others_are_split_as_if_alone():
    data = with_test_site(sited(lambda n: "north" if n < 100 else "south"), "south")
    alone = dataset(100, lambda n: "ab"[n % 2], group=lambda n: f"p{n // 2}")
    assert (split_names(data)[0], default_repeats(data, "held-out")) == ("held-out", 5)
    for name in ("held-out", "folds", "random"):
        for repeat in range(5):
            expected = [*parts(make_split(alone, name, repeat))[:2], set(range(100, 120))]
            assert parts(make_split(data, name, repeat)) == expected


def test_a_patient_of_two_sites_is_never_a_query_and_an_image_of_no_site_is_in_no_part():
    data = with_test_site(sited(lambda n: [None, "N/A"][n] if n < 2 else "north" if n < 101 else "south"), "south")
    assert [note[-2:] for note in data.notes] == ["2.", "1."]
    for repeat in range(5):
        train, database, queries = parts(make_split(data, "held-out", repeat))
        assert queries == set(range(102, 120)) and not {0, 1, 101} & (train | database)


def test_validation_for_a_site_takes_its_queries_from_another():
    data = with_test_site(sited(lambda n: "east" if n < 24 else "north" if n < 100 else "south"), "south")
    for repeat in range(5):
        train, database, queries = parts(make_split(data, "held-out", repeat, validation=True))
        assert queries == {n for n in make_split(data, "held-out", repeat).train if n < 24}
        assert min(train | database) >= 24


@pytest.mark.parametrize(
    ("site", "message"),
    [
        (lambda n: None, "names none.*--columns site=NAME"),
        (lambda n: ["north", "southern"][n // 60], "north, southern"),
        (lambda n: "south" if n < 9 else None, "names only 'south'"),
        (lambda n: ["north", "south"][n % 2], "All 60 queries from --test-site share a group"),
    ],
)
def test_a_site_that_cannot_be_tested_on_is_refused(site, message):
    with pytest.raises(InputError, match=message):
        with_test_site(sited(site), "south")


def test_images_of_unknown_patients_are_one_group_however_that_is_written():
    ids = ["unknown", "NA", "n/a", "#N/A", "?", "-", "Anonymous", "not known", "Nancy", "NA7", "0", "none2"]
    data = dataset(len(ids), lambda n: "a", group=ids.__getitem__)
    assert data.groups.tolist() == [0] * 8 + [8, 9, 10, 11] and "for their group: 8." in data.notes[0]


_IMAGE = st.tuples(st.sampled_from([*"abcd", "a|c"]), st.integers(0, 60), st.integers(0, 600), st.integers(0, 4))


@pytest.mark.parametrize("name", ["held-out", "unseen-classes"])
def test_no_group_or_copy_is_on_two_sides(name):
    checked = []

    @given(
        st.lists(_IMAGE, min_size=40, max_size=90),
        st.integers(0, 6),
        st.sets(st.sampled_from(["group", "fold", "site"])),
    )
    def check(rows, repeat, known):
        labels, groups, copies, folds = zip(*rows, strict=True)
        columns = {"group": lambda n: f"p{groups[n]}", "fold": lambda n: str(folds[n])}
        columns["site"] = lambda n: "xyz"[(groups[n] + (n == 0)) % 3]
        data = dataset(len(rows), labels.__getitem__, copies.__getitem__, **{key: columns[key] for key in known})
        splits = []
        try:
            data = with_test_site(data, "x") if "site" in known else data
            splits += [parts(make_split(data, name, repeat))]
            splits += [parts(make_split(data, name, repeat, validation=True))]
        except InputError:
            pass
        for split in splits:
            for one, other in combinations(split, 2):
                for bond in (copies, groups) if "group" in known else (copies,):
                    assert not {bond[n] for n in one} & {bond[n] for n in other}
        if len(splits) == 2:
            assert set().union(*splits[1]) <= splits[0][0]
        checked.append(len(splits))

    check()
    assert 2 in checked
