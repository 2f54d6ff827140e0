"""What is kept of a suite that was run. With the records, it gives the suite's table."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec

from cbirbench.io.console import log
from cbirbench.io.digests import digest
from cbirbench.io.files import lock_for, replacing
from cbirbench.results.damage import DamagedResult, reading


@dataclass(frozen=True, order=True)
class StoredTask:
    """It names nothing of the user's own, so it can be published as it is."""

    kind: str
    dataset: str  # empty for the user's own
    split: str
    fingerprint: str
    board: str  # the key of its board, which also fixes the splits and the budget


@dataclass(frozen=True, order=True)
class StoredSuite:
    name: str
    version: int
    repeats: int
    fewest_queries: int
    tasks: tuple[StoredTask, ...]
    image_sizes: tuple[int, ...]  # of one backbone, on each task

    def __post_init__(self) -> None:
        if not self.tasks or len(self.image_sizes) != len(self.tasks):
            raise ValueError("a suite needs tasks, and one image size for each")

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def key(self) -> str:
        """Those with one key share a table."""
        return digest(asdict(self) | {"image_sizes": None})[:8]


def add_suites(root: Path, suites: Iterable[StoredSuite]) -> None:
    """To the results folder `root`."""
    for suite in suites:
        file = root / "suites" / f"{digest(asdict(suite))}.json"
        with lock_for(file), replacing(file) as draft:
            draft.write_bytes(msgspec.json.encode(suite))


def suites_in(root: Path, skip_damaged: bool = False) -> list[StoredSuite]:
    suites = []
    for file in sorted(root.glob("suites/[!.]*.json")):
        try:
            with reading(file, "Repeat the `bench run --suite` that made it, which writes it again."):
                suites.append(msgspec.json.decode(file.read_bytes(), type=StoredSuite))
        except DamagedResult as damage:
            if not skip_damaged:
                raise
            log(f"{damage.problem}, so that suite's table is left out until it is run again")
    return suites
