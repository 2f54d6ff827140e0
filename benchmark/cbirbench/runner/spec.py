"""What goes to whoever executes a run, and what comes back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.api.task import Task
from cbirbench.data.prepared import PreparedDataset
from cbirbench.data.splits import Split
from cbirbench.registry.augmentations import Augmentations
from cbirbench.registry.recipes import Recipe
from cbirbench.results.arrays import RunArrays
from cbirbench.results.record import Description, Inputs, Record
from cbirbench.training.weights import Weights

Report = Callable[[float, float | None], None]
"""Takes the share of a run that is done, and the loss if it has just been read."""


@dataclass(frozen=True, eq=False)
class RunSpec:
    inputs: Inputs
    description: Description
    recipe: Recipe
    task: Task
    data: PreparedDataset
    split: Split
    weights: Weights
    cutoffs: list[int]
    augmentations: Augmentations
    codes: tuple[Codes, Codes] | None = None  # of the queries and the database, if they were made elsewhere

    @property
    def label(self) -> str:
        inputs = self.inputs
        details = {
            f"{inputs.bits} bits": inputs.bits,
            f"repeat {inputs.repeat + 1}": inputs.repeat,
            "trial": inputs.trial,
        }
        return ", ".join([self.recipe.label, *(text for text, applies in details.items() if applies)])


@dataclass(frozen=True)
class Resources:
    """Where a run is executed."""

    device: str  # as torch names it, such as cuda:1
    threads: int
    shared: bool


@dataclass(frozen=True)
class Outcome:
    record: Record
    arrays: RunArrays
    state: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Failure:
    reason: str
