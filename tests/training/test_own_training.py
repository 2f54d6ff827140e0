"""What a method may choose about its training: rates, warm-up, optimiser, sampler, views and named terms."""

import math
import pickle
from functools import partial
from multiprocessing import Pipe

import cloudpickle
import numpy as np
import pytest
import torch
from torch import nn

import cbirbench
from cbirbench import Loss, Method, RunError, param
from cbirbench.nn import DeepEncoder
from cbirbench.reports.boards import boards_of
from cbirbench.reports.notes import all_notes
from cbirbench.reports.plots import plots_of
from cbirbench.results.store import Store
from cbirbench.runner.executors import local
from cbirbench.runner.stages import trained_stages
from cbirbench.training import loop
from cbirbench.training.context import RunContext
from cbirbench.training.stopwatch import Stopwatch

INPUTS = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)
LABELS = np.arange(12) % 3


class Centres(Loss):
    def __init__(self, task):
        super().__init__(task)
        self.centres = nn.Parameter(torch.randn(3, task.outputs))
        self.seen = []

    def forward(self, outputs, batch):
        value = (outputs.z - self.centres[batch.labels]).square().mean()
        self.seen.append((batch.indices.tolist(), value.item()))
        return value


class Named(Centres):
    def forward(self, outputs, batch):
        return {"pull": super().forward(outputs, batch), "step": batch.progress}


class ByClass(Centres):
    def draw_batches(self, epoch):
        return np.argsort(epoch.labels, kind="stable")


def built(kind):
    torch.manual_seed(0)
    return nn.Linear(5, 4), kind(cbirbench.Task(4, 3, 12, 4))


def trained(kind, labels=LABELS, checkpoints=None, board_warmup=0.0, report=lambda share, loss: None, **options):
    """3 epochs of 3 steps, from a rate of 0.1."""
    budget = {"augment": "none", "epochs": 3, "batch_size": 4, "learning_rate": 0.1, "warmup": board_warmup}
    protocol = cbirbench.Protocol(name="frozen", backbone="", weights="", image_size=32, **budget)
    clock = Stopwatch(torch.device("cpu"), "", False)
    context = RunContext(None, protocol, 0, None, "float32", clock, checkpoints, report=report)
    context.train(*built(kind), INPUTS, labels, **options)
    return context


def weights(context):
    return context.stages[0].modules().state_dict()


def batches(context):
    return [rows for rows, _ in context.stages[0].loss.seen]


@pytest.mark.parametrize(
    ("choice", "reference", "warmups"),
    [
        ("adam", torch.optim.Adam, (0.3, 0.0)),
        ("adamw", torch.optim.AdamW, (0.3, 0.1)),
        ("sgd", partial(torch.optim.SGD, momentum=0.9), (0.1, 0.3)),
        (torch.optim.Adagrad, torch.optim.Adagrad, (0.3, 0.0)),
    ],
)
def test_training_agrees_with_a_plain_loop(choice, reference, warmups):
    kind = Centres.configured(rate_scale=3)
    context = trained(kind, optimiser=choice, weight_decay=0.2, warmup=warmups[0], board_warmup=warmups[1])
    network, loss = built(kind)
    groups = [{"params": network.parameters(), "lr": 0.1}, {"params": loss.parameters(), "lr": 0.3}]
    optimiser = reference(groups, weight_decay=0.2)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, step / 9 / 0.3) * (1 + math.cos(math.pi * step / 9)) / 2
    )
    for rows in batches(context):
        optimiser.zero_grad()
        (network(torch.tensor(INPUTS[rows])) - loss.centres[LABELS[rows]]).square().mean().backward()
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(weights(context), nn.ModuleDict({"network": network, "loss": loss}).state_dict())


