"""What it costs to choose a number after seeing the sample.

Every value that could have been chosen has a share of δ that was fixed beforehand, and the shares
add up to 1 at most. A cost is ln(1 / share), so costs add, and none underflows.
"""

import decimal
import math

import numpy as np
from scipy import special

from jaxrc.classes._exact.kernel import Kernel

type Costs = dict[str, float]
"""By what was chosen, in words."""

ZERO = math.log(4)
"""The cost of 0, which gets the share that `grid` leaves."""


def grid[Indices: (float, np.ndarray)](index: Indices, steps: int = 1) -> Indices:
    """The cost of the point 2^(index/steps), or of the integer `index`. Together they have ¾."""
    doublings = np.abs(np.floor_divide(index, steps))
    return np.log(2 * steps * (doublings + 1.0) * (doublings + 2.0))


def number(value: float | None) -> float:
    """The cost of a float64 that is not negative: 64 bits at most, and less for few digits.

    All such floats share a half equally, and decimals a quarter. 0 and None get an eighth each.
    """
    if not value:
        return math.log(8)
    written = decimal.Decimal(repr(float(value))).normalize(decimal.Context(prec=17))
    digits = len(written.as_tuple().digits)
    short = math.log(4 * 2**digits * 9 * 10 ** (digits - 1)) + grid(written.adjusted())
    return min(short, 64 * math.log(2))


def kernel(chosen: Kernel) -> Costs:
    """The cost of the numbers that define a named kernel, however they were found."""
    if chosen.kernel not in ("rbf", "laplacian", "polynomial", "poly"):
        return {}
    found = {"the kernel's gamma": number(None if chosen.gamma is None else float(chosen.gamma))}
    if chosen.kernel in ("polynomial", "poly"):
        degree = math.log(chosen.degree * (chosen.degree + 1))
        found["its degree and coef0"] = degree + number(float(chosen.coef0))
    return found


def classes(counts: np.ndarray, delta: float) -> tuple[np.ndarray, float]:
    """Which of the classes with these counts are rare, and the cost of having just these classes.

    A model knows the classes that its sample happened to hold. The common ones would be in any
    sample. Examples of the others must count as errors, and their number is paid for.
    """
    rows, unlucky = int(counts.sum()), delta / 400
    least = min(1, math.log(rows / unlucky) / rows)  # a class this likely does not go unseen
    rare = rows * special.bdtrc(counts - 2, rows, least) > unlucky
    extra = int(rare.sum())
    return rare, math.log(200 * extra * (extra + 1)) if extra else -math.log(0.99)


class Norms:
    """Rounds norms up to a grid, and keeps the `cost` of all that it has rounded."""

    STEPS = 4  # grid points in a doubling

    def __init__(self) -> None:
        self.cost = 0.0

    def round_up(self, norm: float) -> float:
        """The least point of the grid above `norm`, or 0 for 0."""
        if not norm:
            self.cost += ZERO
            return 0.0
        index = math.ceil(self.STEPS * math.log2(norm) + 1e-9)
        self.cost += grid(index, self.STEPS)
        return 2 ** (index / self.STEPS)
