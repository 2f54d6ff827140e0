"""An index's table of contents. Replacing this one file is what makes a change to the index take effect."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec
from filelock import BaseFileLock

from cbirbench.io.files import lock_for, replacing
from cbirbench.results.damage import reading

CONTENTS, FACTS, SHARDS = "contents.json", "model.json", "images"


@dataclass(frozen=True)
class Reading:
    """The options that a folder or sheet was read with. They are reused when it is indexed again."""

    group_from: str | None = None
    class_level: int | None = None
    columns: dict[str, str] = field(default_factory=dict)
    data_dir: str | None = None


@dataclass
class Contents:
    run: str  # the key of the run whose model it has
    shards: dict[Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+$")], list[str]]  # each file's images' sources
    readings: dict[str, Reading] = field(default_factory=dict)  # by the path of a folder or sheet

    @classmethod
    def read(cls, folder: Path) -> "Contents":
        if not (folder / CONTENTS).exists():
            return cls.found_in(folder)
        with reading(folder / CONTENTS, f"Run `bench index IMAGES --out {folder}`, which writes it again."):
            return msgspec.convert(json.loads((folder / CONTENTS).read_bytes()), cls)

    @classmethod
    def found_in(cls, folder: Path) -> "Contents":
        """The contents as far as the shard files show them, for an index without a readable table of contents."""
        return cls("", {file.name: [] for file in sorted((folder / SHARDS).glob("[0-9]*.npz"))})

    def save(self, folder: Path) -> None:
        """The caller holds the index's lock."""
        with replacing(folder / CONTENTS) as draft:
            draft.write_text(json.dumps(asdict(self)))


def index_lock(folder: Path) -> BaseFileLock:
    """Held by whoever changes the index."""
    return lock_for(folder / FACTS)
