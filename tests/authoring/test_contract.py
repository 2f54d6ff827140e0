"""The contract suite passes on every built-in, and catches each kind of fault."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import cbirbench
import cbirbench.nn
from cbirbench.authoring.contract import check_one
from cbirbench.registry.plugins import Registry
from support import loss_plugin

REGISTRY = Registry()
KINDS = ("method", "loss", "attention", "hash_layer", "index")


def problems(verdicts):
    assert verdicts
    return [f"{verdict.check}: {verdict.problem}" for verdict in verdicts if verdict.problem]


def test_no_built_in_is_broken():
    assert REGISTRY.broken == {}


@pytest.mark.parametrize(
    ("kind", "name"), [(k, name) for k in KINDS for name in REGISTRY.names(k)] + [("dataset", "digits")]
)
def test_built_ins_keep_the_contract(kind, name):
    plugin = REGISTRY.get(kind, name)
    verdicts = check_one(REGISTRY, plugin)
    assert problems(verdicts) == [] and not any(verdict.warning for verdict in verdicts)
    if kind in ("loss", "attention", "hash_layer") or (kind == "method" and plugin.encoder.stages):
        assert {verdict.not_checked for verdict in verdicts if "on the GPU" in verdict.check} == {None}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return outputs.z.log().mean()", "the loss is NaN"),
        ("return outputs.z[~batch.similar[0]].square().mean()", "batch of one class: the loss is NaN"),
        ("return (outputs.z @ outputs.z.T).clamp(max=200).exp().log1p().mean()", "the loss is infinite"),
        ("return outputs.z.square().sum(1).sqrt().mean()", "outputs of 0: the gradient is NaN"),
        ("return outputs.z.detach().square().mean()", "no gradient"),
        ("return outputs.z.sign().mean()", "no gradient"),
        ("return outputs.z.square()", "one number"),
        ("return outputs.z.square().mean() * (1 + os.urandom(4)[0] + self.steps * sum(os.urandom(99)))", "one seed"),
    ],
)
def test_faults_in_a_loss_are_caught(bench, tmp_path, body, message):
    ended = bench("check", loss_plugin(tmp_path / "mine.py", "mine", body))
    assert ended.status == 1 and message in re.sub(r"\n\s+", ": ", ended.out)


def test_an_error_shows_the_plugins_own_line_and_not_the_cores(bench, tmp_path):
    ended = bench("check", loss_plugin(tmp_path / "mine.py", "mine", "return outputs.z @ outputs.z"))
    assert ended.status == 1 and "return outputs.z @ outputs.z" in ended.out and 'mine.py", line 12' in ended.out
    assert "module_checks" not in ended.out


class Planes(cbirbench.Encoder):
    def fit(self, train, context):
        features = np.asarray(train.features())
        planes = self.generator(context).normal(size=(features.shape[1], context.task.bits))
        self.arrays = {"planes": planes, "mean": features.mean(0)}

    def generator(self, context):
        return np.random.default_rng(context.seed)

    def encode(self, images, role):
        return cbirbench.sign_codes(self.centred(np.asarray(images.features())) @ self.arrays["planes"])

    def centred(self, features):
        return features - self.arrays["mean"]

    def state(self):
        return self.arrays

    def load(self, state, context):
        self.arrays = state


class Short(Planes):
    def encode(self, images, role):
        return cbirbench.pack(super().encode(images, role).unpack()[:, :-1])


class Unseeded(Planes):
    def generator(self, context):
        return np.random.default_rng()


class Leaning(Planes):
    def centred(self, features):
        return features - features.mean(0, dtype=float)


class Forgetful(Planes):
    def load(self, state, context):
        self.arrays = state | {"mean": 0}


class Nan(Planes):
    def centred(self, features):
        return features * np.nan


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (Short, "codes of 15 bits, but the task has 16"),
        (Unseeded, "two runs with one seed gave different codes"),
        (Leaning, "changed when it was encoded with other images"),
        (Forgetful, "after load"),
        (Nan, "NaN"),
    ],
)
def test_faults_in_an_encoder_are_caught(encoder, message):
    assert problems(cbirbench.check(Planes)) == []
    (problem,) = problems(cbirbench.check(encoder))
    assert message in problem


def test_an_encoder_that_reached_the_queries_labels_would_be_caught():
    class Peeking(Planes):
        def encode(self, images, role):
            held = dict(zip(images._pixels.__code__.co_freevars, images._pixels.__closure__, strict=True))
            labels = held["data"].cell_contents.labels[held["rows"].cell_contents]
            return cbirbench.pack(labels[:, None] == np.arange(self.arrays["planes"].shape[1]))

    (problem,) = problems(cbirbench.check(Peeking))
    assert "only the queries' labels and masks" in problem


def test_an_index_that_claims_to_be_exact_and_is_not_is_caught():
    class Hasty(cbirbench.HammingIndex):
        def search(self, queries, k):
            half = cbirbench.create_index("hamming")
            half.build(self.database[:1500])
            return half.search(queries, k)

    (problem,) = problems(cbirbench.check(Hasty))
    assert "claims to be exact" in problem


@pytest.mark.parametrize("kind", ["loss", "encoder", "index", "dataset", "backbone"])
def test_a_new_plugin_passes_its_check_and_runs(bench, flags, kind):
    assert bench("new", kind, "my-idea").status == 0
    assert bench("check", "my_idea.py").status == 0
    method = {"index": "lsh:index=my-idea", "dataset": "lsh", "backbone": "lsh"}.get(kind, "my-idea")
    dataset = ["--dataset", "my-idea"] * (kind == "dataset")
    if kind == "backbone":
        flags = [*flags[:2], "--backbone", "my-idea", *flags[6:]]
    rows = bench(
        "run", *flags, *dataset, "--plugin", "my_idea.py", "--methods", method, "--bits", 8, "--format", "json"
    ).json
    assert rows[-1]["map"] > rows[-1]["chance"]
    assert kind != "loss" or len(Path("my_idea.py").read_text().splitlines()) <= 30


def test_new_never_overwrites_or_takes_a_name_in_use(bench):
    Path("mine.py").write_text("precious")
    assert [bench("new", "loss", name).status for name in ("mine", "dsh", "a b", "../x", "class")] == [2] * 5
    assert Path("mine.py").read_text() == "precious"


def test_a_new_package_installs_and_passes_its_own_test(bench, tmp_path, monkeypatch):
    pytest.importorskip("hatchling")
    assert bench("new", "loss", "packaged", "--package").status == 0
    install = ["pip", "install", "-q", "--no-build-isolation", "--no-index", "--target", "site", "./cbirbench-packaged"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    test = {}
    exec(Path("cbirbench-packaged/tests/test_packaged.py").read_text(), test)
    test["test_the_installed_plugin_keeps_the_contract"]()
    assert Registry().entry("method", "packaged").origin == "cbirbench-packaged 0.1.0"


def test_a_cpu_tensor_made_in_forward_is_caught_without_a_gpu(bench, tmp_path):
    body = "return (outputs.z * torch.ones(outputs.z.shape[1]{})).square().mean()"
    ended = bench("check", loss_plugin(tmp_path / "careless.py", "careless", body.format("")))
    assert ended.status == 1 and 'careless.py", line 12' in ended.out
    assert all(f"FAILED  {kind} careless keeps its tensors on the GPU" in ended.out for kind in ("loss", "method"))
    ended = bench("check", loss_plugin(tmp_path / "careful.py", "careful", body.format(", device=outputs.z.device")))
    assert ended.status == 0 and "ok      method careful keeps its tensors on the GPU" in ended.out


def test_a_tensor_that_is_no_buffer_is_caught_without_a_gpu():
    class Scaled(cbirbench.nn.Attention):
        def __init__(self, channels):
            super().__init__(channels)
            self.scales = torch.ones(channels)

        def forward(self, mean):
            return mean * self.scales

    (problem,) = problems(cbirbench.check(Scaled))
    assert "register_buffer" in problem


@pytest.mark.parametrize("reading", ["outputs.z.abs().max().item()", "len(outputs.z[outputs.z > 0])"])
def test_a_loss_that_reads_values_is_reported_as_not_checked(bench, tmp_path, reading):
    ended = bench(
        "check", loss_plugin(tmp_path / "mine.py", "mine", f"return outputs.z.square().mean() / (1 + {reading})")
    )
    assert ended.status == 0 and "reads the values" in ended.out
    lines = [line for line in ended.out.splitlines() if "on the GPU" in line]
    assert lines == [f"not checked  {kind} mine keeps its tensors on the GPU" for kind in ("loss", "method")]
