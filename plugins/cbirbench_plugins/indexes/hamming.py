"""The `hamming` index."""

from cbirbench import HammingIndex, hookimpl


class Hamming(HammingIndex):
    """Exact Hamming distance on packed binary codes."""


@hookimpl
def register() -> list:
    return [Hamming]
