"""From a configuration to its dataset and that dataset's items, and from those to the data that is split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cbirbench.api.config import SAMPLE_OPTIONS, Config
from cbirbench.api.dataset import Dataset, Layout, Listing
from cbirbench.data.external import with_test_site
from cbirbench.data.prepared import PreparedDataset, list_items, prepare
from cbirbench.data.samples import Sample, sampled
from cbirbench.registry.plugins import Registry


def read_listing(config: Config, registry: Registry, needs_images: bool = True) -> tuple[Dataset, Listing]:
    dataset = registry.dataset(config.dataset, Layout.of(config.class_level, config.columns))
    listing = sampled(dataset, list_items(dataset, config.data_dir, needs_images), config)
    if isinstance(listing, Sample) and not dataset.private:
        listing = replace(listing, reference=_reference(dataset.name, config, registry))
    return dataset, listing


def _reference(name: str, config: Config, registry: Registry) -> Sequence[str]:
    """The fingerprints of this sample of the true dataset, if an installed suite has them."""
    for entry in registry.entries("suite"):
        known = entry.value.reference_checksums().get(name)
        if known and all(known["options"][option] == getattr(config, option) for option in SAMPLE_OPTIONS):
            return known["reference"]
    return ()


def prepare_for(
    config: Config, dataset: Dataset, listing: Listing, image_size: int | None, identical: np.ndarray | None = None
) -> PreparedDataset:
    data = prepare(dataset, listing, image_size, config.group_from, config.copies, identical)
    return data if config.test_site is None else with_test_site(data, config.test_site)
