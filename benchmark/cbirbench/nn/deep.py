"""The encoder that deep methods share: backbone, attention, one hidden layer, and a hash layer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cbirbench.api.codes import Codes
from cbirbench.api.component import param, part
from cbirbench.api.config import NO_AUGMENTATION
from cbirbench.api.encoder import Context, Encoder, Role
from cbirbench.api.images import Images, TrainingImages
from cbirbench.api.loss import Loss, Outputs, Trunk
from cbirbench.api.task import Task
from cbirbench.nn.layers import Attention, HashLayer
from cbirbench.nn.products import WideLinear
from cbirbench.nn.similarity import SimilarityLoss
from cbirbench.nn.state import load_module_state, module_state
from cbirbench.scoring.packing import sign_codes


class Network(nn.Module):
    """Where training uses bf16, only the trunk and the wide hidden layer do: gates and signs need precision."""

    def __init__(
        self,
        trunk: Trunk,
        attention: Attention,
        hidden: nn.Linear,
        dropout: float,
        projection: nn.Module,
        hash_layer: HashLayer,
    ) -> None:
        super().__init__()
        self.trunk, self.attention, self.hidden = trunk, attention, hidden
        self.dropout, self.projection, self.hash_layer = dropout, projection, hash_layer

    def forward(self, inputs: Tensor) -> Outputs:
        pooled, in_float32 = self.trunk(inputs), torch.autocast(inputs.device.type, enabled=False)
        with in_float32:
            gated = self.attention(pooled)
        features = self.hidden(gated).float().relu()
        with in_float32:
            if self.dropout and self.training:  # as nn.Dropout, whose draw is several times slower on a CPU
                features = features * torch.rand_like(features).ge_(self.dropout).div_(1 - self.dropout)
            z = self.projection(features)
            return Outputs(features, z, self.hash_layer(z))


class DeepEncoder(Encoder):
    """Trains a head on the protocol's backbone with any loss. The code is the sign of its output."""

    name = "deep"
    stages = 1

    loss: type[Loss] = part("loss")
    attention: type[Attention] = part("attention", "none")
    hash_layer: type[HashLayer] = part("hash_layer", "none")
    hidden = param(512, "the width of the hidden layer", low=1, high=65536)
    batch_norm = param(True, "batch norm on z")
    dropout = param(0.0, "dropout after the hidden layer", low=0, high=0.99)
    learning_rate = param(
        lambda task: task.learning_rate, "the head's first rate; the protocol's by default", low=0, tune=(1e-4, 1e-2)
    )
    backbone_rate_scale = param(1.0, "multiplies the backbone's usual rate", low=0, optional=True)
    weight_decay = param(0.0, "the optimiser's weight decay", low=0)
    warmup = param(0.0, "the share of training over which the rates rise from 0", low=0, high=1, optional=True)
    optimiser = param("adam", "sgd has a momentum of 0.9", choices=("adam", "adamw", "sgd"), optional=True)

    def make_optimiser(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """Define it to train with any other optimiser. The groups are named head, backbone and loss."""
        raise NotImplementedError

    def output_size(self, task: Task) -> int:
        return task.bits

    @classmethod
    def loss_task(cls, task: Task) -> Task:
        size = cls().output_size(task)
        return replace(task, bits=task.bits or size, feature_dim=cls.hidden, output_size=size)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "make_optimiser" in vars(cls) and "optimiser" not in vars(cls):
            cls.optimiser = "its own"  # no longer a parameter, so a choice that would be ignored is refused

    def build(self, context: Context) -> None:
        self.context = context
        channels, size = context.task.feature_dim, self.output_size(context.task)
        trunk = context.trunk(self.attention.view)
        attention = self.attention(channels)
        hidden = WideLinear(channels, self.hidden)
        projection = nn.Sequential(nn.Linear(self.hidden, size))
        if self.batch_norm:
            projection.append(nn.BatchNorm1d(size))
        self.network = Network(trunk, attention, hidden, self.dropout, projection, self.hash_layer())

    def fit(self, train: TrainingImages, context: Context) -> None:
        self.build(context)
        self.trained_loss = self.loss(self.loss_task(context.task))
        if isinstance(self.trained_loss, SimilarityLoss):
            self.trained_loss.keep(train.features())
        has_own_optimiser = type(self).make_optimiser is not DeepEncoder.make_optimiser
        context.train(
            self.network,
            self.trained_loss,
            self.network.trunk.inputs(train),
            train.labels,
            learning_rate=self.learning_rate,
            backbone_rate_scale=self.backbone_rate_scale,
            weight_decay=self.weight_decay,
            warmup=self.warmup,
            optimiser=self.make_optimiser if has_own_optimiser else self.optimiser,
            augment=self.trained_loss.augmentations if context.protocol.augment == NO_AUGMENTATION else None,
        )

    def outputs(self, images: Images, which: str = "z") -> np.ndarray:
        """One field of the network's `Outputs`, for every image."""
        inputs = self.network.trunk.inputs(images)
        return self.context.predict(self.network, inputs, lambda outputs: getattr(outputs, which))

    def encode(self, images: Images, role: Role) -> Codes:
        return sign_codes(self.outputs(images))

    def describe(self, images: Images) -> np.ndarray:
        return self.outputs(images, "features")

    def state(self) -> dict[str, np.ndarray]:
        return module_state(self.network)

    def load(self, state: Mapping[str, np.ndarray], context: Context) -> None:
        self.build(context)
        load_module_state(self.network, state)
