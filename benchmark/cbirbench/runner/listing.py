"""From a configuration to its dataset and that dataset's items, before any image is decoded."""

from cbirbench.api.config import Config
from cbirbench.api.dataset import Dataset, Layout, Listing
from cbirbench.data.prepared import list_items
from cbirbench.registry.plugins import Registry


def read_listing(config: Config, registry: Registry, needs_images: bool = True) -> tuple[Dataset, Listing]:
    dataset = registry.dataset(config.dataset, Layout.of(config.class_level, config.columns))
    return dataset, list_items(dataset, config.data_dir, needs_images)
