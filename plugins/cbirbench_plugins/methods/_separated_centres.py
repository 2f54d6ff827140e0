"""Binary codes, one for each class, that are at least as far apart as the Gilbert-Varshamov bound promises."""

from itertools import accumulate
from math import comb

import numpy as np


def guaranteed_distance(classes: int, bits: int) -> int:
    """The largest d for which the codes nearer than d to all the other centres cannot be all the codes there are."""
    balls = accumulate(comb(bits, radius) for radius in range(bits))  # how many codes lie within each radius
    return sum((classes - 1) * ball < 2**bits for ball in balls)


def separated_centres(classes: int, bits: int) -> np.ndarray:
    """(classes, bits) booleans. Bisection looks for a least distance above the guaranteed one."""
    chances = _chances_of_fewer(bits)
    reached, missed = guaranteed_distance(classes, bits), bits + 1
    best = _linear_code(classes, reached, chances)
    if best is None:
        raise ValueError(f"{bits} bits cannot give {classes} classes centres that are {reached} bits apart")
    while missed - reached > 1:
        distance = (reached + missed) // 2
        if (centres := _linear_code(classes, distance, chances)) is None:
            missed = distance
        else:
            reached, best = distance, centres
    return best


def _chances_of_fewer(bits: int) -> np.ndarray:
    """At [n, t], the chance that fewer than t of n random bits are set."""
    chances = np.zeros((bits, bits + 1))
    chances[0, 1:] = 1
    for n in range(1, bits):
        chances[n, 1:] = (chances[n - 1, 1:] + chances[n - 1, :-1]) / 2
    return chances


def _linear_code(classes: int, distance: int, chances: np.ndarray) -> np.ndarray | None:
    """Double the set of centres until there are enough: a code that is far from them all shifts each to a new one.

    The first two are opposite, and so is each later pair. Every bit therefore halves the classes, which makes the
    mean distance as large as it can be.
    """
    centres = np.array([[False], [True]]).repeat(len(chances), axis=1)
    while len(centres) < classes:
        if (shift := _far_code(centres, distance, chances)) is None:
            return None
        centres = np.concatenate([centres, centres ^ shift])
    return centres[:classes]


def _far_code(centres: np.ndarray, distance: int, chances: np.ndarray) -> np.ndarray | None:
    """Choose each bit so that the fewest centres are expected to end up too near, were the later bits random.

    That expectation never rises. At the guaranteed distance it starts below 1, so it ends at 0.
    """
    lacking = np.full(len(centres), distance)  # how many more bits must differ from each centre
    code = []
    for column, chance in zip(centres.T, chances[::-1], strict=True):
        if_clear, if_set = (lacking - column).clip(0), (lacking - ~column).clip(0)
        code.append(chance[if_set].sum() < chance[if_clear].sum())
        lacking = if_set if code[-1] else if_clear
    return None if lacking.any() else np.array(code)
