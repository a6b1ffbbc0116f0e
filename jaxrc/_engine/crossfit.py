"""A control variate whose coefficient is fitted, and which still adds no bias.

Even blocks use the coefficient fitted on the odd ones, and the reverse. A block's covariate has
mean 0 and is independent of the coefficient that multiplies it, so their product has mean 0.
"""

import functools

from jaxrc._core.tracing import divisor, either, magnitude
from jaxrc._core.types import Array, Scalar
from jaxrc._engine.moments import Moments, Totals

PREFIX = "crossfit "
_LEAST = 16  # blocks in a half, below which the fit is not worth trusting
_NOISE = 1e-6  # of the value: a covariate that varies less is rounding, whose mean is not 0


def halves(
    value: Array, covariate: Array, indices: Array, live: Array
) -> dict[str, tuple[Array, Array]]:
    """The columns of some blocks whose moments `controlled` needs. They merge like any others."""
    columns = {"value": value, "covariate": covariate, "gap": value - covariate}
    return {
        f"{PREFIX}{name} {half}": (column, live & (indices & 1 == half))
        for name, column in columns.items()
        for half in (0, 1)
    }


def controlled(totals: Totals) -> Moments:
    """The moments of value − coefficient × covariate; of the value, for blocks without one."""
    parts = [totals["value"]] if "value" in totals else []
    if f"{PREFIX}gap 0" not in totals:
        return parts[0]
    sides = [
        [totals[f"{PREFIX}{n} {half}"] for n in ("value", "covariate", "gap")] for half in (0, 1)
    ]
    for (value, covariate, gap), other in zip(sides, sides[::-1], strict=True):
        spread = other[1].squares
        real = spread > other[1].units * (_NOISE * other[0].mean) ** 2
        trusted = either(real & (other[1].units >= _LEAST), 1.0, 0.0)
        slope = trusted * _products(*other) / divisor(spread)
        squares = value.squares - 2 * slope * _products(value, covariate, gap)
        squares = magnitude(squares + slope * slope * covariate.squares)
        parts.append(
            Moments(value.units, value.pivot, value.offset - slope * covariate.mean, squares)
        )
    return functools.reduce(Moments.merge, parts)


def _products(value: Moments, covariate: Moments, gap: Moments) -> Scalar:
    return (value.squares + covariate.squares - gap.squares) / 2
