"""A control variate whose coefficient is fitted, and which still adds no bias.

Even blocks use the coefficient fitted on the odd ones, and the reverse. A block's covariate has
mean 0 and is independent of the coefficient that multiplies it, so their product has mean 0.
"""

from typing import Any

import jax

from jaxrc._engine.moments import Moments

PREFIX = "crossfit "
_LEAST = 16  # blocks in a half, below which the fit is not worth trusting


def half_moments(
    value: jax.Array, covariate: jax.Array, indices: jax.Array, live: jax.Array
) -> dict[str, Moments]:
    """What `controlled` needs from some blocks. The entries merge like any other moments."""
    columns = {"value": value, "covariate": covariate, "gap": value - covariate}
    return {
        f"{PREFIX}{name} {half}": Moments.of(column, live & (indices % 2 == half))
        for name, column in columns.items()
        for half in (0, 1)
    }


def controlled(totals: dict[str, Moments]) -> Moments:
    """The moments of value − coefficient × covariate; of the value, if there is no covariate."""
    if f"{PREFIX}gap 0" not in totals:
        return totals["value"]
    halves = [
        [totals[f"{PREFIX}{n} {half}"] for n in ("value", "covariate", "gap")] for half in (0, 1)
    ]
    parts = []
    for (value, covariate, gap), other in zip(halves, halves[::-1], strict=True):
        spread = other[1].squares
        slope = _products(*other) / (spread + (spread == 0)) * (other[1].units >= _LEAST)
        squares = value.squares - 2 * slope * _products(value, covariate, gap)
        squares = abs(squares + slope * slope * covariate.squares)
        parts.append(
            Moments(value.units, value.pivot, value.offset - slope * covariate.mean, squares)
        )
    return parts[0].merge(parts[1])


def _products(value: Moments, covariate: Moments, gap: Moments) -> Any:
    return (value.squares + covariate.squares - gap.squares) / 2
