"""CIBHash: Qiu et al., "Unsupervised Hashing with Contrastive Information Bottleneck", IJCAI 2021."""

from torch import Tensor
from torch.nn.functional import logsigmoid

from cbirbench import Batch, Loss, Method, Outputs, Task, hookimpl, param
from cbirbench.nn import DeepEncoder, cosines, off_diagonal, sign


def other_view(rows: Tensor) -> Tensor:
    return rows.roll(len(rows) // 2, dims=0)


def divergence(x: Tensor, y: Tensor) -> Tensor:
    """KL(p || q) for each bit, where it is set with a chance of p = sigmoid(x), or q = sigmoid(y)."""
    if_set = x.sigmoid() * (logsigmoid(x) - logsigmoid(y))
    if_clear = (-x).sigmoid() * (logsigmoid(-x) - logsigmoid(-y))
    return if_set + if_clear


class CIBHash(Loss):
    """Each view's code picks out the image's other view from the batch, and the two agree on each bit's chance."""

    multi_label = True
    needs_labels = False
    views = 2
    augmentations = "crop,colour:chance=0.7,grey,blur:sigma=0.8"  # for a board that has none
    temperature = param(0.3, "of the cosines", low=1e-3, tune=(0.1, 1.0))
    beta = param(0.001, "the weight of the information bottleneck", low=0, tune=(1e-5, 1e-2))

    @classmethod
    def declines(cls, task: Task) -> str | None:
        if task.protocol == "frozen":
            return "it learns from two augmented views of an image, so it needs images and --protocol finetune"
        return None

    def forward(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        z = outputs.z  # (2B, K): the first views, then the second
        p = z.sigmoid()
        codes = sign(z) + (p - p.detach())  # the sign of p - 1/2 going forward, and the identity going back
        logits = cosines(codes) / self.temperature  # (2B, 2B)
        log_shares = logits.masked_fill(~off_diagonal(logits), -1e9).log_softmax(1)
        return {
            "contrast": -other_view(log_shares).diagonal().mean(),
            "bottleneck": self.beta * divergence(z, other_view(z).detach()).sum(1).mean(),
        }


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "cibhash",
            DeepEncoder,
            CIBHash,
            summary="Contrast between two views' codes, with no labels",
            citation="Qiu et al., Unsupervised Hashing with Contrastive Information Bottleneck, IJCAI 2021",
            checked="the authors' code",
            departures=(
                "batch norm on z",
                "a hidden layer of 512, for 1,024",
                "the backbone trains",
                "the views come from the board's augmentation",
                "if it has none, from the authors', without flips, with colour changes in a fixed order and a "
                "blur of up to 0.8 pixels, for one cut to 3 x 3",
            ),
        )
    ]