class Counting(torch.optim.Optimizer):
    """With state of every kind: in its groups, in Python's numbers, in a list, and in a tensor of integers."""

    def __init__(self, groups):
        super().__init__(groups, {"steps": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["steps"] += 1
            for weight in group["params"]:
                state = self.state[weight]
                state["sum"] = state.get("sum", 0.0) + weight.grad.sum().item()
                state["past"] = [*state.get("past", [])[-1:], weight.grad.clone()]
                state["odd"] = state.get("odd", torch.tensor(2**40)) + 1
                scale = (1 + state["odd"] % 2) * math.cos(state["sum"]) / group["steps"]
                weight -= group["lr"] * scale * sum(state["past"])


@pytest.mark.parametrize("optimiser", ["adam", "adamw", "sgd", torch.optim.Adafactor, Counting])
def test_a_resumed_training_ends_as_an_unbroken_one(optimiser, tmp_path, monkeypatch):
    class Everything(Named, ByClass):
        views, rate_scale = 2, 3

    def interrupt(share, loss):
        if share > 0.7:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    train = partial(trained, Everything, optimiser=optimiser, warmup=0.8, weight_decay=0.1)
    with pytest.raises(KeyboardInterrupt):
        train(checkpoints=tmp_path, report=interrupt)
    resumed, whole = train(checkpoints=tmp_path), train()
    assert batches(resumed) == batches(whole)[6:]
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    assert resumed.histories[0].terms == whole.histories[0].terms and trained_stages(resumed) == trained_stages(whole)


def test_a_loss_draws_its_own_batches():
    context = trained(ByClass)
    assert batches(context) == [[0, 3, 6, 9], [1, 4, 7, 10], [2, 5, 8, 11]] * 3
    assert trained_stages(context)[0].sampler == "own"


class Unsupervised(ByClass):
    def forward(self, outputs, batch):
        self.seen.append((batch.indices.tolist(), None))
        return (outputs.z @ outputs.z.T - batch.same_image.float()).square().mean()


def test_a_sampler_tells_no_labels_to_a_loss_that_reads_none():
    one, other = trained(Unsupervised), trained(Unsupervised, np.sort(LABELS))
    assert batches(one) == batches(other) and trained_stages(one)[0].sampler == "passed over"


def test_a_sampler_that_reads_no_labels_serves_any_loss():
    kind = Unsupervised.configured(draw_batches=lambda self, epoch: range(epoch.images))
    assert batches(trained(kind))[:2] == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"draw_batches": lambda self, epoch: [[0, 1, 2, 3]] * 4}, "the budget, which is 3 batches of 4 rows"),
        ({"draw_batches": lambda self, epoch: [[0, 1], [2]]}, "the budget"),
        ({"draw_batches": lambda self, epoch: range(-1, 11)}, "whole numbers from 0 to 11"),
        ({"views": 0}, "`views` of the centres loss"),
        ({"rate_scale": -1}, "`rate_scale` of the centres loss"),
        ({"forward": lambda self, outputs, batch: {"a": outputs.z}}, "the term 'a'"),
        ({"forward": lambda self, outputs, batch: {f"{batch.progress}": outputs.z.sum()}}, "same ones at every step"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(RunError, match=message):
        trained(Centres.configured(**changes))


def test_named_terms_train_as_their_sum_and_are_averaged_over_each_epoch():
    named = trained(Named)
    torch.testing.assert_close(weights(named), weights(trained(Centres)), rtol=0, atol=0)
    pull = np.reshape([value for _, value in named.stages[0].loss.seen], (3, 3)).mean(1)
    step = np.array([1, 4, 7]) / 9
    assert named.histories[0].terms == {"pull": pytest.approx(pull), "step": pytest.approx(step)}
    assert named.histories[0].losses == pytest.approx(pull + step)


@pytest.mark.parametrize("seconds", [0, math.inf])
def test_the_loss_is_reported_now_and_then(seconds, monkeypatch):
    monkeypatch.setattr(loop, "READING_SECONDS", seconds)
    reported = []
    context = trained(Centres, report=lambda share, loss: reported.append(loss))
    values = np.reshape([value for _, value in context.stages[0].loss.seen], (3, 3))
    within_epochs = values[:, :2] if seconds == 0 else values[:, :0]
    expected = np.column_stack([within_epochs, values.mean(1)]).ravel()
    assert [loss for loss in reported if loss is not None] == pytest.approx(expected)


def test_the_progress_line_shows_the_loss(bench, flags, tmp_path, monkeypatch):
    monkeypatch.setattr("cbirbench.runner.progress.LINE_SECONDS", 0)
    monkeypatch.setattr("cbirbench.runner.progress._REDRAW_SECONDS", 0)
    monkeypatch.setattr("cbirbench.runner.time_estimate.TimeEstimate.seconds_left", lambda self: 1.0)
    ended = bench("run", "--methods", "csq", *flags)
    (record,) = Store(tmp_path / "results").records()
    assert f"csq, 64 bits: 50%, loss {record.losses[0][0]:.4g};" in ended.err


def test_a_worker_sends_a_loss_that_came_between_two_messages(monkeypatch):
    receiver, sender = Pipe()
    monkeypatch.setattr(local, "_parent", sender, raising=False)
    monkeypatch.setattr(local, "monotonic", iter([5, 5, 5, 6, 6]).__next__)
    report = local._ReportToParent()
    for progress in [(0.1, None), (0.2, 7.0), (0.3, None)]:
        report(*progress)
    assert [receiver.recv(), receiver.recv()] == [(0.1, None), (0.3, 7.0)] and not receiver.poll()


def test_a_loss_that_names_both_torch_and_classes_can_be_sent_to_a_worker():
    def proxies(task):
        return torch.zeros(task.classes)

    assert pickle.loads(cloudpickle.dumps(proxies))(cbirbench.Task(4, 3, 12, 4)).tolist() == [0, 0, 0]


class TwoViews(Named):
    views, rate_scale = 2, 10

    def forward(self, outputs, batch):
        assert len(outputs.z) == 32 and torch.equal(*batch.indices.chunk(2)) and torch.equal(*batch.labels.chunk(2))
        differ = ~torch.isclose(*outputs.z.chunk(2), atol=1e-4).all(1)
        return super().forward(outputs, batch) | {"differ": differ.float().mean()}


@pytest.mark.parametrize(("protocol", "views"), [("frozen", "2 identical views"), ("finetune", "2 views")])
def test_what_a_method_chose_is_in_its_record_its_row_and_a_plot(small, tmp_path, protocol, views):
    method = Method("mine", DeepEncoder, TwoViews, settings={"warmup": 0.25, "optimiser": "sgd"})
    options = small | {
        "protocol": protocol,
        "augment": "none" if protocol == "frozen" else "flip-turn",
        "precision": "float32",
    }
    rows = cbirbench.run([method, "csq"], [8], **options).set_index("method")
    chosen = f"SGD, warm-up 0.25, the loss's weights at 10 times the rate, {views}"
    assert rows["off_budget"].to_dict() == {"mine": chosen, "csq": ""}
    assert rows["warmup"].to_dict() == {"mine": 0.25, "csq": 0}
    (board,) = boards_of(Store(tmp_path / "results").records())
    assert f"mine: trained with {chosen}." in all_notes(board)
    (plot,) = [plot for plot in plots_of(board) if plot.name.startswith("terms")]
    terms = {series.label: series.y for series in plot.series}
    assert terms["mine: step"] == pytest.approx([1 / 6, 4 / 6], abs=1e-4)
    assert np.mean(terms["mine: differ"]) == (0 if protocol == "frozen" else pytest.approx(7 / 8, abs=0.12))


def test_an_encoder_makes_its_own_optimiser_from_three_groups(small):
    rates = {}

    class Own(DeepEncoder):
        def make_optimiser(self, groups):
            rates.update({group["name"]: group["lr"] for group in groups})
            return torch.optim.RMSprop(groups)

    settings = {"learning_rate": 0.002, "backbone_rate_scale": 0.1}
    method = Method("own", Own, Centres.configured(rate_scale=5), settings=settings)
    (row,) = cbirbench.run([method], [8], **small | {"protocol": "finetune", "epochs": 1}).to_dict("records")
    assert rates == pytest.approx({"head": 0.002, "backbone": 0.0002, "loss": 0.01})
    assert "backbone rate 0.0002, its own optimiser" in row["off_budget"] and "optimiser" not in Own.declared()


def test_the_new_parameters_change_no_key_and_take_no_name_from_a_loss(small):
    class Ramped(Centres):
        warmup = param(5, "epochs before a term starts")

    rows = cbirbench.run(["csq", Method("ramped", DeepEncoder, Ramped)], [8], **small).set_index("method")
    assert not {"warmup", "optimiser", "backbone_rate_scale"} & rows["parameters"]["csq"].keys()
    assert rows["parameters"]["ramped"]["warmup"] == 5 and rows["off_budget"]["ramped"] == ""


def test_a_sweep_of_the_warm_up_includes_its_default(small, tmp_path):
    cbirbench.run(["csq"], [8], set={"csq.warmup": [0, 0.5]}, **small)
    (board,) = boards_of(Store(tmp_path / "results").records())
    assert plots_of(board)[-1].series[0].x == [0, 0.5]
