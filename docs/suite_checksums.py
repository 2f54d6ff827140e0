"""Write the checksums of an installed suite's samples and splits, beside its file.

Run `python docs/suite_checksums.py NAME DATA_DIR`.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from cbirbench.api.config import SAMPLE_OPTIONS, Config
from cbirbench.data.labelling import Labelling
from cbirbench.data.splits import make_split
from cbirbench.registry.plugins import Registry
from cbirbench.registry.suites import find_suite
from cbirbench.results.suite_checks import split_name
from cbirbench.runner.listing import prepare_for, read_listing
from cbirbench.runner.suites import dataset_configs

SIDE = 32  # no checksum depends on the size of the input


def checksums(name: str, data_dir: Path, registry: Registry) -> dict[str, Any]:
    suite, found = find_suite(name, registry), {}
    for dataset_name, config in dataset_configs(suite, Config.of(data_dir=data_dir), registry).items():
        dataset, listing = read_listing(config, registry)
        splits = {}
        for task in (task for task in suite.tasks if task.dataset.name == dataset_name):
            data = prepare_for(replace(config, test_site=task.test_site), dataset, listing, SIDE)
            task_name = split_name(task.split, data.external.site_digest if data.external else "")
            splits[task_name] = [make_split(data, task.split, repeat).digest for repeat in range(suite.repeats)]
        found[dataset_name] = {
            "options": {option: getattr(config, option) for option in SAMPLE_OPTIONS},
            "fingerprint": data.fingerprint,
            "reference": [data.fingerprint] if is_the_reference_copy(config, registry) else [],
            "labelling": Labelling.of(data).digest,
            "splits": splits,
        }
    return found


def is_the_reference_copy(config: Config, registry: Registry) -> bool:
    whole = replace(config, sample=None, omit_classes=[], one_label=None)
    dataset, listing = read_listing(whole, registry)
    return bool(dataset.reference) and prepare_for(whole, dataset, listing, SIDE).fingerprint in dataset.reference


if __name__ == "__main__":
    installed = Registry(groups=["cbirbench.datasets"])
    file = Path(installed.get("suite", sys.argv[1]).file).with_suffix(".json")
    file.write_text(json.dumps(checksums(sys.argv[1], Path(sys.argv[2]), installed), indent=1) + "\n")
