"""The base of losses that pull each image towards a code fixed in advance for its class."""

import torch
from torch import Tensor

from cbirbench.api.loss import Batch, Loss
from cbirbench.api.task import Task
from cbirbench.nn.binary import sign


class ClassCodeLoss(Loss):
    multi_label = True

    class_codes: Tensor  # (classes, bits) of -1 and +1
    tie_break: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.register_buffer("class_codes", self.make_codes(task.classes, task.outputs))
        self.register_buffer("tie_break", sign(torch.randn(task.outputs)))

    def make_codes(self, classes: int, bits: int) -> Tensor:
        """Fair random signs. Equal rows are drawn again, as far as the bits allow."""
        codes: list[tuple[int, ...]] = []
        seen: set[tuple[int, ...]] = set()
        while len(codes) < classes:
            code = tuple(torch.randint(2, (bits,)).tolist())
            if code not in seen or len(seen) == 2**bits:
                seen.add(code)
                codes.append(code)
        return torch.tensor(codes) * 2.0 - 1

    def codes_of(self, batch: Batch) -> Tensor:
        """(B, bits): each image's class code. With several labels, their majority, and one fixed draw for ties."""
        return sign(batch.targets @ self.class_codes + self.tie_break / 2)
