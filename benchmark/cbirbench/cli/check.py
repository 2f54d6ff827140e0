"""`bench check`."""

import json
import textwrap
from typing import Annotated

from typer import Argument, Exit

from cbirbench.cli import options


def command(
    target: Annotated[str, Argument(metavar="FILE.py|NAME")],
    data_dir: options.DataDir = None,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Run the contract suite on a plugin."""
    from cbirbench.authoring.contract import check

    verdicts = check(target, data_dir)
    if format is options.Format.json:
        print(json.dumps([vars(verdict) for verdict in verdicts], indent=2))
    else:
        for verdict in verdicts:
            reasons = {"FAILED": verdict.problem, "not checked": verdict.not_checked, "warning": verdict.warning}
            status = next((status for status, reason in reasons.items() if reason), "ok")
            print(f"{status:<6}  {verdict.subject} {verdict.check}")
            if reason := reasons.get(status):
                print(textwrap.indent(reason, " " * 8))
    if any(verdict.problem for verdict in verdicts):
        raise Exit(1)
