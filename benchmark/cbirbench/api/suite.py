"""The Suite interface."""

import json
from pathlib import Path
from typing import Any, ClassVar

from cbirbench.api.component import Component


class Suite(Component):
    """Gives a suite's file a name that `--suite` takes. docs/suites.md describes the file."""

    kind = "suite"
    file: ClassVar[Path]

    @classmethod
    def reference_checksums(cls) -> dict[str, dict[str, Any]]:
        """By dataset: digests of its sample's labels and splits, from a JSON file beside the suite's.

        `bench verify` checks published rows against them.
        """
        beside = Path(cls.file).with_suffix(".json")
        return json.loads(beside.read_bytes()) if beside.is_file() else {}
