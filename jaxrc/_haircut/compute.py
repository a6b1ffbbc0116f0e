"""The Rademacher Anti-Serum haircut, and the sign-flip test beside it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from jaxrc._core.checks import count, number, probability
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key
from jaxrc._core.types import ArrayLike
from jaxrc._engine.estimate import estimate
from jaxrc._haircut.dependence import block_residuals, choose_length, energy, leakage
from jaxrc._haircut.result import Haircut
from jaxrc._haircut.returns import standardise
from jaxrc._studies.quantile import Quantile, quantile
from jaxrc.classes._exact.finite import Finite

_MIN_BLOCKS = 10
_MIN_DELTA = 1e-6  # a quantile further out needs more draws than can be kept

_ASSUMPTIONS = (
    "The table holds excess returns, in time order, of every strategy that was tried.",
    "The RAS haircut assumes independent, identically distributed, sub-Gaussian periods, and "
    "treats each standard deviation as known.",
    "The sign-flip quantile is approximate: it assumes that sums over blocks of periods are "
    "nearly independent, and allows for negative skew only as far as the table shows it. Losses "
    "too rare to appear in the history make it too lenient.",
)


def haircut(
    returns: Annotated[ArrayLike, "periods strategies"],
    periods_per_year: float,
    *,
    key: Key,
    delta: float = 0.05,
    draws: int | None = None,
    block_rows: int | None = None,
    names: Sequence[str] | None = None,
) -> Haircut:
    """Discount the Sharpe ratios of N strategies over T periods for the search among them.

    Per period, the Rademacher Anti-Serum haircut is 2R̂ + 3√(2 ln(2/δ)/T) + √(2 ln(2N/δ)/T), where
    R̂ is the complexity of the columns over their standard deviations. Beside it goes an
    approximate and much less strict test, which flips the signs of blocks of periods.

    Args:
        returns: Excess returns of shape (T, N), in time order and on any scale; T ≥ 20.
        periods_per_year: Such as 12 or 252. Results are annualised by its square root.
        key: A seed or a JAX key.
        delta: The accepted chance of passing any strategy whose true mean is not positive.
        draws: The least number of sign vectors for each of the two routes.
        block_rows: The periods that share a sign in the test. By default, chosen from the data.
        names: The strategies' names, by default those of a data frame's columns.
    """
    per_year, delta = number("periods_per_year", periods_per_year), probability("delta", delta)
    if not 0 < per_year < math.inf:
        raise InputError(f"periods_per_year must be positive, such as 12 or 252; got {per_year:g}")
    if not _MIN_DELTA <= delta <= 0.5:
        raise InputError(
            f"delta is the chance of a false discovery, such as 0.05, and must lie between "
            f"{_MIN_DELTA:g} and 0.5; got {delta:g}"
        )
    table = standardise(returns, names)
    (periods, strategies), annual = table.residuals.shape, math.sqrt(per_year)
    length, reason, dependent = _block_length(table.residuals, block_rows, delta)
    blocks = block_residuals(table.residuals, length)
    squares = energy(blocks)
    variance = squares / (len(blocks) - 1) * leakage(table.persistence, blocks, length, periods)
    widening = np.sqrt(np.maximum(variance, 1))
    studentised = blocks / np.sqrt(squares).astype(blocks.dtype)
    flips = quantile(Finite(), studentised, key=key, level=1 - delta, draws=draws)
    error = annual / math.sqrt(periods)  # of an annualised Sharpe ratio near 0
    flips = _as_sharpe(flips, len(blocks), length, error)
    values = table.residuals + table.sharpe.astype(np.float32)
    complexity = estimate(Finite(), values, key=key, draws=draws)
    notes = table.notes
    if dependent:
        notes += (
            "The returns are serially dependent, which widens standard errors by up to "
            f"{widening.max():.1f} times. The RAS haircut assumes independent periods, so it is "
            "no guarantee here; a strategy passes it only if it also passes the sign-flip test.",
        )
    return Haircut(
        sharpe=annual * table.sharpe,
        complexity_term=annual * 2 * float(complexity),
        estimation_term=annual * 3 * math.sqrt(2 * math.log(2 / delta) / periods),
        union_term=annual * math.sqrt(2 * math.log(2 * strategies / delta) / periods),
        complexity=complexity,
        flips=flips,
        inflation=widening * _skew_allowance(table.residuals, flips.value / error),
        columns=table.names,
        periods=periods,
        periods_per_year=per_year,
        delta=delta,
        block_rows=length,
        block_reason=reason,
        assumptions=_ASSUMPTIONS,
        notes=notes,
    )


def _block_length(residuals: np.ndarray, asked: int | None, delta: float) -> tuple[int, str, bool]:
    """The length, the reason for it, and whether the data shows dependence."""
    # With fewer blocks, too few of their 2**blocks sign vectors lie beyond the quantile.
    least, periods = max(_MIN_BLOCKS, math.ceil(math.log2(50 / delta))), len(residuals)
    if periods < 2 * least:
        raise InputError(
            f"delta = {delta:g} needs at least {2 * least} periods, got {periods}; raise delta"
        )
    length, reason = choose_length(residuals, least)
    if asked is None:
        return length, reason, length > 1
    if (asked := count("block_rows", asked)) > periods // least:
        raise InputError(
            f"block_rows must leave {least} whole blocks, so it can be at most "
            f"{periods // least:,} here; got {asked:,}"
        )
    return asked, f"The block length is {asked}, as asked; the data suggests {length}.", length > 1


def _skew_allowance(residuals: np.ndarray, critical: float) -> np.ndarray:
    """The factor on a `critical` t statistic for columns with skewness γ < 0, which flips miss.

    A history short of its rare losses has both a high mean and a low variance, which raises a
    quantile t by a share s = |γ| t / (3√T) to first order (Cornish-Fisher). The next term comes
    from inverting the monotone cubic t (1 − s + s²/3). Such a history also understates |γ|, so no
    column is taken to be less skewed than the average.
    """
    periods = len(residuals)
    skewness = np.einsum("tj,tj,tj->j", residuals, residuals, residuals, dtype=float) / periods
    adverse = -np.minimum(skewness, min(skewness.mean(), 0))
    step = adverse * max(critical, 0) / (3 * math.sqrt(periods))
    return 1 + step + 5 / 3 * step**2


def _as_sharpe(flips: Quantile, blocks: int, length: int, unit: float) -> Quantile:
    """From suprema over columns of length 1 to t statistics, times `unit`.

    A flipped column keeps its sum of squares but not its mean, so its t statistic is an increasing
    function of its sum u. Without that step a few blocks would give far too light a tail.
    """

    def student(mean: float | np.ndarray) -> np.ndarray:
        u = blocks * mean
        return unit * u * np.sqrt((blocks - 1) / np.maximum(blocks - u * u, 1e-6))

    value = float(student(flips.value))
    return dataclasses.replace(
        flips,
        value=value,
        suprema=student(flips.suprema),
        rounding=float(student(flips.value + flips.rounding)) - value,
        kind="heuristic",
        block_rows=length,
        notes=_ASSUMPTIONS[-1:],
    )
