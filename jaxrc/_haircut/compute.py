"""The Rademacher Anti-Serum haircut, and the sign-flip test beside it."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from jaxrc._core.checks import count, number, probability
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key
from jaxrc._core.numerics import rounding_room
from jaxrc._core.results import Estimate
from jaxrc._core.types import ArrayLike
from jaxrc._data.padding import LEAST_ROWS, grid_rows, padded
from jaxrc._engine.estimate import estimate
from jaxrc._haircut.dependence import Histories, choose_length
from jaxrc._haircut.flips import Flips, flip_test, student
from jaxrc._haircut.result import Haircut
from jaxrc._haircut.returns import standardise
from jaxrc._studies.quantile import Quantile
from jaxrc.classes._exact.finite import Finite

_MIN_BLOCKS = 10
_MIN_DELTA = 1e-6  # a quantile further out needs more draws than can be kept

_ASSUMPTIONS = (
    "The table holds excess returns, in time order, of every strategy that was tried. No return "
    "was left out for being bad.",
    "The RAS haircut assumes independent, identically distributed, sub-Gaussian periods, and "
    "treats each standard deviation as known.",
    "The sign-flip test is approximate: it assumes that sums over blocks of periods are "
    "nearly independent, and allows for negative skew only as far as the table shows it. Losses "
    "too rare to appear in the history make it too lenient.",
)


def haircut(
    returns: Annotated[ArrayLike, "periods strategies"],
    periods_per_year: float,
    *,
    key: Key,
    delta: float = 0.05,
    benchmark: Annotated[ArrayLike, "periods"] | str | None = None,
    draws: int | None = None,
    block_rows: int | None = None,
    names: Sequence[str] | None = None,
) -> Haircut:
    """Discount the Sharpe ratios of N strategies over T periods for the search among them.

    Per period, the Rademacher Anti-Serum haircut is 2R̂ + 3√(2 ln(2/δ)/T) + √(2 ln(2N/δ)/T), where
    R̂ is the complexity of the columns over their standard deviations. A strategy with only n of
    the periods gets √(T/n) times as much. Beside it goes an approximate and much less strict
    step-down test, which flips the signs of blocks of periods and gives adjusted p-values.

    Args:
        returns: Excess returns of shape (T, N), in time order and on any scale, with NaN where a
            strategy has none. A strategy that is constant, or has under 20 returns, does not pass.
        periods_per_year: Such as 12 or 252. Results are annualised by its square root.
        key: A seed or a JAX key.
        delta: The accepted chance of passing any strategy whose true mean is not positive.
        benchmark: Returns to subtract from every strategy: one for each row, or a column's name.
        draws: The least number of sign vectors for each of the two routes.
        block_rows: The periods that share a sign in the test. By default, chosen from the data.
        names: The columns' names, by default those of a data frame.

    Example:
        >>> returns = np.random.default_rng(0).normal(0, 0.02, (120, 20))
        >>> returns[:, 3] += 0.015  # one strategy has an edge
        >>> returns[:40, 3] = np.nan  # and started late
        >>> found = jaxrc.haircut(returns, periods_per_year=12, key=0)
        >>> np.flatnonzero(found.p_values <= 0.05).tolist(), int(found.live_periods[3])
        ([3], 80)
    """
    per_year, delta = number("periods_per_year", periods_per_year), probability("delta", delta)
    if not 0 < per_year < math.inf:
        raise InputError(f"periods_per_year must be positive, such as 12 or 252; got {per_year:g}")
    if not _MIN_DELTA <= delta <= 0.5:
        raise InputError(
            f"delta is the chance of a false discovery, such as 0.05, and must lie between "
            f"{_MIN_DELTA:g} and 0.5; got {delta:g}"
        )
    # With fewer blocks, too few of their 2**blocks sign vectors lie beyond the quantile.
    least = max(_MIN_BLOCKS, math.ceil(math.log2(50 / delta)))
    table = standardise(returns, names, benchmark, 2 * least)
    histories, sharpe = table.histories, table.sharpe[table.judged]
    periods, live, annual = histories.periods, histories.counts, math.sqrt(per_year)
    length, reason, dependent = _block_length(histories, block_rows, least)
    longest = live // least
    lengths = np.where(histories.apart & (block_rows is None), longest, np.minimum(length, longest))
    test = flip_test(histories, sharpe * np.sqrt(live), lengths, key=key, delta=delta, draws=draws)
    complexity = _complexity(histories, sharpe, key, draws)
    notes = table.notes
    if dependent:
        widest = test.widening[~histories.apart].max()
        notes += (
            "The returns are serially dependent, which widens standard errors by up to "
            f"{widest:.1f} times. The RAS haircut assumes independent periods, so it "
            "is no guarantee here; a strategy passes it only if it also passes the sign-flip test.",
        )
    p_values, inflation = np.ones(len(table.live)), np.full(len(table.live), math.inf)
    p_values[table.judged] = test.found.p_values
    inflation[table.judged] = test.inflation * np.sqrt(periods / live)
    return Haircut(
        sharpe=annual * table.sharpe,
        live_periods=table.live,
        p_values=p_values,
        complexity_term=annual * 2 * float(complexity),
        estimation_term=annual * 3 * math.sqrt(2 * math.log(2 / delta) / periods),
        union_term=annual * math.sqrt(2 * math.log(2 * len(live) / delta) / periods),
        complexity=complexity,
        flips=_as_sharpe(test, 1 - delta, length, annual / math.sqrt(periods)),
        inflation=inflation,
        columns=table.names,
        periods=periods,
        periods_per_year=per_year,
        delta=delta,
        block_rows=length,
        block_reason=reason,
        assumptions=_ASSUMPTIONS,
        notes=notes,
    )


def _block_length(histories: Histories, asked: int | None, least: int) -> tuple[int, str, bool]:
    """The length, the reason for it, and whether the data shows dependence."""
    length, reason = choose_length(histories, least)
    if asked is None:
        return length, reason, length > 1
    if (asked := count("block_rows", asked)) > (most := histories.counts.max() // least):
        raise InputError(
            f"block_rows must leave {least} whole blocks, so it can be at most {most:,} here; "
            f"got {asked:,}"
        )
    return asked, f"The block length is {asked}, as asked; the data suggests {length}.", length > 1


def _complexity(histories: Histories, sharpe: np.ndarray, key: Key, draws: int | None) -> Estimate:
    """R̂ of the columns, with 0 for an absent return and all scaled to one standard error."""
    periods, strategies = histories.periods, len(sharpe)
    values = histories.values + sharpe.astype(np.float32)
    values *= np.sqrt(periods / histories.counts, dtype=np.float32)
    # Repeated columns change no supremum, and spare a few more strategies a compilation.
    shape = periods, max(grid_rows(strategies), LEAST_ROWS - 1)
    table = padded(histories.dated(values, periods), shape, repeat=True)
    return estimate(Finite(), table, key=key, draws=draws)


def _as_sharpe(test: Flips, level: float, length: int, unit: float) -> Quantile:
    """The critical value and its draws as t statistics, times the `unit` of a Sharpe ratio."""
    found = test.found
    value = unit * float(student(found.critical, test.blocks))
    return Quantile(
        value=value,
        suprema=unit * student(found.maxima, test.blocks),
        rounding=rounding_room(np.float32) * abs(value),
        level=level,
        kind="heuristic",
        blocks=found.blocks,
        signs=found.plan.scheme,
        block_rows=length,
        notes=_ASSUMPTIONS[-1:],
        columns=None,
    )
