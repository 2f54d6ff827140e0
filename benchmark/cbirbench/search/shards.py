"""The images of an index: one shard for each few hundred, so that a change rewrites only the shards that it touches."""

import json
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise
from pathlib import Path
from secrets import token_hex
from time import time_ns
from typing import Any
from zipfile import ZipFile

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.api.errors import InputError
from cbirbench.io.console import log
from cbirbench.io.files import replacing
from cbirbench.io.npz import read_npz
from cbirbench.results.arrays import codes_from, codes_to
from cbirbench.results.damage import DamagedResult, reading
from cbirbench.search.contents import SHARDS, Contents


@dataclass(frozen=True)
class Case:
    image: str  # its path within its source
    labels: list[str]
    group: str | None
    pixels: str  # their digest
    file: str = ""  # its full path, if that is known
    source: str = ""  # the full path of the folder or sheet that listed it
    patient: str = ""  # this and the study are from its DICOM header
    study: str = ""


@dataclass(frozen=True)
class Encoded:
    codes: Codes
    features: np.ndarray  # for breaking ties; of width 0 if the codes are real vectors
    pictures: dict[str, list[bytes]]  # thumbnails by kind: image, and perhaps mask and enhanced

    def select(self, rows: list[int]) -> "Encoded":
        pictures = {kind: [thumbnails[row] for row in rows] for kind, thumbnails in self.pictures.items()}
        return Encoded(self.codes[np.array(rows)], self.features[rows], pictures)


@dataclass(frozen=True)
class _Shard:
    cases: list[Case]
    encoded: Encoded

    @cached_property
    def sources(self) -> list[str]:
        return sorted({case.source for case in self.cases} - {""})


class Shards:
    """Whoever calls a method that changes the index holds its lock."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.contents = folder, Contents("", {})
        self._shards: dict[str, _Shard] = {}  # without their thumbnails
        self.cases: list[Case] = []
        self._starts: list[int] = []  # each shard's first row

    def refresh(self) -> None:
        """Read whatever has changed on disk. It takes no lock, so that an index can be read-only."""
        while (contents := Contents.read(self.folder)) != self.contents:
            try:
                self._take(
                    contents, {name: self._shards.get(name) or self._read(name, contents) for name in contents.shards}
                )
            except DamagedResult:
                if Contents.read(self.folder) == contents:  # or else another process has just replaced that shard
                    raise

    def drop_damaged(self, source: str) -> None:
        """Check every shard in full, and forget those that are damaged, so that `source` can bring their images back.

        A damaged shard of other sources is an error, since part of it may still be of use.
        """
        contents, shards = Contents.read(self.folder), {}
        for name, sources in contents.shards.items():
            try:
                shard = self._read(name, contents, with_pictures=True)
                shards[name] = _Shard(shard.cases, replace(shard.encoded, pictures={}))
            except DamagedResult as damage:
                if sources and source not in sources and (self.folder / SHARDS / name).exists():
                    raise InputError(f"{damage} To do without its images, delete it and try again.") from None
                log(f"{damage.problem}. Its images come back when {_listed(sources)} is indexed again.")
        self._commit(contents, shards)

    def add(self, cases: Sequence[Case], found: Encoded) -> None:
        self._commit(self.contents, self._shards | self._write(_Shard(list(cases), found)))

    def change(self, changes: Mapping[int, Case | None]) -> None:
        """Give these rows new names, labels or groups, or remove those whose change is None."""
        edits: dict[str, dict[int, Case | None]] = {}
        for row, case in changes.items():
            name, place = self._place_of(row)
            edits.setdefault(name, {})[place] = case
        shards: dict[str, _Shard] = {}
        for name, shard in self._shards.items():
            if name not in edits:
                shards[name] = shard
                continue
            kept = {place: new for place, old in enumerate(shard.cases) if (new := edits[name].get(place, old))}
            if kept:
                encoded = self._read(name, self.contents, with_pictures=True).encoded.select(list(kept))
                shards |= self._write(_Shard(list(kept.values()), encoded))
        self._commit(self.contents, shards)

    def codes(self) -> Codes:
        first, *others = (shard.encoded.codes for shard in self._shards.values())
        return first.followed_by(others)

    def features(self) -> np.ndarray:
        return np.concatenate([shard.encoded.features for shard in self._shards.values()])

    def pictures(self, row: int) -> dict[str, bytes]:
        name, place = self._place_of(row)
        pictures = self._read(name, self.contents, with_pictures=True).encoded.pictures
        return {kind: thumbnails[place] for kind, thumbnails in pictures.items()}

    def _take(self, contents: Contents, shards: dict[str, _Shard]) -> None:
        self.contents, self._shards = contents, shards
        self.cases = list(chain.from_iterable(shard.cases for shard in shards.values()))
        self._starts = [0, *accumulate(len(shard.cases) for shard in shards.values())]

    def _place_of(self, row: int) -> tuple[str, int]:
        number = bisect_right(self._starts, row) - 1
        return list(self._shards)[number], row - self._starts[number]

    def _commit(self, contents: Contents, shards: dict[str, _Shard]) -> None:
        """Make these the index's shards, and delete every other, so that nothing is left of a removed image."""
        sources = {name: shard.sources for name, shard in shards.items()}
        contents = replace(contents, shards=sources)
        contents.save(self.folder)
        self._take(contents, shards)
        for file in (*(self.folder / SHARDS).glob("[0-9]*.npz"), *(self.folder / SHARDS).glob(".*.partial")):
            if file.name not in shards:
                file.unlink()

    def _read(self, name: str, contents: Contents, with_pictures: bool = False) -> _Shard:
        file = self.folder / SHARDS / name
        sources = _listed(contents.shards[name])
        with reading(file, f"Run `bench index` on {sources} with --out {self.folder} to make it again."):
            with ZipFile(file) as archive:
                names = [member.removesuffix(".npy") for member in archive.namelist()]
            stored = read_npz(file, [name for name in names if with_pictures or not name.startswith("picture.")])
            cases = [Case(**case) for case in json.loads(stored["cases"].tobytes())]
            return _Shard(cases, Encoded(codes_from(stored, "codes"), stored["features"], _thumbnails(stored)))

    def _write(self, shard: _Shard) -> dict[str, _Shard]:
        """Write the shard under a new name, since other processes may still be reading the old files."""
        found = shard.encoded
        arrays: dict[str, Any] = codes_to(found.codes, "codes") | {"features": found.features}
        arrays["cases"] = np.frombuffer(json.dumps([vars(case) for case in shard.cases]).encode(), np.uint8)
        for kind, thumbnails in found.pictures.items():
            arrays[f"picture.{kind}"] = np.frombuffer(b"".join(thumbnails), np.uint8)
            arrays[f"ends.{kind}"] = np.cumsum([0, *map(len, thumbnails)])
        name = f"{time_ns()}-{token_hex(4)}.npz"
        with replacing(self.folder / SHARDS / name) as draft, draft.open("wb") as handle:
            np.savez(handle, allow_pickle=False, **arrays)
        return {name: _Shard(shard.cases, replace(found, pictures={}))}


def _thumbnails(stored: Mapping[str, np.ndarray]) -> dict[str, list[bytes]]:
    kinds = [name.removeprefix("picture.") for name in stored if name.startswith("picture.")]
    return {
        kind: [stored[f"picture.{kind}"][start:end].tobytes() for start, end in pairwise(stored[f"ends.{kind}"])]
        for kind in kinds
    }


def _listed(sources: Sequence[str]) -> str:
    return " and ".join(sources) or "the folder that its images came from"
