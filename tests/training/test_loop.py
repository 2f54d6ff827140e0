import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import cbirbench
from cbirbench.results.store import Store
from cbirbench.training import cpu, loading, loop
from support import FLAT, class_folders, loss_plugin, stored_codes


@given(st.lists(st.integers(0, 5), min_size=2, max_size=90), st.integers(2, 40))
def test_batches_cover_every_image_and_repeat_none_within_one(labels, size):
    batches = loading.epoch_batches(np.array(labels), size, np.random.default_rng(0))
    assert set(batches.flat) == set(range(len(labels))) and batches.size < len(labels) + size
    assert all(len(set(batch)) == min(size, len(labels)) for batch in batches.tolist())


@pytest.mark.parametrize("each", [2, 3, 10])
def test_200_classes_with_batch_16_still_give_positive_pairs(each):
    labels = np.repeat(np.arange(200), each)
    assert all(len(set(labels[batch])) < 15 for batch in loading.epoch_batches(labels, 16, np.random.default_rng(0)))


@pytest.mark.parametrize("protocol", ["frozen", "finetune"])
@pytest.mark.parametrize(("sizes", "train"), [((24, 23), 33), ((3, 2), 3)])
def test_awkward_sizes_train_and_encode_every_image(tmp_path, small, protocol, sizes, train):
    class_folders(tmp_path / "d", "ab", each=sizes[0])
    (tmp_path / "d" / "b" / "0.png").unlink()
    row = cbirbench.run(["haqdh"], **small | {"dataset": tmp_path / "d", "batch_size": 32, "protocol": protocol}).iloc[
        0
    ]
    assert (row["database_size"], row["queries"]) == (train, sum(sizes) - train)
    assert "two classes" in row["notes"]


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_finetuning_learns(small, precision):
    table = cbirbench.run(
        ["csq", "hashnet"], [16], **small | {"protocol": "finetune", "epochs": 15, "precision": precision}
    )
    assert (table["map"] > 0.9).all()


def test_a_nan_fails_its_run_alone(bench, flags, tmp_path):
    plugin = loss_plugin(
        tmp_path / "p.py", "shaky", "return outputs.z.mean() * (float('nan') if self.steps == 3 else 1)"
    )
    ended = bench("run", "--methods", "shaky,lsh", "--plugin", plugin, *flags)
    assert ended.status == 1 and "shaky, 64 bits failed: the loss became NaN at step 3" in ended.err
    assert "shaky" not in ended.out and [record.inputs.method for record in Store(tmp_path / "results").records()] == [
        "lsh"
    ]


def test_the_gradient_norm_is_recorded_for_each_epoch(small, tmp_path):
    """Only the last layer's 64 biases get a gradient from this loss, and each gets 3."""
    body = "bias = outputs.z.grad_fn.next_functions[0][0].variable\nreturn 3 * bias.sum()"
    plugin = loss_plugin(tmp_path / "p.py", "biased", body)
    cbirbench.run(["biased"], plugin=plugin, **small, precision="float32")
    assert Store(tmp_path / "results").records()[0].gradient_norms == pytest.approx([3 * 8, 3 * 8])


def test_a_nan_in_the_last_gradient_alone_fails_its_run(bench, flags, tmp_path):
    plugin = loss_plugin(tmp_path / "p.py", "steep", "return (outputs.z * 0).sqrt().sum()")
    ended = bench("run", "--methods", "steep", "--plugin", plugin, *flags, "--epochs", 1, "--batch-size", 64)
    assert ended.status == 1 and "the gradient became NaN or infinite" in ended.err


def test_running_out_of_memory_fails_its_run_alone(small, tmp_path):
    plugin = loss_plugin(tmp_path / "p.py", "greedy", "raise torch.OutOfMemoryError('CUDA out of memory')")
    with pytest.raises(cbirbench.RunError, match="greedy, 64 bits failed: out of memory"):
        cbirbench.run(["greedy", "dsh"], plugin=plugin, **small)
    assert len(Store(tmp_path / "results").records()) == 1


