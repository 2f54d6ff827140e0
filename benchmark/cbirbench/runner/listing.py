"""From a configuration to its dataset and that dataset's items, before any image is decoded."""

from collections.abc import Sequence
from dataclasses import replace

from cbirbench.api.config import SAMPLE_OPTIONS, Config
from cbirbench.api.dataset import Dataset, Layout, Listing
from cbirbench.data.prepared import list_items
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
