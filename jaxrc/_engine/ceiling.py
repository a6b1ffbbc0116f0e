"""Upper bounds that need no draws: the ceiling from a class's range, and closed forms."""

import dataclasses
import math

from jaxrc._core.results import Estimate
from jaxrc._core.tracing import arrays_for, divisor, either, held, is_traced, magnitude
from jaxrc._core.types import Scalar
from jaxrc._signs import MIN_BLOCKS


def at_most(bound: Estimate, ceiling: Scalar) -> Estimate:
    """An upper bound, or the ceiling unless the bound is plainly below it.

    Taking the ceiling only where the noise had lifted the bound above it would pull the mean down.
    """
    xp = arrays_for(bound, ceiling)
    capped = bound.value + xp.minimum(4 * bound.stderr, 2 * magnitude(bound.value)) >= ceiling
    bound = dataclasses.replace(bound, ceiling=ceiling)
    if is_traced(bound):
        # A range has no gradient, so the bound keeps its own, at the ceiling's size.
        value = bound.value * held(either(capped, ceiling / divisor(bound.value), 1.0))
        value = value + held(either(capped, ceiling - value, 0.0))
        stderr = either(capped, 0.0, bound.stderr)
        return dataclasses.replace(bound, value=value, stderr=stderr)
    if capped:
        return by_ceiling(bound, ceiling)
    constant = bound.blocks >= MIN_BLOCKS and 0 < bound.stderr <= 1.01 * bound.rounding
    return _closed(bound, bound.value + bound.rounding) if constant else bound


def by_ceiling(like: Estimate, ceiling: Scalar) -> Estimate:
    """The upper bound that the range of a class's values gives, which may be infinite."""
    said = not is_traced(ceiling) and ceiling < math.inf
    notes = (*like.notes, *["the bound is half the range of the class's values"] * bool(said))
    return _closed(dataclasses.replace(like, notes=notes, ceiling=ceiling, rounding=0.0), ceiling)


def _closed(like: Estimate, value: Scalar) -> Estimate:
    return dataclasses.replace(like, value=value, stderr=0.0, draws=0, blocks=0, signs="none")