def test_dsh_records_its_margins(small):
    assert [p["margin"] for p in cbirbench.run(["dsh"], [12, 24, 48], **small)["parameters"]] == [24, 48, 96]


def test_equal_codes_are_marked_as_collapsed_beside_the_chance_level(bench, flags, tmp_path):
    plugin = loss_plugin(tmp_path / "p.py", "flat", FLAT)
    out = bench("run", "--methods", "flat,lsh", "--plugin", plugin, *flags, "--epochs", 10).out
    (row,) = bench("run", "--methods", "flat", "--plugin", plugin, *flags, "--epochs", 10, "--format", "json").json
    assert (row["collapsed"], row["distinct_codes"], row["dead_bits"], row["map"]) == (
        True,
        1,
        64,
        pytest.approx(row["chance"]),
    )
    for text in (out, (tmp_path / "results" / "leaderboard.md").read_text(encoding="utf-8")):
        assert "flat (collapsed)" in text and "lsh (collapsed)" not in text and f"chance is {row['chance']:.4f}" in text


def test_resident_rows_are_read_in_blocks():
    class Numbered(cbirbench.Rows):
        shape, dtype, largest = (640, 256, 256, 1), np.dtype(np.uint8), 0

        def read(self, rows):
            self.largest = max(self.largest, len(rows))
            return np.broadcast_to((rows % 251).astype(np.uint8)[:, None, None, None], (len(rows), *self.shape[1:]))

    loader = loading.Loader(rows := Numbered(), torch.device("cpu"))
    assert loader.resident[:, 9, 9, 0].tolist() == [row % 251 for row in range(640)] and rows.largest < 320


def test_streaming_from_disk_gives_the_same_codes(small, monkeypatch):
    options = small | {"protocol": "finetune", "augment": "flip-turn"}
    cbirbench.run(["haqdh"], **options, out="resident")
    monkeypatch.setattr(loading, "_RESIDENT_BYTES", 0)
    cbirbench.run(["haqdh"], **options, out="streamed")
    assert stored_codes("resident") == stored_codes("streamed")


@pytest.mark.parametrize(("method", "stop_at"), [("haqdh", 3), ("dpsh", 2), ("sre-cbir", 2), ("sre-cbir", 9)])
def test_a_resumed_training_ends_as_an_unbroken_one(small, monkeypatch, method, stop_at):
    options, epochs, real = small | {"protocol": "finetune", "augment": "flip", "epochs": 4}, [], loop._epoch

    def counted(*arguments):
        loss = real(*arguments)
        epochs.append(1)
        if len(epochs) == stop_at:
            raise KeyboardInterrupt
        return loss

    cbirbench.run([method], **options, out="whole")
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_epoch", counted)
    with pytest.raises(KeyboardInterrupt):
        cbirbench.run([method], **options, out="broken")
    cbirbench.run([method], **options, out="broken")
    (whole,) = stored_codes("whole").values()
    assert list(stored_codes("broken").values()) == [whole] and len(epochs) == 1 + sum(map(len, whole[2]))


@pytest.mark.parametrize("bias", [False, True])
def test_the_fast_depthwise_convolution_agrees_with_torch(bias):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=8, bias=bias)
    x = torch.randn(4, 8, 9, 9).bfloat16().contiguous(memory_format=torch.channels_last).requires_grad_()

    def results(inputs):
        y = layer(inputs)
        return [y, *torch.autograd.grad(y.float().square().sum(), [x, *layer.parameters()])]

    with cpu.fast_depthwise(layer):
        fast = results(x)
    for mine, theirs in zip(fast, results(x.float()), strict=True):
        assert (mine - theirs).abs().max() < 0.02 * theirs.abs().max()


def test_a_run_leaves_the_callers_randomness_alone(small):
    torch.manual_seed(5), random.seed(5)
    expected = torch.rand(1), random.random()
    torch.manual_seed(5), random.seed(5)
    cbirbench.run(["haqdh"], **small)
    assert (torch.rand(1), random.random()) == expected
