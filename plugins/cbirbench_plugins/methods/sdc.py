"""SDC: Ng et al., "Unsupervised Hashing with Similarity Distribution Calibration", BMVC 2023."""

from functools import cache

import numpy as np
from scipy.special import betaincinv
from torch import Tensor
from torch.nn.functional import cosine_similarity

from cbirbench import Batch, Method, Outputs, hookimpl, param
from cbirbench.nn import DeepEncoder, SimilarityLoss, sign
from cbirbench_plugins.methods._halves import paired_cosines


@cache
def calibration(pairs: int, shape: float) -> list[float]:
    """Rising cosines: the quantiles of Beta(shape, shape) at the middles of equal bins, stretched to -1..1."""
    middles = (np.arange(pairs) + 0.5) / pairs
    return (2 * betaincinv(shape, shape, middles) - 1).tolist()


class SDC(SimilarityLoss):
    """Pairs keep the order of their pretrained cosines, and their own cosines spread as a beta distribution does."""

    needs_labels = False
    shape = param(5.0, "both parameters of the beta distribution", low=0.01, tune=(1.0, 10.0))
    alpha = param(1.0, "the weight of the quantisation term", low=0, tune=(0.01, 3.0))

    def forward(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        f = outputs.h  # (B, K)
        order = paired_cosines(self.pretrained(batch)).argsort()  # (B // 2,)
        targets = f.new_tensor(calibration(len(order), self.shape))
        spread = (paired_cosines(f)[order] - targets).abs().mean()
        return {"calibration": spread, "quantisation": self.alpha * (1 - cosine_similarity(f, sign(f))).mean()}


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "sdc",
            DeepEncoder,
            SDC,
            summary="The pretrained features' cosines, spread to a beta distribution, with no labels",
            citation="Ng et al., Unsupervised Hashing with Similarity Distribution Calibration, BMVC 2023",
            checked="the authors' code",
            departures=(
                "a hidden layer of 512 with ReLU, for one as wide as the features with GELU",
                "under finetune the backbone trains, though the features whose cosines are kept do not",
                "no contrastive term, as in the authors' plain configuration",
            ),
        )
    ]
