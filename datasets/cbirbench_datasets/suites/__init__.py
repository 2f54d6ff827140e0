"""The built-in suites. Each is a TOML file here, with the checksums of its samples beside it."""

from pathlib import Path

from cbirbench import Suite, hookimpl


class Medical(Suite):
    """Known and new classes, for new patients and another hospital, on eight kinds of medical image."""

    file = Path(__file__).with_name("medical.toml")


@hookimpl
def register() -> list:
    return [Medical]
