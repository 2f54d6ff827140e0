"""The images of an index: one file for each few hundred, so that adding more rewrites nothing."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cbirbench.api.codes import Codes, RealCodes
from cbirbench.api.dataset import Picture
from cbirbench.api.encoder import Role
from cbirbench.data.files import replacing
from cbirbench.reports.thumbnails import jpeg_thumbnail
from cbirbench.results.arrays import codes_from, codes_to
from cbirbench.retrieval.model import Model


@dataclass(frozen=True)
class Case:
    image: str
    labels: list[str]
    group: str | None
    pixels: str  # their digest


@dataclass(frozen=True)
class Encoded:
    codes: Codes
    features: np.ndarray  # what orders ties; of width 0 if the codes are real already
    pictures: dict[str, list[bytes]]  # thumbnails by kind: image, and perhaps mask and enhanced


def encoded(model: Model, pictures: Sequence[Picture], role: Role, with_pictures: bool) -> Encoded:
    images = model.images(pictures)
    codes = model.encoder.encode(images, role)
    ties_matter = role == "query" or not isinstance(codes, RealCodes)
    shown: dict[str, Any] = {}
    if with_pictures:
        inspection = model.encoder.inspect(images)
        masks = None if inspection.masks is None else inspection.masks.astype(np.uint8) * 255
        shown = {"image": images.pixels(), "mask": masks, "enhanced": inspection.enhanced}
    features = model.encoder.describe(images) if ties_matter else np.empty((len(images), 0))
    thumbnails = {kind: list(map(jpeg_thumbnail, np.asarray(rows))) for kind, rows in shown.items() if rows is not None}
    return Encoded(codes, features.astype(np.float32), thumbnails)


class Shelves:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "images"
        self.cases: list[Case] = []
        self._places: list[tuple[Path, int]] = []
        self._codes: list[Codes] = []
        self._features: list[np.ndarray] = []
        for file in sorted(self.folder.glob("[0-9]*.npz")):
            self._read(file)

    def _read(self, file: Path) -> None:
        with np.load(file, allow_pickle=False) as stored:
            cases = [Case(**case) for case in json.loads(stored["cases"].tobytes())]
            self._codes.append(codes_from(stored, "codes"))
            self._features.append(stored["features"])
        self.cases += cases
        self._places += [(file, place) for place in range(len(cases))]

    def add(self, cases: Sequence[Case], found: Encoded) -> None:
        """The caller holds the index's lock."""
        arrays = codes_to(found.codes, "codes") | {"features": found.features}
        arrays["cases"] = np.frombuffer(json.dumps([vars(case) for case in cases]).encode(), np.uint8)
        for kind, thumbnails in found.pictures.items():
            arrays[f"picture.{kind}"] = np.frombuffer(b"".join(thumbnails), np.uint8)
            arrays[f"ends.{kind}"] = np.cumsum([0, *map(len, thumbnails)])
        file = self.folder / f"{len(self.cases):09}.npz"
        with replacing(file) as draft, draft.open("wb") as handle:
            np.savez(handle, allow_pickle=False, **arrays)
        self._read(file)

    def codes(self) -> Codes:
        return replace(self._codes[0], values=np.concatenate([codes.values for codes in self._codes]))

    def features(self) -> np.ndarray:
        return np.concatenate(self._features)

    def pictures(self, row: int) -> dict[str, bytes]:
        file, place = self._places[row]
        with np.load(file, allow_pickle=False) as stored:
            kinds = [name.removeprefix("picture.") for name in stored if name.startswith("picture.")]
            return {k: stored[f"picture.{k}"][slice(*stored[f"ends.{k}"][place : place + 2])].tobytes() for k in kinds}
