"""The `asymmetric` index."""

from cbirbench import AsymmetricIndex, hookimpl


class Asymmetric(AsymmetricIndex):
    """Exact ranking of binary codes against the query's real outputs, whose sizes weigh the bits."""


@hookimpl
def register() -> list:
    return [Asymmetric]
