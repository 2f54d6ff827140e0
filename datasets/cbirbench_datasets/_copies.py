"""Recognising public copies of a built-in dataset, so that a board can say which one it was made from."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cbirbench import Item

_FILES_READ = 16


@dataclass(frozen=True)
class Copy:
    signature: str
    repository: str  # on GitHub
    commit: str
    changes: str = ""  # how it is known to differ from the official data


def signature(items: Sequence[Item]) -> str:
    """A digest of the labelling, the size of every file, and a few whole files.

    Unlike the fingerprint, it needs no decoding, so a copy is recognised even if only a sample of it is then used.
    """
    items = sorted(items, key=lambda item: item.id)
    files = [file for item in items for file in (item.image, *item.masks) if isinstance(file, Path)]
    labelling = [(item.id, item.labels, item.group, item.part, item.fold, item.site) for item in items]
    digest = hashlib.sha256(json.dumps([labelling, [file.stat().st_size for file in files]]).encode())
    for file in files[:: len(files) // _FILES_READ + 1]:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:24]


def note_on_copy(name: str, items: Sequence[Item], known: Sequence[Copy]) -> str:
    found = signature(items)
    copy = next((copy for copy in known if copy.signature == found), None)
    if copy is None:
        return f"This copy of {name} was given with --data-dir, and was not compared with the official data."
    origin = f"the copy of {name} in github.com/{copy.repository} at {copy.commit}"
    if copy.changes:
        return f"Not the official dataset: this is {origin}, and {copy.changes}."
    return f"This is {origin}. It looks unchanged, but was not compared with the official data."
