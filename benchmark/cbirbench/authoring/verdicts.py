"""Running a list of checks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cbirbench.api.errors import RunError
from cbirbench.api.failures import explain

Checks = Iterable[tuple[str, Callable[[], object]]]
"""Pairs of a check's description and a function that raises if the check fails."""


class NotChecked(Exception):
    """A check could not be made, so it has neither passed nor failed."""


class Doubtful(Exception):
    """Something looks like a mistake, but may be meant. It is a warning, and no failure."""


@dataclass(frozen=True)
class Verdict:
    subject: str
    check: str
    problem: str | None
    not_checked: str | None = None  # the reason, if the check could not be made
    warning: str | None = None


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise RunError(otherwise)


def verdicts(subject: str, checks: Checks) -> list[Verdict]:
    """Run the checks up to the first failure, since each assumes that those before it passed."""
    found: list[Verdict] = []
    for name, check in checks:
        try:
            check()
        except NotChecked as reason:
            found.append(Verdict(subject, name, None, str(reason)))
        except Doubtful as doubt:
            found.append(Verdict(subject, name, None, warning=str(doubt)))
        except (Exception, SystemExit) as error:
            return [*found, Verdict(subject, name, explain(error))]
        else:
            found.append(Verdict(subject, name, None))
    return found
