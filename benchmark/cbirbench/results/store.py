"""A results folder. A record's folder appears whole or not at all, and several commands may share one store."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from time import time_ns
from typing import Any

import numpy as np
from filelock import BaseFileLock
from safetensors.numpy import load, save

from cbirbench.api.errors import InputError
from cbirbench.data.labelling import Labelling
from cbirbench.data.pixels import file_of
from cbirbench.data.prepared import PreparedDataset, numbered_labels
from cbirbench.io.checksums import CHECKSUMS, is_intact, write_checksums
from cbirbench.io.console import log
from cbirbench.io.digests import digest
from cbirbench.io.files import lock_for, replacing
from cbirbench.results.arrays import RunArrays
from cbirbench.results.damage import DamagedResult, reading
from cbirbench.results.migrations import read_record, record_files
from cbirbench.results.privacy import refuse_if_published
from cbirbench.results.record import FORMAT, Record

_CODES, _STATE = "codes.npz", "state.safetensors"
_CHECKED = ".checked"  # the sizes and times that those two files had when they were last found whole
_LAST_USED = "last-used.json"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._reported: set[str] = set()
        self._labellings: dict[str, Labelling] = {}

    def create(self) -> None:
        refuse_if_published(self.root, "Results", "--out")
        try:
            (self.root / "records").mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(
                f"Results cannot be kept in {self.root} ({error.strerror}). Choose another --out."
            ) from None

    def folder(self, key: str) -> Path:
        return self.root / "records" / key

    def lock(self, key: str) -> BaseFileLock:
        """Held while a run is under way, so that two commands never both do it."""
        return lock_for(self.folder(key))

    def checkpoints(self, key: str) -> Path:
        return self.root / "checkpoints" / key

    def find(self, key: str, cutoffs: Sequence[int]) -> Record | None:
        """The run's record: the one scored at these cut-offs if there is one, or else any other.

        There is none if any of the run's files is damaged, which is reported.
        """
        if not self.folder(key).exists():
            return None
        try:
            records = self._read(self.folder(key))
            self._check_files(key)
        except DamagedResult as damage:
            self._report(damage, "so that run has to be done again")
            return None
        return max(records, key=lambda record: record.scores.cutoffs == list(cutoffs))

    def records(self, skip_damaged: bool = False) -> list[Record]:
        records = []
        for folder in sorted(self.root.glob("records/[!.]*/")):
            try:
                records += self._read(folder)
            except DamagedResult as damage:
                if not skip_damaged:
                    raise
                self._report(damage, "so that run is left out until it is done again")
        return records

    def in_order_of_use(self, skip_damaged: bool = False) -> list[Record]:
        """All records. Those of the version of a method's source that was used last come after its others."""
        records, used = self.records(skip_damaged), self._last_used()
        times = {record: max(record.finished, used.get(record.inputs.key, "")) for record in records}
        records.sort(key=times.__getitem__)
        latest = {(record.label, record.inputs.source): times[record] for record in records}
        return sorted(records, key=lambda record: latest[record.label, record.inputs.source])

    def note_use(self, records: Iterable[Record]) -> None:
        """Remember that a command has just made or reused these."""
        file, now = self.root / _LAST_USED, datetime.now(UTC).isoformat(timespec="microseconds")
        with lock_for(file):
            try:
                used = self._last_used()
            except DamagedResult as damage:
                self._report(damage, "so it is started again")
                used = {}
            with replacing(file) as draft:
                draft.write_text(json.dumps(used | {record.inputs.key: now for record in records}))

    def arrays(self, key: str) -> RunArrays:
        return self._load(key, _CODES, RunArrays.load)

    def state(self, key: str) -> dict[str, np.ndarray]:
        return self._load(key, _STATE, lambda file: load(file.read_bytes()))

    def add(self, record: Record, arrays: RunArrays, state: Mapping[str, np.ndarray]) -> None:
        """Store a new run. The caller holds its lock."""
        folder = self.folder(record.inputs.key)
        with replacing(folder) as draft:
            draft.mkdir()
            arrays.save(draft / _CODES)
            (draft / _STATE).write_bytes(state_bytes(state))
            write_checksums(draft)
            (draft / _CHECKED).write_text(_sizes_and_times(draft))
            _write(record, draft)
            if folder.exists():  # it could not be read, but it is not ours to delete
                folder.rename(folder.with_name(f".{folder.name}.damaged-{time_ns()}"))

    def update(self, record: Record) -> None:
        """Store a record of a run that is already here. The caller holds its lock."""
        _write(record, self.folder(record.inputs.key))

    def add_dataset(self, data: PreparedDataset, has_runs: bool = False) -> None:
        """Write its file, unless that is there and whole. If the dataset `has_runs` here, the file should be."""
        file = self._dataset_file(data.fingerprint)
        with lock_for(file):
            try:
                self._dataset(data.fingerprint)
            except DamagedResult as damage:
                if has_runs or file.exists():
                    self._report(damage, "so it is written again")
                with replacing(file) as draft:
                    draft.write_text(json.dumps(_dataset_json(data)))

    def labelling(self, fingerprint: str) -> Labelling:
        if fingerprint not in self._labellings:
            stored = self._dataset(fingerprint)
            classes, groups = stored["classes"], np.array(stored["group_numbers"], np.int32)
            sites = np.array(stored["site_numbers"], np.int32) if stored.get("site_numbers") else None
            labels = numbered_labels(stored["labels"], classes)
            self._labellings[fingerprint] = Labelling(classes, labels, groups, sites)
        return self._labellings[fingerprint]

    def has_dataset(self, fingerprint: str) -> bool:
        return self._dataset_file(fingerprint).exists()

    def image_paths(self, fingerprint: str) -> list[str]:
        """Where the dataset's images were when it was first used. An image that has no file has an empty path."""
        return self._dataset(fingerprint)["paths"]

    def _dataset_file(self, fingerprint: str) -> Path:
        return self.root / "datasets" / f"{fingerprint}.json"

    def _dataset(self, fingerprint: str) -> dict[str, Any]:
        file = self._dataset_file(fingerprint)
        with reading(file, "Repeat a `bench run` on that dataset, which writes it again and trains nothing."):
            stored = json.loads(file.read_bytes())
            if not stored["classes"] or len({len(stored[name]) for name in ("labels", "group_numbers", "paths")}) > 1:
                raise ValueError("its columns differ in length")
            return stored

    def _last_used(self) -> dict[str, str]:
        file = self.root / _LAST_USED
        if not file.exists():
            return {}
        with reading(file, "Repeat the `bench run` whose results you want, which writes it again."):
            return {key: str(time) for key, time in json.loads(file.read_bytes()).items()}

    def _read(self, folder: Path) -> list[Record]:
        files = record_files(folder, "record-*") or [folder / "record-*.npz"]
        return [read_record(file, self.labelling, _run_again(folder)) for file in files]

    def _check_files(self, key: str) -> None:
        """Trained weights are large, so they are read only if they have been touched since they were last checked."""
        folder = self.folder(key)
        with suppress(OSError, ValueError):
            if (folder / _CHECKED).read_text() == _sizes_and_times(folder):
                return
        self.arrays(key)
        self.state(key)
        with suppress(OSError):
            (folder / _CHECKED).write_text(_sizes_and_times(folder))

    def _load[T](self, key: str, name: str, read: Callable[[Path], T]) -> T:
        folder = self.folder(key)
        try:
            with reading(folder / name, _run_again(folder)):
                content = read(folder / name)
                if (folder / CHECKSUMS).exists() and not is_intact(folder, [name]):
                    raise ValueError(f"it does not match {CHECKSUMS}")
                return content
        except DamagedResult:
            with suppress(OSError):  # a disk can lose bytes and leave a file's times as they were
                (folder / _CHECKED).unlink()
            raise

    def _report(self, damage: DamagedResult, consequence: str) -> None:
        if damage.problem not in self._reported:
            self._reported.add(damage.problem)
            log(f"{damage.problem}, {consequence}")


def _run_again(folder: Path) -> str:
    return f"Repeat the `bench run` that made it, or delete {folder} to do without that run."


def _sizes_and_times(folder: Path) -> str:
    statuses = [(folder / name).stat() for name in (_CODES, _STATE)]
    return json.dumps([(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses])


def _dataset_json(data: PreparedDataset) -> dict[str, Any]:
    items, labelling = data.items, Labelling.of(data)
    return {
        "format": FORMAT,
        "title": data.title,
        "classes": labelling.classes,
        "ids": [item.id for item in items],
        "labels": [sorted(set(item.labels)) for item in items],
        "groups": [item.group for item in items],
        "group_numbers": labelling.groups.tolist(),
        "site_numbers": None if labelling.sites is None else labelling.sites.tolist(),
        "paths": [str(file_of(item.image) or "") for item in items],
    }


def state_bytes(state: Mapping[str, np.ndarray]) -> bytes:
    return save({name: np.asarray(array, order="C") for name, array in state.items()})


def _write(record: Record, folder: Path) -> None:
    with replacing(folder / f"record-{digest(record.scores.cutoffs)[:8]}.npz") as draft:
        draft.write_bytes(record.to_bytes())
