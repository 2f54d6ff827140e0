"""Indexes that need an encoder's real outputs, from a run to its published row and its searchable index."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import cbirbench
from cbirbench import InputError
from cbirbench.results.store import Store

FEATURES = "index=rescore:rescore_with=features"
PLUGIN = """
from dataclasses import replace
from cbirbench import Method, hookimpl, pack, sign_codes
from cbirbench_plugins.methods.lsh import LSH

class Packed(LSH):
    def fit(self, train, context):
        raise AssertionError("it was trained")

    def encode(self, images, role):
        codes = pack(self.project(images.features()[:]) > 0)
        return codes

class Changed(LSH):
    def encode(self, images, role):
        codes = sign_codes(self.project(images.features()[:]))
        return replace(codes, values=codes.values >> 1)

@hookimpl
def register():
    return [Method("packed", Packed), Method("changed", Changed)]
"""


def stored(method):
    store = Store(Path("results"))
    return {r.description.variant: store.arrays(r.inputs.key) for r in store.records() if r.inputs.method == method}


@pytest.mark.parametrize("method", ["lsh", "dsh"])
def test_the_bits_stay_the_same_and_only_what_is_ranked_is_stored_and_counted(bench, flags, method):
    variants = ["", "index=asymmetric", "index=rescore", FEATURES]
    methods = ",".join(f"{method}:{variant}".rstrip(":") for variant in variants)
    command = "run", *flags, "--methods", methods, "--bits", 16, "--repeats", 1, "--format", "json"
    rows = {row["variant"]: row for row in bench(*command).json}
    plain, asymmetric, rescored, by_features = map(stored(method).get, variants)
    assert [rows[variant]["bytes"] for variant in variants] == [2, 2, 66, 2 + by_features.query_codes.vectors[0].nbytes]
    assert plain.database_codes.kind == plain.query_codes.kind == asymmetric.database_codes.kind == "binary"
    for other in (asymmetric, rescored, by_features):
        assert np.array_equal(other.database_codes.values, plain.database_codes.values)
    outputs = asymmetric.query_codes.values
    assert np.array_equal(outputs >= 0, plain.query_codes.unpack()) and len(np.unique(outputs)) > 100
    assert np.array_equal(outputs, rescored.query_codes.vectors)
    again = {row["variant"]: row["map"] for row in bench(*command, "--cutoffs", 3).json}  # from the stored codes
    assert again == pytest.approx({variant: row["map"] for variant, row in rows.items()})
    if method == "lsh":
        assert bench("publish", "results", "--out", "site").status == 0 and bench("verify", "site").status == 0


@pytest.mark.parametrize("variant", ["index=asymmetric", "index=rescore:rescored=1000"])
def test_an_index_of_images_ranks_by_the_real_outputs(bench, small, variant):
    cbirbench.run([f"lsh:{variant}"], [16], **small)
    assert bench("index", small["dataset"], "--from", f"lsh:{variant}").status == 0
    retriever, query = cbirbench.load("index"), small["dataset"] / "b" / "7.png"
    files = [small["dataset"] / case.image for case in retriever.shards.cases]
    outputs = retriever.model.encoder.project(retriever.model.images([query, *files]).features()[:])
    if "asymmetric" in variant:
        true = ((outputs[1:] >= 0) != (outputs[0] >= 0)) @ abs(outputs[0])
    else:
        true = cdist(outputs[:1], outputs[1:], "cosine")[0]
    (answer,) = retriever.search(query, k=60)
    assert [match.distance for match in answer.matches] == pytest.approx(np.sort(true), rel=1e-3, abs=1e-3)
    assert retriever.remove(query) == 1
    (rest,) = retriever.search(query, k=60)
    assert [m.image for m in rest.matches] == [m.image for m in answer.matches if m.image != "b/7.png"]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("packed:index=asymmetric", "packed has none"),
        ("classifier:index=asymmetric", "classifier has none"),
        ("class-order:index=rescore", "rescore_with=features"),
        ("pretrained:index=asymmetric", "gives real codes, but the asymmetric index takes binary codes"),
        ("dtq:index=rescore", "takes binary codes"),
    ],
)
def test_a_method_without_real_outputs_is_refused_before_training(small, method, message):
    Path("mine.py").write_text(PLUGIN)
    with pytest.raises(InputError, match=message):
        cbirbench.run([method], plugin="mine.py", **small)
    assert not list(Path().glob("results/records/*"))


def test_bits_that_are_no_longer_the_signs_fail_the_run(bench, flags):
    Path("mine.py").write_text(PLUGIN)
    ended = bench("run", *flags, "--plugin", "mine.py", "--methods", "changed:index=asymmetric", "--bits", 16)
    assert ended.status and "real outputs" in ended.err


def test_a_file_of_outputs_serves_both_indexes_and_a_file_of_bits_neither(small):
    outputs = np.random.default_rng(0).normal(size=(60, 16))

    def row(codes, index):
        options = {"dataset": small["dataset"], "label_free_codes": {"mine": codes}, "set": f"mine.index={index}"}
        return cbirbench.run(**options, out=index).iloc[0]

    rescored, cosine = row(outputs, "rescore"), row(outputs, "cosine")
    assert (rescored["bits"], rescored["bytes"]) == (16, 66) and rescored["map"] == pytest.approx(cosine["map"])
    asymmetric, hamming = row(np.sign(outputs), "asymmetric"), row(np.sign(outputs), "hamming")
    assert asymmetric["bytes"] == 2 and asymmetric["map"] == pytest.approx(hamming["map"])
    with pytest.raises(InputError, match="only 0 and 1"):
        row(outputs > 0, "asymmetric")
