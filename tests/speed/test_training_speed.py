"""The same network, loss and batches, in our loop and in a plain one. These need Kather and the real backbone."""

import math
import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset

from cbirbench import Batch
from cbirbench.runs.execution import context_for
from cbirbench.runs.experiment import Experiment
from cbirbench.runs.planning import plan
from cbirbench.runs.spec import Seat
from cbirbench.scoring.threads import cores
from cbirbench.training.feeding import epoch_batches
from cbirbench.training.images import lend_for_training
from support import real_data


class Files(Dataset):
    def __init__(self, paths, labels):
        from torchvision.transforms import v2

        self.paths, self.labels = paths, labels
        flips = v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()
        self.transform = v2.Compose([v2.ToImage(), *flips, v2.ToDtype(torch.float32, scale=True)])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = self.transform(Image.open(self.paths[index]).convert("RGB"))
        return image.mT if torch.rand(()) < 0.5 else image, self.labels[index], index


def prepared(monkeypatch, method, protocol, device, epochs):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    options = {"dataset": "kather", "data_dir": real_data("kather"), "protocol": protocol, "epochs": epochs}
    spec = plan(Experiment.from_options({"methods": method, "device": device} | options))[0].spec
    context = context_for(spec, Seat(device, cores(), shared=False))
    train = lend_for_training(spec.catalogue, spec.split.train, spec.weights, context.stopwatch)
    return spec, context, train, spec.recipe.configure(spec.task)[0]()


def ours(context, train, encoder):
    encoder.fit(train, context)
    return context.losses.pop()[-1]


def plain(context, train, encoder, data, workers=0):
    device, epochs, rng = context.stopwatch.device, context.protocol.epochs, np.random.default_rng(0)
    encoder.build(context)
    network, loss = encoder.network.to(device), encoder.loss(replace(context.task, feature_dim=512)).to(device)
    if not context.protocol.frozen:  # our backbone would turn its input to channels-last
        backbone = network.trunk.backbone
        backbone.forward = lambda x: backbone.model.forward_features((x - backbone.mean) / backbone.std)
    batches = np.concatenate([epoch_batches(train.labels, 64, rng) for _ in range(epochs)]).tolist()
    optimiser = torch.optim.Adam([*network.parameters(), *loss.parameters()], 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for step in DataLoader(data, batch_sampler=batches, num_workers=workers, pin_memory=device.type == "cuda"):
        inputs, labels, indices = (tensor.to(device, non_blocking=True) for tensor in step)
        value = loss(network(inputs), Batch(labels, indices, torch.zeros(()), context.task.classes))
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        schedule.step()
    return value.item()


@pytest.mark.parametrize("side", ["cbirbench", *(f"plain-{n}" for n in (0, 2, 4, 8, 16) if n < (os.cpu_count() or 1))])
@pytest.mark.parametrize(("device", "epochs"), [("cpu", 1), ("cuda", 10)])
def test_finetune(timed, monkeypatch, device, epochs, side):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs cuda")
    spec, *run = prepared(monkeypatch, "haqdh", "finetune", device, epochs)
    files = Files([spec.catalogue.items[row].image for row in spec.split.train], run[1].labels)
    work = (lambda: ours(*run)) if side == "cbirbench" else (lambda: plain(*run, files, int(side.split("-")[1])))
    assert math.isfinite(timed(work, rounds=1, warm=device == "cuda"))


@pytest.mark.parametrize("side", ["cbirbench", "plain"])
@pytest.mark.parametrize("method", ["haqdh", "hashnet"])
def test_frozen(timed, monkeypatch, method, side):
    _, context, train, encoder = prepared(monkeypatch, method, "frozen", "cpu", 30)
    features = torch.from_numpy(np.asarray(train.features(encoder.attention.view)))
    data, run = (
        TensorDataset(features, torch.from_numpy(train.labels), torch.arange(len(train))),
        (context, train, encoder),
    )
    assert timed((lambda: ours(*run)) if side == "cbirbench" else (lambda: plain(*run, data)), rounds=1) < 1
