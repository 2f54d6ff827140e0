"""From `--embeddings` to a prepared dataset and its backbones."""

from dataclasses import dataclass

from cbirbench.api.config import Config
from cbirbench.api.dataset import Dataset, Listing
from cbirbench.api.errors import InputError
from cbirbench.data.embeddings import CheckedMatrix, identical_rows, named_matrices
from cbirbench.data.prepared import PreparedDataset
from cbirbench.runner.listing import prepare_for
from cbirbench.training.embeddings import Embeddings


@dataclass(frozen=True)
class PublishedEmbeddings:
    """As a configuration's `backbone`, it picks the one of its embeddings that a published row was made from."""

    name: str
    hash: str


def prepare_with(config: Config, dataset: Dataset, listing: Listing) -> tuple[PreparedDataset, list[CheckedMatrix]]:
    """All the files are read first, since a row that is repeated in any of them decides the splits of all."""
    named = named_matrices(config.embeddings)
    if config.dataset is None and any(matrix.values.shape[0] != len(listing.items) for matrix in named):
        raise InputError("Say which images the --embeddings are of: give --dataset, such as a sheet of their labels.")
    matrices = [CheckedMatrix.of(matrix, listing) for matrix in named]
    identical = None if listing.has_images else identical_rows(matrices)
    return prepare_for(config, dataset, listing, 0, identical), matrices


def backbones_of(config: Config, matrices: list[CheckedMatrix]) -> list[Embeddings]:
    if not isinstance(wanted := config.backbone, PublishedEmbeddings):
        return [Embeddings.cached(one, one.matrix.name) for one in matrices]
    for one in matrices:
        if one.hash == wanted.hash:
            return [Embeddings.cached(one, wanted.name)]
    raise InputError(f"none of the given --embeddings holds the published values of {wanted.name}.")
