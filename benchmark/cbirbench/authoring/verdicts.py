"""Running a list of checks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cbirbench.api.errors import RunError
from cbirbench.api.failures import explain

Checks = Iterable[tuple[str, Callable[[], object]]]
"""What must hold, and a function that raises if it does not."""


@dataclass(frozen=True)
class Verdict:
    subject: str
    check: str
    problem: str | None


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise RunError(otherwise)


def verdicts(subject: str, checks: Checks) -> list[Verdict]:
    """Up to the first failure, since each check takes those before it for granted."""
    found: list[Verdict] = []
    for name, check in checks:
        try:
            check()
        except (Exception, SystemExit) as error:
            return [*found, Verdict(subject, name, explain(error))]
        found.append(Verdict(subject, name, None))
    return found
