"""The methods that train without labels."""

from pathlib import Path

import numpy as np
import pytest
import torch

import cbirbench
from cbirbench import Batch, Method, Outputs, Task
from cbirbench.api.errors import RunError
from cbirbench.nn import DeepEncoder
from cbirbench.results.store import Store
from cbirbench_plugins.methods.sdc import SDC


@pytest.mark.parametrize("protocol", ["frozen", "finetune"])
def test_the_similarities_to_keep_are_those_of_the_pretrained_features_at_every_step(small, protocol):
    steps, features = [], []

    class Watched(SDC):
        def forward(self, outputs, batch):
            steps.append((batch.indices.numpy(), self.pretrained(batch).numpy()))
            return super().forward(outputs, batch)

    class Watching(DeepEncoder):
        def fit(self, train, context):
            features.append(np.array(train.features()))
            super().fit(train, context)

    cbirbench.run([Method("watched", Watching, Watched)], 8, **small | {"protocol": protocol})
    expected = features[0] / np.linalg.norm(features[0], axis=1, keepdims=True)
    assert len(steps) == 6 and all(np.allclose(given, expected[rows], atol=1e-6) for rows, given in steps)


def test_a_loss_that_was_given_no_pretrained_features_says_so():
    z = torch.randn(4, 8)
    with pytest.raises(RunError, match=r"loss\.keep"):
        SDC(Task(8, 2, 4, 8))(Outputs(z, z, z), Batch(torch.zeros(4), torch.arange(4), torch.tensor(0.0), 2))


def test_they_learn_under_leave_one_group_out_and_other_labels_give_the_same_weights():
    rng, labels = np.random.default_rng(0), np.arange(96) % 3
    np.save("vectors.npy", (rng.normal(size=(3, 16))[labels] + rng.normal(size=(96, 16)) / 2).astype(np.float32))
    options = {"embeddings": "vectors.npy", "split": "leave-one-group-out", "epochs": 10, "batch_size": 32}

    def run(out, labels):
        lines = [f"{n:02}.png,{'abc'[label]},p{n // 6}\n" for n, label in enumerate(labels)]
        Path(f"{out}.csv").write_text("image,label,patient\n" + "".join(lines))
        table = cbirbench.run(["bihalf", "sdc"], 16, dataset=f"{out}.csv", out=out, threads=1, device="cpu", **options)
        store = Store(Path(out))
        return table, {record.inputs.method: store.state(record.inputs.key) for record in store.records()}

    (table, states), (_, others) = run("true", labels), run("shuffled", rng.permutation(labels))
    assert len(table) == 2 and (table["map"] > 2 * table["chance"]).all()
    np.testing.assert_equal(states, others)


def test_cibhash_declines_frozen(bench, flags):
    ended = bench("run", "--methods", "cibhash", *flags)
    assert ended.status == 2 and "--protocol finetune" in ended.err


@pytest.mark.parametrize(
    ("board", "used"),
    [
        ("none", "crop,colour:chance=0.7,grey,blur:sigma=0.8"),
        ("flip,crop:area=0.9", "flip,crop:area=0.9"),
    ],
)
def test_cibhash_keeps_the_boards_augmentation_unless_there_is_none_and_then_says_so(bench, flags, board, used):
    options = ("--protocol", "finetune", "--epochs", 1, "--augment", board)
    split = ("--split", "leave-one-group-out", "--group-from", r"(\d)\.png")
    ended = bench("run", "--methods", "cibhash", "--bits", 8, *flags, *options, *split)
    (record,) = Store(Path("results")).records()
    assert [(stage.views, stage.augment) for stage in record.stages] == [(2, used)]
    assert board == used or f"augmentation {used}" in " ".join(ended.out.split())
