"""What a loss returns: one number, or named terms that add up to one."""

from collections.abc import Mapping

from torch import Tensor

from cbirbench.api.errors import RunError
from cbirbench.api.loss import Loss


def total_and_terms(value: object, loss: Loss) -> tuple[Tensor, dict[str, Tensor]]:
    """The scalar to minimise, and its terms if the loss names them."""
    if not isinstance(value, Mapping):
        return _scalar(value, f"the {loss.name} loss must return one number that has a gradient"), {}
    if not value or not all(isinstance(name, str) for name in value):
        raise RunError(f"the {loss.name} loss must return one number, or a dict of terms with names as its keys")
    terms = {
        name: _scalar(term, f"the term '{name}' of the {loss.name} loss must be a tensor of one number")
        for name, term in value.items()
    }
    first, *others = terms.values()
    return sum(others, first), terms


def _scalar(value: object, otherwise: str) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1:
        raise RunError(f"{otherwise}: take a .mean()" if isinstance(value, Tensor) else otherwise)
    return value.reshape(()) if value.ndim else value
