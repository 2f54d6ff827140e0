"""The Dataset interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from cbirbench.api.component import Component
from cbirbench.api.config import checked
from cbirbench.api.groups import Grouping

Part = Literal["train", "validation", "test", "database", "train+database"]


@dataclass(frozen=True)
class Embedded:
    """A picture inside a file that is not an image file. `read` must be a module-level function."""

    path: Path
    read: Callable[[Path], np.ndarray]


Picture = Path | Embedded | np.ndarray
"""An image file, or an array of shape (height, width) or (height, width, 3)."""


@dataclass(frozen=True, eq=False, slots=True)
class Item:
    """One image. Its `id` is unique and stable: for a file, the relative path without the suffix."""

    id: str
    image: Picture
    labels: tuple[str, ...]
    mask: Picture | tuple[Picture, ...] | None = None  # several are joined
    group: str | None = None
    part: Part | None = None
    fold: str | None = None
    site: str | None = None  # the hospital or clinic
    query_in: tuple[str, ...] = ()  # instead of `fold`, if folds overlap: those in which it is a query

    @property
    def masks(self) -> tuple[Picture, ...]:
        if self.mask is None:
            return ()
        return self.mask if isinstance(self.mask, tuple) else (self.mask,)


@dataclass(frozen=True)
class Listing:
    """A dataset's images in any order, with what the user should hear about how they were read."""

    items: Sequence[Item]
    notices: Sequence[str] = ()
    groupings: Sequence[Grouping] = ()  # what may be the groups, where the items cannot state them for sure
    has_images: bool = True  # if not, the items' images and masks are never read
    row_ids: Sequence[str] = ()  # for a sheet: the items' ids in the order of its rows
    row_names: Sequence[Sequence[str]] = ()  # and those of its columns that have another text in every row
    notes: Sequence[str] = ()  # for its boards, so they are published: which copy of a dataset this is, for example


@dataclass(frozen=True)
class Layout:
    """What the user said about how to read a folder or a sheet."""

    class_level: int | None = None  # which folder of a path is the class, counted from 1
    columns: Mapping[str, str] = field(default_factory=dict)  # from a role, such as "group", to the column's name

    @classmethod
    def of(cls, class_level: Any, columns: Any) -> "Layout":
        """From the options of those names, as they are typed."""
        return cls(checked("class_level", class_level), checked("columns", columns))


class Side(IntEnum):
    """Where an image is in a split that ships with a dataset. False and True stand for the first two."""

    BOTH = 0  # it trains, and is in the database
    QUERY = 1
    TRAINING = 2
    DATABASE = 3


class Dataset(Component, ABC):
    """Lists labelled images. The core decodes, caches and splits them."""

    kind = "dataset"
    citation: ClassVar[str] = ""
    licence: ClassVar[str] = ""
    default: ClassVar[bool] = False
    """Whether it is the dataset used when none is named."""
    image_size: ClassVar[int | None] = None
    """The side of the square that images are resized to. By default it follows the images' own size."""
    augment: ClassVar[str] = "none"
    epochs: ClassVar[int] = 30
    learning_rate: ClassVar[float] = 1e-3
    official_size: ClassVar[int | None] = None
    """The number of images in the whole dataset. A copy with another number is marked on its boards."""
    reference: ClassVar[tuple[str, ...]] = ()
    """The true dataset's fingerprint, then any by its files. Any other copy is marked on its boards."""
    split_by_group: ClassVar[bool] = True
    """False if its published protocol splits image by image. That split is then `random`, and not the default."""
    published_splits: ClassVar[tuple[str, ...]] = ()
    """Those of its `splits` that are kept as papers use them. Their leaking queries are counted, not dropped."""
    variant_of: ClassVar[str] = ""
    """The dataset of which it is another size. Lists of names then show only that one."""
    group_unit: ClassVar[str] = "group"
    """What its groups are, such as "patient" or "slide"."""
    private: bool = False
    """Whether it is the user's own, so that its title must not be published. One that a path opens always is."""

    @property
    def title(self) -> str:
        """The name on boards."""
        return self.name

    @abstractmethod
    def listing(self, data_dir: Path | None) -> Listing:
        """List the copy in `data_dir`, or else fetch one."""

    def is_present(self, data_dir: Path | None) -> bool:
        """Whether `listing(data_dir)` would find the data without a download. It is quick, and reads no image."""
        return data_dir is None or data_dir.is_dir()

    def how_to_get(self) -> str:
        """A sentence or two for a user who lacks the data."""
        return "Pass its folder with --data-dir."

    def splits(self, items: Sequence[Item]) -> Mapping[str, Sequence[Iterable[bool | Side]]]:
        """Splits that ship with the dataset, by name: for each repeat, which items (sorted by id) are queries.

        A `Side` for each item can also tell training from the database.
        One named `random` takes the place of the core's own.
        """
        return {}

    def reference_checksums(self) -> Mapping[str, Any] | None:
        """Digests of the `reference` copy's labels and splits, which `bench verify` checks published rows against."""
        return None

    @classmethod
    def checksums_of_copies(cls) -> Mapping[str, Mapping[str, Any]]:
        """The same for other public copies of it, by their fingerprints."""
        return {}

    def listing_without_images(self, data_dir: Path | None) -> Listing:
        """For embeddings or codes that were made elsewhere. It may have `has_images` false if the images are absent."""
        return self.listing(data_dir)

    def listing_for_search(self, data_dir: Path | None = None) -> Listing:
        """What `bench index` adds. Its items need have no labels. `data_dir` is passed only if the user gave one."""
        return self.listing(data_dir)
