"""SupCon: Khosla et al., "Supervised Contrastive Learning", NeurIPS 2020. A reference row with real vectors."""

from torch import Tensor

from cbirbench import Batch, Loss, Method, Outputs, hookimpl, param
from cbirbench.nn import EmbeddingEncoder, cosines, masked_mean, off_diagonal


class SupCon(Loss):
    """Each image picks out the others of its class from the batch (the paper's L_out)."""

    graph_safe = True
    multi_label = True
    temperature = param(0.1, "of the cosines", low=1e-3, tune=(0.03, 1.0))

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        logits = cosines(outputs.z) / self.temperature  # (B, B)
        others = off_diagonal(logits)
        log_shares = logits - logits.masked_fill(~others, -1e9).logsumexp(1, keepdim=True)
        positives = batch.similar & others
        counts = positives.sum(1)
        return masked_mean(-(log_shares * positives).sum(1) / counts.clamp(min=1), counts > 0)


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "supcon",
            EmbeddingEncoder,
            SupCon,
            index="cosine",
            summary="Supervised contrastive loss; real vectors, by cosine",
            citation="Khosla et al., Supervised Contrastive Learning, NeurIPS 2020",
            checked="pytorch-metric-learning's SupConLoss",
            departures=("one view of each image, for two", "the projection head's output is the descriptor"),
        )
    ]
