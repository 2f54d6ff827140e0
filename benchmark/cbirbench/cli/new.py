"""`bench new`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    kind: Annotated[str, Argument(metavar="loss|encoder|index|dataset|backbone|augmentation")],
    name: Annotated[str, Argument(metavar="NAME")],
    package: Annotated[bool, Option("--package", help="Write an installable package with a test.")] = False,
) -> None:
    """Write a working plugin to start from, in the current folder."""
    from cbirbench.authoring.scaffold import scaffold

    written, commands = scaffold(kind, name, package, Path())
    print(f"Wrote {written}. To try it:", *commands, sep="\n  ")
