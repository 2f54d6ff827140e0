"""What a method's parts are told before training, and what is recorded of it afterwards."""

import numpy as np
import pytest
import torch

import cbirbench
from cbirbench import InputError, Method, RealCodes
from cbirbench.nn import DeepEncoder
from cbirbench.results.store import Store
from cbirbench_plugins.methods.classifier import CrossEntropy
from cbirbench_plugins.methods.dsh import DSH
from cbirbench_plugins.methods.dtq import Quantising


@pytest.mark.parametrize(
    ("method", "margin"),
    [
        ("supcon:loss=dsh", 256),
        ("supcon:loss=dsh:dimensions=20", 40),
        ("classifier:loss=dsh", 6),
        ("supcon:loss=dtsh", 64),
    ],
)
def test_a_margin_follows_the_width_of_its_own_loss(small, method, margin):
    assert cbirbench.run([method], **small)["parameters"][0]["margin"] == margin


def test_a_loss_declines_and_remarks_on_the_task_that_it_gets(small):
    class Choosy(DSH):
        @classmethod
        def declines(cls, task):
            return "too narrow" if task.outputs < 10 else None

        @classmethod
        def remarks(cls, task):
            yield f"it sees {task.outputs} outputs and {task.feature_dim} features"

    methods = [f"supcon:loss=choosy:hidden=24:dimensions={width}" for width in (9, 10)]
    (notes,) = cbirbench.run(methods, plugin=[Choosy], **small)["notes"]
    assert "it sees 10 outputs and 24 features" in notes


@pytest.mark.parametrize(
    "method",
    ["haqdh:index=cosine", "lsh:index=l2", "supcon:index=hamming", "dtq:index=cosine", "pretrained:index=quantised"],
)
def test_an_index_that_cannot_rank_the_codes_is_refused_before_training(bench, flags, method):
    ended = bench("run", "--methods", f"itq,{method}", *flags, "--bits", 8)
    assert ended.status == 2 and f"the {method.split('=')[1]} index takes" in ended.err and "MAP" not in ended.err


class Vectors(DeepEncoder):
    uses_bits = False

    def output_size(self, task):
        return 8

    def encode(self, images, role):
        return cbirbench.RealCodes(self.outputs(images))


class Annotated(Vectors):
    def encode(self, images, role) -> RealCodes:
        return super().encode(images, role)


class Unloaded(Vectors):
    def encode(self, images, role):
        return RealCodes.of(images.features())


class Unclear(Vectors):
    def encode(self, images, role):
        return super().encode(images, role)


class Declared(Unclear):
    gives = ("real", "real")


@pytest.mark.parametrize("encoder", [Vectors, Annotated, Unloaded, Declared])
def test_a_strangers_mismatch_is_refused_before_training(small, encoder):
    with pytest.raises(InputError, match="mine gives real codes, but the hamming index takes binary codes"):
        cbirbench.run([Method("mine", encoder, DSH)], **small)


def test_codes_whose_kind_is_unclear_are_not_refused(small):
    class Signs(Quantising):  # it must not inherit what its base gives
        @classmethod
        def declines(cls, task):
            return None

        def fit(self, train, context):
            DeepEncoder.fit(self, train, context)

        def encode(self, images, role):
            return DeepEncoder.encode(self, images, role)

    assert len(cbirbench.run([Method("a", Unclear, DSH, index="cosine"), Method("b", Signs, DSH)], **small)) == 2


class TwoStages(DeepEncoder):
    helper_augment = "flip-turn"

    def fit(self, train, context):
        helper = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 3))
        options = {"epochs": np.int64(5), "batch_size": 100, "learning_rate": 0.01, "augment": self.helper_augment}
        context.train(helper, CrossEntropy(context.task), train.pixels(), train.labels, **options)
        super().fit(train, context)


def test_each_stage_is_recorded_as_it_was_trained(small, tmp_path):
    cbirbench.run([Method("mine", TwoStages, DSH, settings={"learning_rate": 2e-5})], **small)
    (record,) = Store(tmp_path / "results").records()
    assert [tuple(vars(stage).values())[:5] for stage in record.stages] == [
        (5, 42, 0.01, "flip-turn", None),
        (2, 16, 2e-5, "none", None),
    ]


def test_a_stage_with_an_unknown_augmentation_is_refused(small):
    class Misspelt(TwoStages):
        helper_augment = "flip_turn"

    with pytest.raises(cbirbench.RunError, match="Did you mean 'flip-turn'"):
        cbirbench.run([Method("mine", Misspelt, DSH)], **small)
