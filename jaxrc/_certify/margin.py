"""`jaxrc.certify_margin`: a bound on the error rate of a classifier that is already fitted."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxrc._certify import inequalities
from jaxrc._certify.certificate import ASSUMPTIONS, Certificate
from jaxrc._certify.inequalities import INEQUALITIES, Inequality
from jaxrc._certify.uniform import closed_form
from jaxrc._core.checks import nonnegative, one_of, probability
from jaxrc._core.errors import InputError
from jaxrc._core.results import rounded_up
from jaxrc._core.types import ArrayLike
from jaxrc._data.sample import Data
from jaxrc._engine.bind import bind, make_sample
from jaxrc.classes._exact.finite import Finite
from jaxrc.fitted import Classifier
from jaxrc.losses import margin as binary_margin
from jaxrc.losses import multiclass_margin

_MARGIN_STEPS, _BUDGET_STEPS = 8, 4  # grid points in a doubling
_SEARCHED = 24 * _MARGIN_STEPS  # margins tried, down from the largest one on the sample

_ASSUMPTIONS = (
    ASSUMPTIONS[0],
    "the features, the kernel and the architecture were fixed before the sample was seen",
    "any kernel is positive semi-definite",
)
_SILENT = "It says nothing about calibration, approximation error or optimisation error."


@dataclasses.dataclass(frozen=True)
class MarginCertificate:
    """With probability 1 − δ, the classifier errs on at most `risk_bound` of the population.

    A tie counts as an error.

    Attributes:
        error: The share of the sample that it gets wrong.
        ramp_loss: The mean of min(1, max(0, 1 − margin_i / `margin`)) on the sample.
        margin: In the units of the model's own scores.
        certificate: For the ramp loss, on the class that holds the model. Its `deltas` show the
            share of δ that the union over margins and norms left to this one.
    """

    error: float
    ramp_loss: float
    margin: float
    certificate: Certificate

    @property
    def risk_bound(self) -> float:
        """The bound on the 0-1 error."""
        return min(1.0, self.ramp_loss + self.certificate.gap)

    @property
    def vacuous(self) -> bool:
        """Whether the bound is 1."""
        return self.risk_bound >= 1

    def __repr__(self) -> str:
        claim = f"the error rate is at most {rounded_up(self.risk_bound)}"
        claim += ", which is vacuous" * (self.vacuous and not self.certificate.vacuous)
        claim += f" ({self.error:.4g} on the sample)\n"
        claim += f"  {f'ramp loss at margin {self.margin:.3g}':<26} {rounded_up(self.ramp_loss)}"
        return f"{self.certificate.explain(claim)}\n  {_SILENT}"


def certify_margin(
    model: Classifier,
    x: Data,
    y: ArrayLike | None,
    *,
    delta: float = 0.05,
    margin: float | None = None,
    inequality: Inequality = "mcdiarmid",
) -> MarginCertificate:
    """Bound the 0-1 error of `model`, which may have been fitted on this very sample.

    The bound holds for every margin and every norm on fixed grids at once, so they can be chosen
    after fitting. The complexity is a closed form, so nothing is random.

    Args:
        model: From `jaxrc.fitted`.
        x: The examples.
        y: Labels in {−1, 1} or {0, 1} for one output, and otherwise class numbers from 0.
        delta: The probability with which the bound may fail.
        margin: Is rounded down to the grid. By default it is the one that gives the least bound.
        inequality: As for `certify`.
    """
    if not isinstance(model, Classifier):
        raise InputError(f"model must come from jaxrc.fitted, got {model!r:.60}")
    delta = probability("delta", delta)
    one_of("inequality", inequality, INEQUALITIES)
    if margin is not None and not nonnegative("margin", margin):
        raise InputError("margin must be positive")
    sample, _ = make_sample(Finite(), x, y)
    if sample.traced:
        raise InputError("a certificate needs concrete inputs, so it cannot go under jit or grad")
    x, rows, shares = np.asarray(sample.table), sample.rows, []

    def round_up(budget: float) -> float:
        index = math.ceil(_BUDGET_STEPS * math.log2(budget) + 1e-9) if budget else None
        shares.append(_share(index, _BUDGET_STEPS))
        return 0.0 if index is None else 2 ** (index / _BUDGET_STEPS)

    with np.errstate(invalid="ignore", over="ignore"):
        placed = model.place(x, round_up)
    found = closed_form(bind(placed.cls, x, None, key=0))
    margins, outputs = np.sort(_margins(placed.scores, sample.y)), placed.scores.shape[1]
    complexity = placed.copies * found.value + placed.intercept * math.sqrt(outputs / rows)
    complexity *= 1 if outputs == 1 else 2  # √2 for the margin's constant, and √2 from Maurer
    totals = np.concatenate([[0], np.cumsum(np.maximum(margins, 0))])

    def at(index: int) -> MarginCertificate:
        width, own = (
            2 ** (index / _MARGIN_STEPS),
            delta * math.prod(shares) * _share(index, _MARGIN_STEPS),
        )
        below = int(np.searchsorted(margins, width))
        certificate = Certificate(
            complexity=complexity / width,
            allowance=0.0,
            penalty=inequalities.penalty(inequality, complexity / width, 1.0, rows, own),
            delta=delta,
            deltas={"for this margin and these norms": own, "for all others": delta - own},
            two_sided=False,
            inequality=inequality,
            loss_range=(0.0, 1.0),
            rows=rows,
            route=f"{found.route}, contracted",
            blocks=0,
            assumptions=_ASSUMPTIONS,
        )
        error = int(np.searchsorted(margins, 0, "right")) / rows
        ramp_loss = float(below - totals[below] / width) / rows
        return MarginCertificate(error, ramp_loss, width * placed.unit, certificate)

    if margin is not None:
        return at(math.floor(_MARGIN_STEPS * math.log2(margin / placed.unit)))
    top = math.ceil(_MARGIN_STEPS * math.log2(np.abs(margins).max() or 1))
    candidates = map(at, range(top, top - _SEARCHED, -1))
    return min(candidates, key=lambda found: found.ramp_loss + found.certificate.gap)


def _share(index: int | None, steps: int) -> float:
    """A grid point's share of δ. The shares of all integers and of None, for 0, add up to 1."""
    if index is None:
        return 1 / 4
    doublings = abs(index // steps)
    return 1 / (2 * (doublings + 1) * (doublings + 2) * steps)


def _margins(scores: np.ndarray, labels: Any) -> np.ndarray:
    if not np.isfinite(scores).all():
        raise InputError("the model's scores overflow")
    if scores.shape[1] == 1:
        binary_margin().check_labels(labels)
        return np.where(labels > 0, scores[:, 0], -scores[:, 0])
    multiclass_margin().check_labels(labels, scores.shape[1])
    own = np.arange(scores.shape[1]) == labels[:, None]
    return scores[own] - np.where(own, -np.inf, scores).max(1)
