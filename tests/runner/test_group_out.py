"""`--split leave-one-group-out`, from the command to `verify`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

import cbirbench
from cbirbench import InputError, Item, Method
from cbirbench.data.splits import make_split
from cbirbench.nn import ShallowEncoder
from cbirbench.results.published import PublishedFolder
from cbirbench.results.store import Store
from cbirbench.results.verification import check_records
from support import without_images

SPLIT = "leave-one-group-out"
RUN = ("run", "--dataset", "sheet.csv", "--split", SPLIT, "--threads", 1, "--format", "json")
LABELS, PATIENTS = np.arange(48) // 2 % 3, np.arange(48) // 4
LABELS[-4:] = 3  # a class of one patient, for whom nothing is relevant


@pytest.fixture
def vectors():
    """Of a sheet with no images. Patients 0 and 1 share a copy."""
    lines = [f"{n:02}.png,{'abcd'[LABELS[n]]},p{PATIENTS[n]}\n" for n in range(48)]
    Path("sheet.csv").write_text("image,label,patient\n" + "".join(lines))
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(4, 16))[LABELS] + rng.normal(size=(48, 16))).astype(np.float32)
    values[6] = values[0]
    np.save("vectors.npy", values)
    return values


def brute_force(similarity, units):
    """MAP. Only the two copies tie, and they have one label."""
    precisions = []
    for query, row in enumerate(similarity):
        ranking = [n for n in np.argsort(-row) if units[n] != units[query]]
        ranks = [rank for rank, n in enumerate(ranking, 1) if LABELS[n] == LABELS[query]]
        if ranks:
            precisions.append(np.mean([hits / rank for hits, rank in enumerate(ranks, 1)]))
    return np.mean(precisions)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 200)), min_size=8, max_size=40), st.booleans())
def test_a_query_ranks_no_image_of_its_group_and_no_copy(rows, grouped):
    groups, copies = map(np.array, zip(*rows, (13, 201), (14, 202), strict=True))
    items = [Item(f"{n:02}", Path(), ("a",), group=f"p{g}" if grouped else None) for n, g in enumerate(groups)]
    split = make_split(without_images(items, copies), SPLIT, 0)
    rows = split.queries
    bound = (copies[rows, None] == copies[rows]) | ((groups[rows, None] == groups[rows]) & grouped)
    sets = connected_components(bound)[1]
    assert not split.train.size and split.database.tolist() == rows.tolist()
    assert np.array_equal(split.units[:, None] == split.units, sets[:, None] == sets)
    for dropped in np.setdiff1d(np.arange(len(items)), rows):
        assert len(set(groups[copies == copies[dropped]])) > 1


def test_a_blank_that_every_patient_has_is_dropped_and_does_not_chain_them():
    items = [Item(f"{n:02}", Path(), ("a",), group=f"p{n // 4}") for n in range(16)]
    split = make_split(without_images(items, np.where(np.arange(16) % 4, np.arange(16), 0)), SPLIT, 0)
    assert split.units.tolist() == [n // 4 * 4 for n in range(16) if n % 4] and split.notes[1].endswith("groups: 4.")


def test_embeddings_score_as_a_plain_loop_does_and_methods_that_need_labels_decline(bench, vectors):
    ended = bench(*RUN, "--embeddings", "vectors.npy", "--methods", "pretrained,lsh,itq,sdh,dsh", "--bits", 8)
    rows = {row["method"]: row for row in ended.json}
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert rows.keys() == {"pretrained", "lsh", "itq"} and ended.err.count("it learns from labels") == 2
    assert rows["pretrained"]["map"] == pytest.approx(brute_force(unit @ unit.T, PATIENTS.clip(1)))
    assert [rows["pretrained"][name] for name in ("queries", "queries_left_out", "unit")] == [44, 4, "patient"]
    assert bench("publish").status == 0
    rerun = bench("verify", "leaderboards", "--rerun", "--dataset", "sheet.csv", "--embeddings", "vectors.npy")
    assert "3 have been trained again" in rerun.out


def test_codes_score_as_a_plain_loop_does_whichever_way_they_come(bench, vectors):
    vectors[6] += 1
    sheet = cbirbench.splits("sheet.csv", split=SPLIT)
    np.save("free.npy", vectors), np.savez("named.npz", **{sheet.columns[-1]: vectors})
    assert set(sheet[sheet.columns[-1]]) == {"query"}
    given = ("--label-free-codes", "free.npy", "--codes", "named.npz")
    rows = bench(*RUN, *given, "--set", "free.index=l2", "--set", "named.index=l2").json
    expected = brute_force(-np.linalg.norm(vectors[:, None] - vectors, axis=2), PATIENTS)
    assert [row["map"] for row in rows] == pytest.approx([expected] * 2)
    assert "--label-free-codes" in bench(*RUN, "--codes", "free.npy", "--set", "free.index=l2").err


def test_an_encoder_that_claims_to_need_no_labels_is_given_none(vectors):
    class Peeking(ShallowEncoder):
        needs_labels = False

        def learn(self, features, labels, context):
            return {"mean": features.mean(axis=0), "planes": np.eye(16)[:, :8], "labels": labels}

    class Derived(Peeking):
        pass

    methods = [Method("peeking", Peeking), Method("derived", Derived)]
    cbirbench.run(methods, 8, dataset="sheet.csv", embeddings="vectors.npy", split=SPLIT)
    store = Store(Path("results"))
    (record,) = store.records()
    assert store.state(record.inputs.key)["labels"].tolist() == [0] * 48


def test_verify_refuses_a_record_that_let_a_patient_find_themselves(bench, vectors):
    bench(*RUN, "--embeddings", "vectors.npy", "--methods", "lsh", "--bits", 8), bench("publish")
    folder = PublishedFolder(Path("leaderboards"))
    record = folder.record(*folder.ids())
    finer = record.with_by_query(replace(record.scores.by_query, groups=np.arange(48)))
    owned_up = replace(finer, inputs=replace(record.inputs, split_digest=finer.split.digest))
    renamed = replace(record, inputs=replace(record.inputs, split="random"))
    forged = {"1": finer, "2": owned_up, "3": renamed, "4": record}
    problems = check_records(forged, folder.labelling, folder.settings(), {}).problems
    causes = ["not those of its split", "finer than the groups", "not those of its split"]
    assert all(cause in problem for cause, problem in zip(causes, problems, strict=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": 2}, "no validation data"),
        ({"set": "itq.iterations=1,2"}, "no validation data"),
        ({"methods": "dsh"}, "nothing to run.*learns from labels"),
    ],
)
def test_what_needs_labels_is_refused(vectors, options, message):
    with pytest.raises(InputError, match=message):
        cbirbench.run(
            **{"methods": "itq"} | options, bits=8, dataset="sheet.csv", embeddings="vectors.npy", split=SPLIT
        )
