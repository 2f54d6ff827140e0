"""From a configuration to its dataset and that dataset's items, and from those to the data that is split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cbirbench.api.config import SAMPLE_OPTIONS, Config
from cbirbench.api.dataset import Dataset, Layout, Listing
from cbirbench.api.options import listed
from cbirbench.data.external import with_test_site
from cbirbench.data.prepared import PreparedDataset, class_counts, list_items, prepare
from cbirbench.data.samples import Sample, sampled
from cbirbench.data.two_datasets import TwoListings, joined, joined_listings
from cbirbench.registry.plugins import Registry
from cbirbench.runner.second_dataset import about_the_test_dataset, config_of_test


def read_listing(config: Config, registry: Registry, needs_images: bool = True) -> tuple[Dataset, Listing]:
    dataset = registry.dataset(config.dataset, Layout.of(config.class_level, config.columns))
    listing = sampled(dataset, list_items(dataset, config.data_dir, needs_images), config)
    if isinstance(listing, Sample) and not dataset.private:
        listing = replace(listing, reference=_reference(dataset.name, config, registry))
    if config.test_dataset is not None:
        listing = _with_test_dataset(listing, config_of_test(config, registry), registry, needs_images)
    return dataset, listing


def _with_test_dataset(home: Listing, config: Config, registry: Registry, needs_images: bool) -> TwoListings:
    """Classes are omitted from it too, where it has them."""
    with about_the_test_dataset():
        dataset = registry.dataset(config.dataset, Layout.of(config.class_level, config.columns))
        test = list_items(dataset, config.data_dir, needs_images)
        omitted = {*map(str, config.omit_classes), *listed(config.omit_classes)}
        test = sampled(dataset, test, replace(config, omit_classes=sorted(omitted & class_counts(test.items).keys())))
    return joined_listings(home, test, dataset, config.group_from)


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
    if isinstance(listing, TwoListings):
        return _prepare_both(config, dataset, listing, image_size, identical)
    data = prepare(dataset, listing, image_size, config.group_from, config.copies, identical)
    return data if config.test_site is None else with_test_site(data, config.test_site)


def _prepare_both(
    config: Config, dataset: Dataset, both: TwoListings, image_size: int | None, identical: np.ndarray | None
) -> PreparedDataset:
    """The first is prepared just as it would be alone, so that it has the same splits."""
    of_home, of_test = (None, None) if identical is None else np.split(identical, [len(both.home.items)])
    home = prepare(dataset, both.home, image_size, config.group_from, config.copies, of_home)
    with about_the_test_dataset():
        test = prepare(both.test_dataset, both.test, home.image_size, both.test_group_from, config.copies, of_test)
    same_patients = config.test_group_from is None and config.group_from != "none"
    return joined(home, test, config.copies, identical, same_patients)
