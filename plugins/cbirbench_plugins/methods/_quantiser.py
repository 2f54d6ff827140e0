"""An additive quantiser: a vector stands for the sum of one codeword from each codebook."""

import torch
from torch import Tensor, nn

from cbirbench.nn import linear

CODEWORDS = 256
_BLOCK = 8192


class Quantiser(nn.Module):
    graph_safe = True  # a training step never calls it
    codebooks: Tensor  # (M, 256, D); all 0 until it is fitted

    def __init__(self, books: int, dimensions: int) -> None:
        super().__init__()
        self.register_buffer("codebooks", torch.zeros(books, CODEWORDS, dimensions))

    def encode(self, vectors: Tensor) -> Tensor:
        """(n, M) choices: three sweeps, each taking the codeword nearest to what the other codebooks leave."""
        norms, blocks = self.codebooks.square().sum(2), []
        for left in vectors.clone().split(_BLOCK):
            choices: dict[int, Tensor] = {}
            for book in [*range(len(self.codebooks))] * 3:
                codewords = self.codebooks[book]
                if book in choices:
                    left += codewords.index_select(0, choices[book])
                choices[book] = _nearest(left, codewords, norms[book])
                left -= codewords.index_select(0, choices[book])
            blocks.append(torch.stack(list(choices.values()), dim=1))
        return torch.cat(blocks)

    def decode(self, choices: Tensor) -> Tensor:
        total = self.codebooks.new_zeros(len(choices), self.codebooks.shape[2])
        for codewords, chosen in zip(self.codebooks, choices.T.contiguous(), strict=True):
            total += codewords.index_select(0, chosen)
        return total

    def fit(self, vectors: Tensor) -> Tensor:
        """Encode, move the codewords to suit, and return what the vectors then stand for."""
        if not self.codebooks.any():
            self._start(vectors)
        choices = self.encode(vectors)
        self.refit(vectors, choices, sweeps=3)
        return self.decode(choices)

    def refit(self, vectors: Tensor, choices: Tensor, sweeps: int) -> None:
        """Approach the ridge solution for these choices, one codebook at a time."""
        left = vectors - self.decode(choices)
        for _ in range(sweeps):
            for codewords, chosen in zip(self.codebooks, choices.T.contiguous(), strict=True):
                left += codewords.index_select(0, chosen)
                _move_to_means(codewords, left, chosen)
                left -= codewords.index_select(0, chosen)

    def _start(self, vectors: Tensor) -> None:
        """k-means for each codebook, on its own block of the coordinates."""
        width = vectors.shape[1] // len(self.codebooks)
        for book, codewords in enumerate(self.codebooks):
            block, centres = (x[:, book * width : (book + 1) * width] for x in (vectors, codewords))
            centres.copy_(block[torch.randperm(len(block))[:CODEWORDS]])
            for _ in range(10):
                _move_to_means(centres, block, _nearest(block, centres, centres.square().sum(1)))


def _nearest(vectors: Tensor, codewords: Tensor, norms: Tensor) -> Tensor:
    costs = linear(vectors, -2 * codewords, norms)
    # NumPy's argmin is vectorised, and several times faster than torch's on a processor.
    return torch.from_numpy(costs.numpy().argmin(1)) if costs.is_cpu else costs.argmin(1)


def _move_to_means(codewords: Tensor, vectors: Tensor, chosen: Tensor) -> None:
    """Codewords that nothing chose stay as they are."""
    counts = torch.bincount(chosen, minlength=CODEWORDS)[:, None]
    sums = vectors.new_zeros(codewords.shape).index_add_(0, chosen, vectors)
    codewords.copy_(torch.where(counts > 0, sums / (counts + 1e-3), codewords))
