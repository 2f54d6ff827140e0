"""One run's record. docs/results.md describes the stored form."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from cbirbench.api.component import Value
from cbirbench.api.task import Protocol
from cbirbench.data.digests import digest

FORMAT = 1
CORE_VERSION = 1  # raise it with any change to the core that would change a run's codes or scores


@dataclass(frozen=True)
class Inputs:
    """Everything that decides a run's codes."""

    fingerprint: str
    split: str
    split_digest: str
    scored_on: str  # "test" or "validation"
    repeat: int  # also the seed
    protocol: Protocol
    method: str
    parameters: dict[str, Value]
    bits: int | None
    source: str
    device: str
    precision: str
    core_version: int = CORE_VERSION

    @cached_property
    def key(self) -> str:
        return digest(asdict(self))


@dataclass(frozen=True)
class Description:
    """What readers are told about a run. None of it decides the result."""

    dataset: str
    variant: str  # the parameters that differ from the method's defaults, as `a=1:b=2`
    citation: str
    remarks: list[str]  # on the method
    notes: list[str]  # on the data and the split


@dataclass(frozen=True)
class Scores:
    cutoffs: list[int]
    metrics: dict[str, float]
    by_class: dict[str, dict[str, float]]  # metric, then class
    curves: dict[str, list[float]]


@dataclass(frozen=True)
class Health:
    bytes_per_image: int
    distinct_codes: int
    dead_bits: int | None
    collapsed: bool


@dataclass(frozen=True)
class Timings:
    train_seconds: float
    encode_seconds: float
    index_seconds: float
    search_seconds: float
    hardware: str
    shared_device: bool


@dataclass(frozen=True)
class Record:
    inputs: Inputs
    description: Description
    scores: Scores
    health: Health
    timings: Timings
    losses: list[list[float]]
    libraries: dict[str, str]
    finished: str  # UTC, ISO 8601
    format: int = FORMAT

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Record":
        inputs = Inputs(**data["inputs"] | {"protocol": Protocol(**data["inputs"]["protocol"])})
        kinds = {"description": Description, "scores": Scores, "health": Health, "timings": Timings}
        return cls(**data | {"inputs": inputs} | {name: kind(**data[name]) for name, kind in kinds.items()})
