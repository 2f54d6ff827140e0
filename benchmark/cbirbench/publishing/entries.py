"""One published run: its record, with what is needed to score it again and nothing that names an image."""

import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from cbirbench.api.codes import BinaryCodes
from cbirbench.data.answer_key import Labelling
from cbirbench.data.digests import digest
from cbirbench.data.splits import Split
from cbirbench.registry.plugins import Registry
from cbirbench.results.arrays import RunArrays
from cbirbench.results.by_query import ByQuery
from cbirbench.results.record import FORMAT, Record
from cbirbench.scoring.exact import HammingIndex
from cbirbench.scoring.metrics import Evaluation, evaluate
from cbirbench.scoring.packing import pack
from cbirbench.scoring.relevance import Relevance

_OF_THE_ENCODER = ("classifier-", "dice")  # metrics that codes cannot give
_BULK, _BULK_OF_SCORES = ("losses", "gradient_norms"), ("by_class", "curves")  # stored compressed
_PARTS = ("train", "database", "queries")


@cache
def _hamming_indexes() -> set[str]:
    entries = Registry(groups=["cbirbench.indexes"]).entries("index")
    return {entry.value.name for entry in entries if issubclass(entry.value, HammingIndex)}


@dataclass(frozen=True, eq=False)
class Entry:
    """If there are `codes`, the record's values by query are only those that the codes cannot give."""

    id: str
    record: Record
    split: Split
    codes: tuple[BinaryCodes, BinaryCodes] | None  # of the queries, and of the database

    @classmethod
    def of(cls, record: Record, arrays: RunArrays) -> "Entry":
        codes: Any = (arrays.query_codes, arrays.database_codes) if needs_codes(record) else None
        by_query = record.scores.by_query
        names = [name for name in by_query.names if not codes or name.startswith(_OF_THE_ENCODER)]
        kept = replace(record.scores, by_query=ByQuery(names, by_query.select(names), by_query.groups))
        split = Split(arrays.train_rows, arrays.database_rows, arrays.query_rows)
        return cls(entry_id(record), _without_paths(replace(record, scores=kept)), split, codes)

    @property
    def label(self) -> str:
        inputs, description = self.record.inputs, self.record.description
        name = self.record.label + f", {inputs.bits} bits" * bool(inputs.bits)
        return (
            f"{name}, repeat {inputs.repeat + 1}, {inputs.protocol.name} on {description.dataset} (records/{self.id})"
        )

    def evaluated(self, labelling: Labelling) -> Evaluation | None:
        if self.codes is None:
            return None
        index, labels = HammingIndex(), labelling.labels
        index.build(self.codes[1])
        relevance = Relevance(labels[self.split.queries], labels[self.split.database], len(labelling.classes))
        return evaluate(index, self.codes[0], relevance, self.record.scores.cutoffs, detailed=True)

    def whole_record(self, labelling: Labelling, evaluation: Evaluation | None) -> Record:
        """With every metric's values by query, as boards need them."""
        stored = self.record.scores.by_query
        values = (evaluation.by_query if evaluation else {}) | dict(zip(stored.names, stored.values, strict=True))
        by_query = ByQuery.of(values, labelling.groups[self.split.queries])
        return replace(self.record, scores=replace(self.record.scores, by_query=by_query))

    def files(self) -> dict[str, bytes]:
        """By suffix. The JSON comes last, since it is what makes an entry exist. The split is stored apart."""
        by_query, data = self.record.scores.by_query, replace(self.record, format=FORMAT).to_json()
        bulk = {name: data.pop(name) for name in _BULK}
        bulk["scores"] = {name: data["scores"].pop(name) for name in _BULK_OF_SCORES}
        arrays: dict[str, Any] = {"names": np.array(by_query.names, str), "by_query": by_query.values.T.copy()}
        arrays["json"] = np.frombuffer(json_bytes(bulk), np.uint8)
        if self.codes:
            arrays |= {"query_codes": self.codes[0].values, "database_codes": self.codes[1].values}
            arrays["bits"] = self.codes[0].bits
        return {".npz": npz_bytes(arrays), ".json": json_bytes(data)}

    @classmethod
    def from_files(cls, id: str, text: bytes, packed: bytes, split_of: Callable[[str], Split]) -> "Entry":
        data, arrays = json.loads(text), npz_arrays(packed)
        if data["format"] == 1:  # which has all of the record in its JSON, and the split among its arrays
            split = split_from(arrays)
        else:
            split, bulk = split_of(data["inputs"]["split_digest"]), json.loads(arrays["json"].tobytes())
            data |= {name: bulk[name] for name in _BULK}
            data["scores"] |= {name: bulk["scores"][name] for name in _BULK_OF_SCORES}
        by_query = ByQuery(arrays["names"].tolist(), arrays["by_query"].T, split.queries)
        codes: Any = None
        if "bits" in arrays:
            codes = tuple(
                _checked_codes(arrays[f"{side}_codes"], int(arrays["bits"])) for side in ("query", "database")
            )
        return cls(id, Record.from_json(data, by_query), split, codes)


def split_arrays(split: Split) -> dict[str, np.ndarray]:
    """The steps between rows, which compress better than the rows."""
    return {part: np.diff(getattr(split, part), prepend=0).astype("<i4") for part in _PARTS}


def split_from(arrays: dict[str, np.ndarray]) -> Split:
    train, database, queries = (np.cumsum(arrays[part], dtype=np.int64) for part in _PARTS)
    return Split(train, database, queries)


def _checked_codes(words: np.ndarray, bits: int) -> BinaryCodes:
    """The kernels trust their input, and a published file may come from anyone."""
    if words.dtype != np.uint64 or words.shape[1:] != (-(-bits // 64),):
        raise ValueError("the codes do not have the stated length")
    codes = pack(BinaryCodes(words, bits).unpack())
    if not np.array_equal(codes.values, words):
        raise ValueError("the codes have more bits than they state")
    return codes


def needs_codes(record: Record) -> bool:
    """Whether it ranks by Hamming distance. Any other row is published as its scores by query."""
    return record.inputs.parameters.get("index") in _hamming_indexes()


def entry_id(record: Record) -> str:
    return digest([record.inputs.key, record.scores.cutoffs])


def _without_paths(record: Record) -> Record:
    """A plugin's parameter may be a local path."""
    parameters, description = record.inputs.parameters, record.description
    paths = sorted((v for v in parameters.values() if isinstance(v, str) and re.search(r"[/\\]", v)), key=len)

    def hidden(text: Any) -> Any:
        for path in reversed(paths) if isinstance(text, str) else ():
            text = text.replace(path, f"PATH-{digest(path)[:6]}")
        return text

    return replace(
        record,
        inputs=replace(record.inputs, parameters={name: hidden(value) for name, value in parameters.items()}),
        description=replace(
            description, variant=hidden(description.variant), command=[*map(hidden, description.command)]
        ),
    )


def npz_bytes(arrays: dict[str, Any]) -> bytes:
    np.savez_compressed(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    return buffer.getvalue()


def npz_arrays(packed: bytes) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(packed), allow_pickle=False) as stored:
        return dict(stored)


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, allow_nan=False).encode() + b"\n"
