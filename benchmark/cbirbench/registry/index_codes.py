"""An encoder's codes in the form that its index takes, which may need real vectors as well as bits."""

from typing import Any

import numpy as np

from cbirbench.api.codes import BinaryCodes, Codes, PairedCodes, RealCodes
from cbirbench.api.encoder import Encoder, Role
from cbirbench.api.errors import InputError
from cbirbench.api.images import Images
from cbirbench.scoring.packing import keeping_outputs, pair


def wants_real_queries(index: Any) -> bool:
    return index.accepts("real", "binary") and not index.accepts("binary", "binary")


def wants_pairs(index: Any) -> bool:
    return index.accepts("paired", "paired") and not index.accepts("binary", "binary")


def wants_outputs(index: Any, role: Role) -> bool:
    """Whether the index needs the values that `sign_codes` was given for this side."""
    if wants_pairs(index):
        return index.rescore_with == "outputs"
    return role == "query" and wants_real_queries(index)


def no_outputs(method: str, index: Any) -> str:
    instead = "Add rescore_with=features" if wants_pairs(index) else "Use index=hamming"
    return (
        f"The {index.name} index needs the real outputs that the bits are the signs of, but {method} has none: its "
        f"`encode` does not return `sign_codes(outputs)`. {instead}, or choose another method."
    )


def encode_for(index: Any, encoder: Encoder, images: Images, role: Role) -> Codes:
    """`index` is a class with its parameters set. Only what it ranks by is kept, since that is what is stored."""
    if not wants_outputs(index, role):
        codes = encoder.encode(images, role)
        lacks_vectors = wants_pairs(index) and isinstance(codes, BinaryCodes) and codes.kind == "binary"
        return pair(codes, encoder.describe(images)) if lacks_vectors else codes
    with keeping_outputs():
        codes = encoder.encode(images, role)
    if not isinstance(codes, BinaryCodes):
        return codes
    if not isinstance(codes, PairedCodes) or len(codes.vectors) != len(codes):
        raise InputError(no_outputs(f"the {encoder.name} encoder", index))
    if wants_pairs(index):
        return codes
    if np.where(codes.unpack(), codes.vectors < 0, codes.vectors > 0).any():  # the bits were changed after `sign_codes`
        raise InputError(no_outputs(f"the {encoder.name} encoder", index))
    return RealCodes(codes.vectors)
