"""The base of losses that keep the similarities of the pretrained features."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cbirbench.api.errors import RunError
from cbirbench.api.images import Rows, row_blocks
from cbirbench.api.loss import Batch, Loss
from cbirbench.api.task import Task


class SimilarityLoss(Loss):
    """Holds the training images' pretrained features. They stay fixed even while the backbone trains."""

    multi_label = True

    directions: Tensor | None  # (N, channels), of length 1

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.register_buffer("directions", None, persistent=False)  # checkpoints need no copy of the cache

    def keep(self, features: Rows | np.ndarray) -> None:
        """The encoder calls this with `train.features()` before it trains."""
        self.directions = torch.tensor(features[:1]).new_empty(features.shape)
        for block in row_blocks(0, len(features)):
            self.directions[block] = normalize(torch.tensor(features[block]), dim=1)

    def pretrained(self, batch: Batch) -> Tensor:
        """(B, channels): the pretrained features of the batch's images, not augmented, and scaled to length 1."""
        if self.directions is None:
            raise RunError(
                f"the {self.name} loss needs its encoder to call loss.keep(train.features()) before training"
            )
        return self.directions[batch.indices]
