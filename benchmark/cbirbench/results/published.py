"""The data in a published folder. Its pages and tables are derived from this alone."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from filelock import FileLock

from cbirbench.api.errors import InputError
from cbirbench.data.labelling import Labelling
from cbirbench.io.cache import cache_root
from cbirbench.io.digests import digest
from cbirbench.io.files import lock_for, replacing
from cbirbench.io.npz import read_npz
from cbirbench.results import migrations
from cbirbench.results.damage import reading
from cbirbench.results.privacy import MARKER
from cbirbench.results.record import FORMAT, Record, npz_bytes
from cbirbench.results.suites import StoredSuite
from cbirbench.scoring.threads import cores

_DATA = re.compile(r"(records|datasets)/[0-9a-f]{24}\.npz|reruns/[0-9a-f]{24}\.json")
_REMEDY = "Restore it from version control, or delete the record."


@dataclass
class Settings:
    """What its publishers chose to show."""

    titles: dict[str, str] = field(default_factory=dict)  # by fingerprint
    ablations: list[list[str]] = field(default_factory=list)
    reported: list[dict[str, Any]] = field(default_factory=list)
    site: bool = True  # false if it holds only Markdown tables, and no pages
    suites: list[StoredSuite] = field(default_factory=list)


@dataclass(frozen=True)
class Rerun:
    """A published record was trained again, and agreed."""

    of: str  # a digest of the scores that it states
    metric: str
    score: float
    hardware: str
    source_changed: bool = False


class PublishedFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._labellings: dict[str, Labelling] = {}

    @property
    def exists(self) -> bool:
        return (self.root / MARKER).is_file()

    @staticmethod
    def is_data(name: str) -> bool:
        """Whether a published folder has files of this name."""
        return name == MARKER or bool(_DATA.fullmatch(name) or migrations.OLD_PUBLISHED_FILES.fullmatch(name))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """It is kept in the cache, so that a published folder holds nothing but what is published.

        If the cache cannot be written, it is kept in the temporary folder, under a name of this user's own.
        """
        name = f"publishing-{digest(str(self.root.resolve()))}"
        with ExitStack() as held:
            try:
                held.enter_context(lock_for(cache_root() / name))
            except OSError:
                user = digest(str(Path.home()))
                held.enter_context(FileLock(Path(tempfile.gettempdir()) / f"cbirbench-{user}-{name}.lock"))
            yield

    def settings(self) -> Settings:
        if not self.exists:
            raise InputError(f"{self.root} is not a published folder: it has no {MARKER}. `bench publish` makes one.")
        with reading(self.root / MARKER, "Restore it from version control."):
            stored = json.loads((self.root / MARKER).read_bytes())
            migrations.refuse_if_newer(stored, self.root)
            return msgspec.convert(stored, Settings)

    def save_settings(self, settings: Settings) -> None:
        self.write(MARKER, json.dumps(asdict(settings) | {"format": FORMAT}, indent=1, sort_keys=True).encode() + b"\n")

    def write(self, name: str, content: bytes) -> None:
        file = self.root / name
        if not file.is_file() or file.read_bytes() != content:
            with replacing(file) as draft:
                draft.write_bytes(content)

    def ids(self) -> list[str]:
        return [file.stem for file in migrations.record_files(self.root / "records", "[!.]*")]

    def record(self, id: str) -> Record:
        return migrations.read_record(self.root / "records" / f"{id}.npz", self.labelling, _REMEDY)

    def records(self) -> dict[str, Record]:
        return {id: self.record(id) for id in self.ids()}

    def add(self, records: Mapping[str, Record], labellings: Mapping[str, Labelling]) -> None:
        """Records by id, and their datasets by fingerprint. A dataset that is already here stays as it is."""
        for fingerprint, labelling in labellings.items():
            if not (self.root / "datasets" / f"{fingerprint}.npz").exists():
                arrays = {name: array for name, array in vars(labelling).items() if array is not None}
                self.write(f"datasets/{fingerprint}.npz", npz_bytes(arrays))
        with ThreadPoolExecutor(2 * cores()) as pool:  # which waits on the disk as much as it compresses
            list(pool.map(self.write_record, records, records.values()))

    def write_record(self, id: str, record: Record) -> None:
        self.write(f"records/{id}.npz", record.to_bytes())

    def labelling(self, fingerprint: str) -> Labelling:
        if not fingerprint.isalnum():
            raise InputError("Its dataset's fingerprint is not one.")
        if fingerprint not in self._labellings:
            with reading(file := self.root / "datasets" / f"{fingerprint}.npz", _REMEDY):
                stored = read_npz(file)
                labels, count = stored["labels"], len(stored["classes"])
                numbers = labels.ndim == 1 and labels.dtype == np.int32 and 0 <= labels.min() <= labels.max() < count
                if not numbers and (labels.dtype != bool or labels.shape[1:] != (count,)):
                    raise ValueError("the labels do not fit the classes")
                sites = stored.get("sites")
                if sites is not None and (
                    sites.dtype != np.int32 or sites.shape != labels.shape[:1] or sites.min() < -1
                ):
                    raise ValueError("it does not have one site for each image")
                self._labellings[fingerprint] = Labelling(stored["classes"].tolist(), labels, stored["groups"], sites)
        return self._labellings[fingerprint]

    def reruns(self) -> dict[str, Rerun]:
        """By the id of the record."""
        reruns = {}
        for file in sorted(self.root.glob("reruns/[!.]*.json")):
            with reading(file, "Delete it."):
                reruns[file.stem] = msgspec.json.decode(file.read_bytes(), type=Rerun)
        return reruns

    def add_rerun(self, id: str, rerun: Rerun) -> None:
        self.write(f"reruns/{id}.json", msgspec.json.encode(rerun) + b"\n")
