"""Quantiles of the supremum over the signs."""

import math

import numpy as np

from jaxrc._core.checks import probability
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key
from jaxrc._core.pytree import pytree, static
from jaxrc._core.results import Kind, draws_name, student, supported_digits
from jaxrc._core.types import ArrayLike
from jaxrc._data.sample import Data
from jaxrc._engine.bind import bind
from jaxrc._engine.job import Job
from jaxrc._signs import LawName, Scheme
from jaxrc.classes.base import FunctionClass, Suprema

MAX_DRAWS = 2**25  # every supremum is kept, in float64
LEAST_BEYOND = 5  # draws expected on the far side of the quantile
USUAL_BEYOND = 12


@pytree
class Quantile:
    """The least q such that sup_f (1/n) Σ σ_i f(x_i) ≤ q for a share `level` of the signs drawn.

    Attributes:
        value: q.
        suprema: Every supremum, as float64 NumPy of shape (draws,), one block after another.
        rounding: The allowance for floating-point error in each.
        level: The share.
        kind: "unbiased" if each supremum is exact, "lower" if each may fall short, and otherwise
            "heuristic". Never "upper": a bound on the mean says nothing about a quantile.
        blocks: The independent units among the draws.
        signs: The scheme that made them.
        block_rows: The consecutive rows that share a sign.
        notes: What the result rests on, in words.
        columns: The names of the columns of `x`, where it had any.
        law: That of the σ_i.

    Example:
        >>> x = np.random.default_rng(0).standard_normal((32, 2))
        >>> found = jaxrc.quantile(jaxrc.Finite(), x, key=0, level=0.95)
        >>> print(np.mean(found.suprema <= found.value).round(2))
        0.95
    """

    value: float
    suprema: np.ndarray
    rounding: float
    level: float = static()
    kind: Kind = static()
    blocks: int = static()
    signs: str = static()
    block_rows: int = static()
    notes: tuple[str, ...] = static()
    columns: tuple[str, ...] | None = static()
    law: str = static(default="rademacher")

    @property
    def enumerated(self) -> bool:
        """Whether every sign vector was taken."""
        return self.signs == "exhaustive"

    @property
    def draws(self) -> int:
        """The sign vectors used."""
        return len(self.suprema)

    @property
    def stderr(self) -> float:
        """The standard error that the 95% `interval` implies; 0 after enumeration."""
        lo, hi = self.interval(0.95)
        return 0.0 if self.enumerated else (hi - lo) / 2 / student(0.95, self.blocks)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval for the quantile. An end beyond all the draws is infinite.

        The share of suprema below `value` is a mean over independent blocks, so it has a t
        interval however the draws inside a block depend on each other. The ends are the quantiles
        at the ends of that interval.
        """
        reach = student(level, self.blocks)
        lo = hi = self.value
        if not self.enumerated:
            table = self.suprema.reshape(self.blocks, -1)
            # Where suprema tie at the quantile, either side of the tie may be the uncertain one.
            spread = max(below.mean(1).std(ddof=1) for below in (table < lo, table <= lo))
            half = reach * spread / math.sqrt(self.blocks)
            lo, hi = (_at_share(self.suprema, self.level + way * half) for way in (-1, 1))
        return lo - self.rounding, hi + self.rounding

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        error = self.stderr
        shown = supported_digits(self.value, error or 10 * self.rounding)
        shown += f" ± {supported_digits(error, error)}" if error else ""
        return (
            f"Quantile({100 * self.level:g}%: {shown}, {self.kind}, "
            f"{self.draws:,} {draws_name(self.signs, self.law)} draws)"
        )


def quantile(
    cls: FunctionClass,
    x: Data,
    y: ArrayLike | None = None,
    *,
    key: Key,
    level: float = 0.95,
    draws: int | None = None,
    signs: Scheme = "auto",
    law: LawName = "rademacher",
    mask: ArrayLike | None = None,
    block_rows: int = 1,
) -> Quantile:
    """A quantile of sup_f (1/n) Σ σ_i f(x_i) over the signs σ. It cannot go under `jit`.

    Args:
        cls, x, y, key, signs, law, mask, block_rows: As for `estimate`.
        level: The share of sign vectors whose supremum is at most the result.
        draws: The least number of sign vectors: enough to expect 5 beyond the quantile, and at
            most 2**25. The default depends on the class and the level.

    Example:
        >>> x = np.random.default_rng(0).standard_normal((32, 2))
        >>> found = jaxrc.quantile(jaxrc.Finite(), x, key=0, level=0.95)
        >>> print(f"95% of the suprema are at most {found.value:.1f}")
        95% of the suprema are at most 0.3
    """
    level = probability("level", level)
    binding = bind(cls, x, y, key=key, mask=mask, single=True, law=law)
    if binding.sample.traced:
        raise InputError("jaxrc.quantile cannot go under a JAX transform; jaxrc.suprema can")
    tail = min(level, 1 - level)
    if draws is None:
        draws = math.ceil(min(MAX_DRAWS, max(binding.problem.usual_draws, USUAL_BEYOND / tail)))
    job = Job.of(binding, draws, signs, control=False, block_rows=block_rows)
    plan, problem = job.plan, job.binding.problem
    if (drawn := plan.draws(job.blocks)) > MAX_DRAWS:
        raise InputError(
            f"a quantile keeps every supremum, so it is limited to {MAX_DRAWS:,} draws, and this "
            f"would take {drawn:,} {plan.scheme} ones; ask for fewer, and do not enumerate"
        )
    if not plan.exact and drawn < (least := round(LEAST_BEYOND / tail)):
        raise InputError(
            f"level {level} needs at least {least:,} draws, got {drawn:,}; raise draws (the limit "
            f"is {MAX_DRAWS:,}) or choose a less extreme level"
        )
    found = binding.in_units(job.each(_both_sides if plan.exact else _one_side, job.blocks))
    peak = float(np.abs(found).max())
    binding.check_finite(peak)
    kind, notes = problem.kind, problem.notes
    if kind == "upper":
        kind = "heuristic"
        notes += ("This class bounds the mean of the suprema, which does not bound a quantile.",)
    return Quantile(
        _at_share(found, level),
        found,
        float(binding.rounding(peak)),
        level,
        kind,
        job.blocks,
        plan.scheme,
        plan.group_rows,
        notes,
        binding.columns,
        law,
    )


def _at_share(values: np.ndarray, share: float) -> float:
    if not 0 < share <= 1:
        return math.inf if share > 1 else -math.inf
    return float(np.quantile(values, share, method="inverted_cdf"))


def _one_side(found: Suprema) -> np.ndarray:
    return np.transpose(found.plus)


def _both_sides(found: Suprema) -> np.ndarray:
    """Enumeration leaves half of the signs to −σ."""
    return np.concatenate([found.plus, found.minus]).T
