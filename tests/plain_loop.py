"""The same network, loss and batches, in our loop and in a plain PyTorch one."""

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset

from cbirbench import Batch
from cbirbench.api.config import Config
from cbirbench.runner.planning import plan
from cbirbench.runner.single_run import context_for
from cbirbench.runner.spec import Resources
from cbirbench.scoring.threads import cores
from cbirbench.training.images import training_subset
from cbirbench.training.loading import epoch_batches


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


def prepared(**options):
    """What `ours` and `plain` take, and then the data as `plain` reads it."""
    spec = plan(Config.of(**options))[0][1]
    context = context_for(spec, Resources(options["device"], cores(), shared=False))
    train = training_subset(spec.data, spec.split.train, spec.weights, context.stopwatch)
    encoder = spec.recipe.configure(spec.task)[0]()
    if context.protocol.frozen:
        features = torch.from_numpy(np.asarray(train.features(encoder.attention.view)))
        data = TensorDataset(features, torch.from_numpy(train.labels), torch.arange(len(train)))
    else:
        data = Files([spec.data.items[row].image for row in spec.split.train], train.labels)
    return context, train, encoder, data


def ours(context, train, encoder):
    encoder.fit(train, context)
    return context.histories.pop().losses[-1]


def plain(context, train, encoder, data, workers=0):
    device, epochs, rng = context.stopwatch.device, context.protocol.epochs, np.random.default_rng(0)
    encoder.build(context)
    network, loss = encoder.network.to(device), encoder.loss(encoder.loss_task(context.task)).to(device)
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
