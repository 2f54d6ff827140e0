"""`bench list`."""

import json
import textwrap
from typing import Any

from cbirbench.cli import options


def command(plugin: options.Plugins = None, format: options.FormatOption = options.Format.table) -> None:
    """Show the methods with their parameters, and the other plugins, and where each came from."""
    from cbirbench.io.console import results_only
    from cbirbench.registry.inventory import inventory
    from cbirbench.registry.plugins import Registry

    with results_only():
        found = inventory(Registry(plugin or ()))
    if format is options.Format.json:
        print(json.dumps(found, indent=2))
        return
    for section, entries in found.items():
        if section != "broken":
            print(section.replace("_", " ").capitalize())
            for entry in (entry for entry in entries if "variant_of" not in entry):
                print(f"  {entry['name']:<16} {entry['summary']} [{entry['origin']}]")
                if section in ("methods", "augmentations") and entry["parameters"]:
                    values = " ".join(_setting(name, facts) for name, facts in entry["parameters"].items())
                    print(textwrap.indent(textwrap.fill(values, 90, break_on_hyphens=False), " " * 19))
            print()
    print("--format json also explains each parameter.")


def _setting(name: str, facts: dict[str, Any]) -> str:
    from cbirbench.registry.parameters import shown

    return f"{name}={'(by-task)' if facts['default'] is None else shown(facts['default'])}"
