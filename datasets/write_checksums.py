"""Store what `bench verify` checks a built-in dataset's boards against, from its reference or a public copy.

Usage: python datasets/write_checksums.py NAME DIR
"""

import json
import sys
from pathlib import Path

from cbirbench.data.labelling import reference_checksums
from cbirbench.data.prepared import list_items, prepare
from cbirbench.registry.plugins import Registry


def write_checksums(name: str, data_dir: Path) -> None:
    dataset = Registry(groups=["cbirbench.datasets"]).dataset(name)
    listing = list_items(dataset, data_dir)
    data, exact = (prepare(dataset, listing, None, copies=copies) for copies in ("near", "exact"))
    if dataset.reference and data.fingerprint != dataset.reference[0]:
        sys.exit(f"{data_dir} is not the reference copy of {name}: its fingerprint is {data.fingerprint}.")

    file = Path(__file__).parent / "cbirbench_datasets" / "splits" / f"{name}.json"
    stored = json.loads(file.read_bytes()) if file.exists() else {}
    if dataset.reference:
        checksums = stored.setdefault("key", {})
    else:
        checksums = stored.setdefault("copies", {}).setdefault(data.fingerprint, {})
    before = checksums.get("splits", {})
    checksums |= reference_checksums(data)
    # Records that were made before a rule changed must still pass.
    if changed := {split: digests for split, digests in before.items() if checksums["splits"].get(split) != digests}:
        checksums.setdefault("earlier_splits", []).append(changed)
    checksums["splits_with_exact_copies"] = {
        split: digests
        for split, digests in reference_checksums(exact)["splits"].items()
        if checksums["splits"].get(split) != digests
    }
    file.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_checksums(sys.argv[1], Path(sys.argv[2]))
