"""Choosing a run by comma-separated words: a method, bits, a backbone, a dataset, OPTION=VALUE, or an id."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cbirbench.results.record import Record

_MOST_LISTED = 40
HASH_SHOWN = 8


def names_of(record: Record) -> list[str]:
    inputs = record.inputs
    facts = [record.label, str(inputs.bits or ""), record.description.dataset, inputs.protocol.name, inputs.split]
    return list(filter(None, facts))


def options_of(record: Record) -> list[str]:
    inputs, protocol = record.inputs, record.inputs.protocol
    options = {
        "repeat": inputs.repeat + 1,
        "backbone": protocol.backbone,
        "weights": protocol.weights[:HASH_SHOWN],
        **protocol.settings,
        "augment": protocol.augment.replace(",", "+"),  # a comma would end the word
        **({"augment_source": protocol.augment_source[:HASH_SHOWN]} if protocol.augment_source else {}),
        "tune": inputs.tuning,
        "score_on": inputs.scored_on,
        "device": inputs.device,
        "precision": inputs.precision,
        "feature_precision": inputs.feature_precision,
        "test_site": record.description.test_site or "none",
        "sample": record.description.options.get("sample") or "none",
        "data": inputs.fingerprint[:HASH_SHOWN],  # for any other difference in images, labels or groups
    }
    return [f"{name.replace('_', '-')}={value}" for name, value in options.items()]


def meant_by(wanted: str, records: Sequence[Record]) -> list[Record]:
    """Those that fit. If none does, looser names are tried."""
    return [r for r in records if fits(wanted, r)] or [r for r in records if fits(wanted, r, *_looser_names(r))]


def _looser_names(record: Record) -> list[str]:
    """A repository without its owner, the bare name of codes that were made elsewhere, and the word `embeddings`."""
    names = [record.inputs.protocol.backbone.rpartition("/")[2]]
    if record.description.made_elsewhere:
        names.append(record.inputs.method)
    if record.description.from_embeddings:
        names.append("embeddings")
    return names


def fits(wanted: str, record: Record, *other_names: str) -> bool:
    """Whether every word fits it. A site's name may stand alone, and so may a backbone's, whole or up to a dot."""
    backbone = record.inputs.protocol.backbone
    known = {name.rstrip("/") for name in (*names_of(record), *options_of(record), backbone, backbone.split(".")[0])}
    known.update([record.description.test_site, *other_names])
    words = [word.strip() for word in wanted.split(",")]
    return all(word and (word.rstrip("/") in known or _is_id(word, record)) for word in words)


def _is_id(word: str, record: Record) -> bool:
    return len(word) >= 6 and record.inputs.key.startswith(Path(word).name)


def choices(records: Sequence[Record], among: Sequence[Record], always: str = "") -> str:
    """An indented line for each record, with words that choose it from `among`. The option `always` is always given."""
    namesakes = defaultdict(list)
    for record in among:
        namesakes[tuple(names_of(record))].append(record)
    lines = sorted(_choice(record, namesakes[tuple(names_of(record))], always) for record in records)
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = ["..."]
    return "".join(f"\n  {line}" for line in lines)


def _choice(record: Record, namesakes: Sequence[Record], always: str) -> str:
    """Its names, and each option that rules out a namesake which those before it have not."""
    words, left = names_of(record), [set(options_of(other)) for other in namesakes]
    for word in options_of(record):
        if word.partition("=")[0] == always or not all(word in options for options in left):
            words.append(word)
            left = [options for options in left if word in options]
    return f"{','.join(words)}  (id {record.inputs.key[:HASH_SHOWN]})"
