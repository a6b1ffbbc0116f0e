"""An estimate, and what it may be taken to mean."""

__lazy_modules__ = ["scipy.special"]

import dataclasses
import math
from typing import Literal

import jax
import numpy as np
from scipy.special import stdtrit

from jaxrc._core.checks import probability
from jaxrc._core.pytree import pytree, static
from jaxrc._core.tracing import arrays_for, is_traced, known
from jaxrc._core.types import Scalar

type Kind = Literal["unbiased", "upper", "lower", "heuristic"]

FROM_ABOVE: tuple[Kind, ...] = ("unbiased", "upper")
"""The kinds whose expectation is proved to be at least the complexity."""

MEANINGS: dict[Kind, str] = {
    "unbiased": "each supremum is exact",
    "upper": "its expectation is proved to be at least the complexity",
    "lower": "each supremum is attained by a feasible point, and may fall short",
    "heuristic": "it rests on something that was not proved",
}


@pytree
class Estimate:
    """An estimate of R = E sup_f (1/n) Σ σ_i f(x_i).

    Numbers are Python floats after a call on concrete inputs, and arrays under a JAX transform.

    Attributes:
        value: The estimate.
        stderr: Its standard error, from independent blocks, with a floor for rounding. It is 0
            after enumeration and infinite after a single draw.
        rounding: The allowance for floating-point error in `value`.
        kind: How the expectation of `value` stands to R: "unbiased", "upper", "lower" or
            "heuristic". Only the first two can back a certificate.
        draws: The sign vectors used. Whole blocks are drawn, so it can exceed the request by 3%.
        blocks: The independent units among them.
        signs: The scheme that made them, or "none" for an upper bound that is a closed form.
        details: Figures that the class reports beside the value, by name.
        notes: What the class has to say in words, such as the evidence for a constant.
        columns: The names of the columns of `x`, where it had any.
        law: That of the σ_i: "rademacher" or "gaussian".
        ceiling: A limit on R from the range of the class's values. It is worked out only where the
            interval could reach it, and is otherwise infinite.

    Example:
        >>> found = jaxrc.estimate(jaxrc.Linear(), [[3.0, 0.0], [0.0, 4.0]], key=0)
        >>> round(found.value, 3), found.stderr, found.kind
        (2.5, 0.0, 'unbiased')
    """

    value: Scalar
    stderr: Scalar
    rounding: Scalar
    kind: Kind = static()
    draws: int = static()
    blocks: int = static()
    signs: str = static()
    details: dict[str, Scalar] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = static(default=())
    columns: tuple[str, ...] | None = static(default=None)
    law: str = static(default="rademacher")
    ceiling: Scalar = math.inf

    @property
    def enumerated(self) -> bool:
        """Whether every sign vector was taken, which leaves no Monte Carlo error."""
        return self.signs == "exhaustive"

    def interval(self, level: float = 0.95) -> tuple[Scalar, Scalar]:
        """Student's t interval for the expectation of `value`, which is R only if unbiased.

        It is cut off at 0 and at `ceiling`, between which R lies.
        """
        half = student(level, self.blocks) * self.stderr
        if self.enumerated:
            half = half + self.rounding
        xp = arrays_for(self)
        ends = [xp.clip(self.value + side, 0, self.ceiling) for side in (-half, half)]
        lo, hi = (end if np.ndim(end) else known(end) for end in ends)
        return lo, hi

    def digits(self, number: Scalar) -> str:
        """`number` written to the last digit that this estimate's error supports."""
        return supported_digits(float(number), float(self.stderr or 10 * self.rounding))

    @property
    def plus_minus(self) -> str:
        """The value and its standard error, as text."""
        if self.signs == "none":
            return rounded_up(self.value)
        return " ± ".join(map(self.digits, (self.value, self.stderr)[: 2 if self.stderr else 1]))

    @property
    def origin(self) -> str:
        """What the value came from, in words."""
        drawn = f"{self.draws:,} {draws_name(self.signs, self.law)} draws"
        return "a closed form" if self.signs == "none" else drawn

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        if not isinstance(self.value, float | np.ndarray | jax.Array) or is_traced(self):
            shown = repr(self.value)
        elif np.ndim(self.value):
            shown = f"{self.value} ± {self.stderr}"
        else:
            shown = self.plus_minus
        return f"{type(self).__name__}({shown}, {self.kind}, {self.origin}{self._doubt})"

    @property
    def _doubt(self) -> str:
        """A warning that a search fell short, which `notes` explain."""
        stuck, gain = (self.details.get(name) for name in ("stuck", "longer_search_gain"))
        if isinstance(stuck, float) and stuck:
            return "; the search was stuck, see notes"
        if isinstance(gain, float) and gain >= 0.02:
            return f"; a longer search finds about {gain:.0%} more, see notes"
        return ""


def draws_name(scheme: str, law: str) -> str:
    """How some draws were made. The usual law goes without saying."""
    return scheme if law == "rademacher" else f"{scheme} {law}"


def student(level: float, blocks: int) -> float:
    """The standard errors on each side of a t interval for the mean of `blocks` values."""
    return float(stdtrit(max(blocks - 1, 1), (1 + probability("level", level)) / 2))


def supported_digits(number: float, error: float) -> str:
    """`number` rounded at the second significant digit of `error`."""
    if not (0 < error < math.inf and math.isfinite(number)):
        return f"{number:.3g}"
    place = math.floor(math.log10(error)) - 1
    lead = math.floor(math.log10(max(abs(number), error)))
    if lead - place > 11:  # float64 enumeration: more digits than anyone reads
        return f"{number:.12g}"
    if -10 <= place <= 0 and lead < 7:
        return f"{number:.{-place}f}"
    return f"{number:.{lead - place}e}"


def rounded_up(bound: Scalar, digits: int = 4) -> str:
    """An upper bound, written so that it is still one."""
    if not (value := float(bound)) or not math.isfinite(value):
        return f"{value:g}"
    step = 10.0 ** (math.floor(math.log10(abs(value))) + 1 - digits)
    return f"{math.ceil(value / step - 1e-9) * step:.{digits}g}"
