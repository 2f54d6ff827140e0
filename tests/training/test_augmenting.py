"""Augmentations in a run: naming, reuse, publishing, resuming, and the contract."""

from pathlib import Path

import pytest
import torch

import cbirbench
from cbirbench import Augmentation, Method
from cbirbench.api.config import Config
from cbirbench.nn import DeepEncoder
from cbirbench.results.store import Store
from cbirbench.runner.planning import plan
from cbirbench.training import graphs, loop
from cbirbench_plugins.methods.dsh import DSH
from support import stored_codes

PLUGIN = """
import torch
from cbirbench import Augmentation, hookimpl, param

class Dim(Augmentation):
    palette = param("plain")

    def forward(self, images, draws):
        return images * (1 - 0.5 * torch.rand_like(images))

@hookimpl
def register():
    return [Dim]
"""


@pytest.fixture
def options(small):
    return small | {"protocol": "finetune", "epochs": 1, "batch_size": 64, "precision": "float32"}


@pytest.fixture
def plugin(tmp_path):
    (file := tmp_path / "secret_name.py").write_text(PLUGIN)
    return file


def inputs_of(options, **changes):
    ((_, spec),) = plan(Config.of(**{"methods": ["dsh"]} | options | changes))
    return spec.inputs


def test_values_that_mean_the_same_have_one_key(options):
    plain = inputs_of(options, augment="flip,colour:chance=1:hue=0")
    assert plain.protocol.augment == "flip,colour:chance=1.0:hue=0.0" and plain.protocol.augment_source
    assert inputs_of(options, augment=["none", " flip", "colour:strength=0.4:hue=0.0:chance=1"]).key == plain.key
    assert inputs_of(options, augment="colour:chance=1:hue=0,flip").key != plain.key
    assert "augment_source" not in inputs_of(options, augment="flip-turn").protocol.stated


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("flip,stian", "Did you mean 'stain'"),
        ("stain:strenght=1", "Did you mean 'strength'"),
        ("stain:strength=2", "at most 1"),
        ("stain:0.2", "NAME:PARAM=VALUE"),
        ("dim:palette=/home/me/colours", "cannot be a path"),
        (",", "--augment takes"),
    ],
)
def test_a_bad_value_is_refused_before_the_data_is_read(plugin, value, message):
    with pytest.raises(cbirbench.InputError, match=message):
        cbirbench.run(["dsh"], dataset="nowhere", augment=value, plugin=plugin)


def test_an_encoders_own_augmentations_must_be_named_and_are_part_of_its_source(options, plugin):
    class Undeclared(DeepEncoder):
        def fit(self, train, context):
            context.train(torch.nn.Flatten(), DSH(context.task), train.pixels(), train.labels, augment="crop")

    with pytest.raises(cbirbench.RunError, match='augmentations = "crop"'):
        cbirbench.run([Method("mine", Undeclared, DSH)], **options)

    class Declared(DeepEncoder):
        augmentations = "flip,dim"

    given = options | {"methods": [Method("mine", Declared, DSH)], "plugin": plugin}
    before = inputs_of(given)
    assert inputs_of(given).key == before.key
    plugin.write_text(PLUGIN.replace("0.5", "0.6"))
    assert inputs_of(given).key != before.key


def test_a_plugins_augmentation_is_published_indexed_edited_and_compared(bench, options, plugin):
    given = options | {"augment": "flip,dim", "plugin": plugin}
    cbirbench.run(["dsh"], **given)
    assert bench("publish").status == 0
    (page,) = Path("leaderboards").glob("boards/*/index.html")
    assert "--plugin FILE.py" in page.read_text("utf-8") and "--augment flip,dim" in page.read_text("utf-8")
    assert not any(b"secret_name" in file.read_bytes() for file in Path("leaderboards").rglob("*") if file.is_file())
    assert bench("index", options["dataset"], "--from", "dsh,augment=flip+dim").status == 0  # with no --plugin

    plugin.write_text(PLUGIN + "UNUSED = 1\n")
    files = "--dataset", options["dataset"], "--weights", options["weights"], "--plugin", plugin
    ended = bench("verify", "leaderboards", "--rerun", *files)
    assert ended.status == 0 and "1 have been trained again" in ended.out and "another hash" in ended.err

    plugin.write_text(PLUGIN.replace("0.5", "0.9"))
    cbirbench.run(["dsh"], **given)
    first, second = Store(Path("results")).records()
    assert first.losses != second.losses
    words = [f"dsh,augment-source={record.inputs.protocol.augment_source[:8]}" for record in (first, second)]
    difference = first.scores.metrics["map"] - second.scores.metrics["map"]
    assert cbirbench.compare(*words, "results").difference == pytest.approx(difference, abs=1e-6)


def test_a_resumed_run_ends_as_an_unbroken_one(options, plugin, monkeypatch):
    given = options | {"augment": "flip-turn,crop,stain,colour,grey,blur,dim", "plugin": plugin, "epochs": 2}
    cbirbench.run(["dsh"], **given, out="whole")
    epochs, real = [], loop._epoch
    monkeypatch.setenv(graphs.SWITCH, "1")

    def interrupted(step, update, epoch, *rest):
        assert not graphs.may_replay(step.modules, torch.device("cuda"))
        epochs.append(epoch)
        if epochs.count(1) == 1:
            raise KeyboardInterrupt
        return real(step, update, epoch, *rest)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cbirbench.run(["dsh"], **given, out="broken")
    cbirbench.run(["dsh"], **given, out="broken")
    assert epochs[-2:] == [1, 1] and stored_codes("broken") == stored_codes("whole")


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda images: images[:, :, 1:], "input's shape"),
        (lambda images: images * 1.1, "outside 0 to 1"),
        (lambda images: images / images.amax((1, 2, 3), keepdim=True), "NaN"),
        (lambda images: images[:, [2, 1, 0]], "IndexError"),
        (lambda images: images * torch.rand(()).item(), "all the images of a batch alike"),
        (lambda images: images.flip(2), "geometric = True"),
        (lambda images: images * torch.rand(len(images), 1, 1, 1), "mixes a tensor on the CPU"),
    ],
)
def test_faults_in_an_augmentation_are_caught(forward, message):
    faulty = type("Faulty", (Augmentation,), {"forward": lambda self, images, draws: forward(images)})
    assert message in cbirbench.check(faulty)[-1].problem


def test_a_new_augmentation_passes_its_check_and_is_listed(bench):
    assert "--augment my-idea" in bench("new", "augmentation", "my-idea").out
    assert bench("check", "my_idea.py").status == 0
    listed = bench("list", "--plugin", "my_idea.py", "--format", "json").json["augmentations"]
    assert {one["name"]: one for one in listed}["my-idea"]["parameters"]["strength"]["default"] == 0.3
