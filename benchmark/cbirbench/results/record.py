"""One run's record. docs/results.md describes the stored form."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import msgspec
import numpy as np

from cbirbench.api.codes import BinaryCodes
from cbirbench.api.component import Value
from cbirbench.api.config import CODE_OPTIONS, Protocol
from cbirbench.api.task import Task
from cbirbench.data.split import Split
from cbirbench.io.digests import digest
from cbirbench.scoring.classification import Predictions

JSON_MEMBER = "record.json"
MADE_ELSEWHERE = "made elsewhere"
_LARGE_BYTES = 1 << 23
FORMAT = 3
METRICS_VERSION = 2  # raise it with a new metric, so that stored runs are scored again from their codes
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
    swept: str = ""  # the parameters of the sweep that it is part of
    trial: bool = False  # whether it is one of the trials of a tuning
    tuning: int = 0  # the number of trials that chose its parameters
    core_version: int = CORE_VERSION
    feature_precision: str = "float32"  # of the frozen backbone
    test_site: str = ""  # if the queries are one site's images, a digest of their rows
    split_version: int = 1  # see `Split.version`

    @property
    def swept_on_test(self) -> bool:
        return bool(self.swept) and self.scored_on == "test"

    @cached_property
    def key(self) -> str:
        stated = asdict(self) | {"protocol": self.protocol.stated}
        if self.feature_precision == "float32":  # as it was in every run that was stored without this field
            del stated["feature_precision"]
        if not self.test_site:
            del stated["test_site"]
        if self.split_version == 1:
            del stated["split_version"]
        return digest(stated)


@dataclass(frozen=True)
class Description:
    """What readers are told about a run. None of it decides the result."""

    dataset: str
    variant: str  # the parameters that differ from the method's defaults, as `a=1:b=2`
    citation: str
    remarks: list[str]  # on the method
    notes: list[str]  # on the data and the split
    origin: str  # the package or file that the method came from
    channels: int  # 1 if all the images are grey, else 3
    grouped: bool  # whether patients or slides are known
    unit: str  # what the split keeps apart: "image", or a kind of group such as "patient" or "slide"
    options: dict[str, Any]  # those of `bench run` that make it again, apart from the local ones
    local: list[str]  # the options that it also needs, whose values are the user's own files or pattern
    source_is_comparable: bool = True  # whether its source's hash was taken as hashes are today
    test_site: str = ""  # the name of the site that gives the queries

    @property
    def own_weights(self) -> bool:
        return "weights" in self.local

    @property
    def own_data(self) -> bool:
        return "dataset" in self.local or "test_dataset" in self.local

    @property
    def from_embeddings(self) -> bool:
        return "embeddings" in self.local

    @property
    def made_elsewhere(self) -> bool:
        """Whether its codes came from a file. Its protocol then only says which board it is on."""
        return any(option in self.local for option in CODE_OPTIONS)


@dataclass(frozen=True, eq=False)
class ByQuery:
    """What is kept of each query. Pooled scores, intervals and paired tests are made from it."""

    names: list[str]
    values: np.ndarray  # (metrics, queries) float32; NaN where a query is left out
    groups: np.ndarray  # a number for each query, shared by those of one unit, such as a patient
    classes: list[str]
    labels: np.ndarray  # class numbers, or a boolean matrix
    predictions: dict[str, Predictions] = field(default_factory=dict)  # of each vote, and of the own classifier

    def select(self, names: Sequence[str]) -> np.ndarray:
        return self.values[[self.names.index(name) for name in names]]


@dataclass(frozen=True)
class Scores:
    cutoffs: list[int]
    metrics: dict[str, int | float]
    by_class: dict[str, dict[str, float]]  # metric, then class
    curves: dict[str, list[int | float]]
    by_query: ByQuery
    version: int = 1  # `METRICS_VERSION`, when they were scored

    @property
    def lack_metrics(self) -> bool:
        return self.version < METRICS_VERSION


@dataclass(frozen=True)
class TrainedStage:
    """What one call of `Context.train` really used, which an encoder may set apart from the protocol."""

    epochs: int
    batch_size: int
    learning_rate: float
    augment: str
    backbone_rate: float | None = None  # if it trained the backbone, and at another rate than the rest
    loss_rate: float | None = None  # likewise, of the loss's own parameters
    warmup: float | None = None  # if it was longer than the protocol's
    optimiser: str = "adam"  # or adamw, sgd, or "own"
    views: int = 1
    sampler: str = "protocol"  # or "own", or "passed over" if it needed labels that the loss does not read


@dataclass(frozen=True)
class Health:
    bytes_per_image: int
    distinct_codes: int
    dead_bits: int | None
    collapsed: bool


@dataclass(frozen=True)
class Timings:
    train_seconds: float | None  # None for codes that were made elsewhere
    encode_seconds: float | None
    index_seconds: float
    search_seconds: float
    hardware: str  # as readers see it
    threads: int
    shared_device: bool


@dataclass(frozen=True, eq=False)
class Record:
    inputs: Inputs
    task: Task
    description: Description
    scores: Scores
    health: Health
    timings: Timings
    losses: list[list[float]]
    libraries: dict[str, str]
    finished: str  # UTC, ISO 8601
    sides: np.ndarray  # the split; see `Split.sides`
    stages: list[TrainedStage]
    gradient_norms: list[float] = field(default_factory=list)  # at the end of each epoch of the last stage
    codes: tuple[BinaryCodes, BinaryCodes] | None = None  # of the queries and the database, if they are published
    format: int = FORMAT
    terms: dict[str, list[float]] = field(default_factory=dict)  # the last stage's named terms, in each epoch

    @property
    def label(self) -> str:
        """Its method and variant, as they would be typed. Codes that were made elsewhere say so."""
        label = ":".join(filter(None, (self.inputs.method, self.description.variant)))
        return f"{label} ({MADE_ELSEWHERE})" if self.description.made_elsewhere else label

    @property
    def options(self) -> dict[str, Any]:
        """Those that make it again. The features' precision is named unless the rest imply it."""
        inputs = self.inputs
        if inputs.feature_precision == inputs.precision == "float32":
            return self.description.options
        return self.description.options | {"feature_precision": inputs.feature_precision}

    @property
    def id(self) -> str:
        """Its name in a published folder."""
        return digest([self.inputs.key, self.scores.cutoffs])

    @cached_property
    def split(self) -> Split:
        return replace(Split.of(self.sides), units=self.scores.by_query.groups, version=self.inputs.split_version)

    def with_by_query(self, by_query: ByQuery) -> "Record":
        return replace(self, scores=replace(self.scores, by_query=by_query))

    def to_bytes(self) -> bytes:
        """A NumPy archive with one more member, the JSON, in which each array stands by its name."""
        arrays: dict[str, Any] = {}

        def stand_in(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            arrays[name := f"array-{len(arrays)}"] = value
            return name

        text = json.dumps(msgspec.to_builtins(self, enc_hook=stand_in), allow_nan=False)
        with ZipFile(buffer := io.BytesIO(npz_bytes(arrays)), "a") as archive:
            archive.writestr(ZipInfo(JSON_MEMBER), text, ZIP_DEFLATED)
        return buffer.getvalue()

    @classmethod
    def from_json(cls, fields: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> "Record":
        """Every field is checked against its type. An array may stand in `fields` itself, or by its name."""
        return msgspec.convert(
            fields, cls, dec_hook=lambda _, value: arrays[value] if isinstance(value, str) else value
        )


def npz_bytes(arrays: Mapping[str, Any]) -> bytes:
    """As `np.savez_compressed` writes them, but large ones at zlib's fastest level."""
    is_large = sum(np.asarray(array).nbytes for array in arrays.values()) > _LARGE_BYTES
    with ZipFile(buffer := io.BytesIO(), "w", ZIP_DEFLATED, compresslevel=1 if is_large else None) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()
