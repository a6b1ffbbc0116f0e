"""The Rademacher margin bound: the ramp loss, and a certificate for a class around the model."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxrc._certify import costs, inequalities
from jaxrc._certify.certificate import Certificate
from jaxrc._certify.inequalities import Inequality
from jaxrc._certify.uniform import Complexity, closed_form
from jaxrc._engine.bind import bind
from jaxrc.fitted import Features, Placed, Rows, dense

_STEPS = 8  # grid points in a doubling
_SEARCHED = 24 * _STEPS  # margins tried, down from the largest one on the sample


class RampBound(NamedTuple):
    """error ≤ `ramp_loss` + the certificate's gap. `margin` is in the model's own units."""

    ramp_loss: float
    margin: float
    certificate: Certificate

    @property
    def total(self) -> float:
        """The bound, which may exceed 1."""
        return self.ramp_loss + self.certificate.gap


@dataclasses.dataclass(frozen=True)
class Ramp:
    """What the caller asked of this bound. Without a `margin`, the best one is taken."""

    delta: float
    margin: float | None
    inequality: Inequality
    assumptions: tuple[str, ...]

    def bound(self, margins: np.ndarray, placed: Placed, x: Rows, cost: float) -> RampBound:
        """The bound from each example's least margin. It fails with probability exp(−`cost`)."""
        rows, margins, norms = len(margins), np.sort(margins), costs.Norms()
        found, outputs = _complexity(placed, x, norms), placed.scores.shape[1]
        # Several outputs cost √2 for the margin's constant, and √2 from Maurer.
        complexity = found.value * (1 if outputs == 1 else 2)
        totals = np.concatenate([[0], np.cumsum(np.maximum(margins, 0))])

        def at(index: int) -> RampBound:
            width, own = 2 ** (index / _STEPS), cost + norms.cost + costs.grid(index, _STEPS)
            below = int(np.searchsorted(margins, width))
            certificate = Certificate(
                complexity=complexity / width,
                allowance=0.0,
                penalty=inequalities.penalty(self.inequality, complexity / width, 1.0, rows, own),
                delta=self.delta,
                deltas={
                    "for this margin and these norms": math.exp(-own),
                    "for all others": self.delta - math.exp(-own),
                },
                two_sided=False,
                inequality=self.inequality,
                loss_range=(0.0, 1.0),
                rows=rows,
                route=f"{found.route}, contracted",
                blocks=0,
                assumptions=self.assumptions,
            )
            ramp_loss = float(below - totals[below] / width) / rows
            return RampBound(ramp_loss, width * placed.unit, certificate)

        if self.margin is not None:
            return at(math.floor(_STEPS * math.log2(self.margin / placed.unit)))
        top = math.ceil(_STEPS * math.log2(np.abs(margins).max() or 1))
        return min(map(at, range(top, top - _SEARCHED, -1)), key=lambda each: each.total)


def _complexity(placed: Placed, x: Rows, norms: costs.Norms) -> Complexity:
    """A closed form for a class that holds the scores, with one sign for each output."""
    if not isinstance(placed.within, Features):
        return closed_form(bind(placed.within(norms.round_up), dense(x), None, key=0))
    (rows, outputs), (lengths, intercept, _) = placed.scores.shape, placed.within
    mean_length = lengths.max() * math.sqrt(np.mean(np.square(lengths / lengths.max())))
    value = (mean_length + norms.round_up(intercept)) * math.sqrt(outputs / rows)
    return Complexity(float(value), 0.0, "the closed form 'jensen'")
