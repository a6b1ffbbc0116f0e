"""A table of returns, checked and standardised."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.tracing import is_staging, is_traced
from jaxrc._core.types import ArrayLike
from jaxrc._data.matrix import Source
from jaxrc._data.sample import as_array, as_labels, column_names
from jaxrc._data.scaling import refuse_non_finite
from jaxrc._haircut.dependence import PERSISTENT, Histories

MIN_PERIODS = 20
MAX_CELLS = 2**29  # the work holds about 32 bytes for each

_PRICE = 0.5  # no return stays positive and is typically this large
# Mean over standard deviation, per period. No risky strategy comes near the first, which a fixed
# yield passes even if it is computed from rounded prices or accrues by the day. No price stays
# within the second.
_STEADY, _FIXED = 10, 1000

Names = tuple[str, ...] | None


class Returns(NamedTuple):
    """N strategies, of which J can be judged.

    Attributes:
        sharpe: Each one's mean over its standard deviation, or NaN if it is constant, (N,).
        live: The periods for which each has a return, (N,).
        judged: The positions of those that vary and have enough periods, (J,).
        histories: Their returns less the mean, over the standard deviation.
        names: The strategies' names, or None.
        notes: What was left out, and doubts that are not enough to refuse the table.
    """

    sharpe: np.ndarray
    live: np.ndarray
    judged: np.ndarray
    histories: Histories
    names: Names
    notes: tuple[str, ...]


def standardise(
    returns: ArrayLike, names: Sequence[str] | None, benchmark: ArrayLike | str | None, least: int
) -> Returns:
    """Refuse what is not a return, and scale each history of `least` periods to unit variance."""
    x = _table(returns)
    known = column_names(returns) if names is None else tuple(map(str, names))
    if known is not None and len(known) != x.shape[1]:
        raise InputError(f"names must hold one name for each of {x.shape[1]:,} columns")
    # A column that varies only in its last bits would get a Sharpe ratio made of rounding.
    rounding = 4 * np.finfo(x.dtype).eps
    x, base, known = (x, None, known) if benchmark is None else _split(x, benchmark, known)
    found = _Columns.of(x, "returns")
    _refuse_prices(found, known)
    if base is not None:
        own = _Columns.of(base, "benchmark")
        if own.low * own.peak > np.median(found.peak):
            raise InputError(
                "the benchmark is always above the strategies' returns, like a price or a rate in "
                "another unit. Pass its return in each period, in the same unit as theirs"
            )
        found = _Columns.of(x - base, "returns")
        rounding = rounding * np.maximum(own.peak / found.peak, 1)
    if len(x) < least:
        remedy = "raise delta" if len(x) >= MIN_PERIODS else "each row must be one period"
        raise InputError(f"this haircut needs at least {least} periods, got {len(x)}; {remedy}")

    flat = (found.deviation <= rounding) | (np.abs(found.mean) > _STEADY * found.deviation)
    short = found.live < least
    notes = []
    if short.any():
        spans = [f" ({live:,})" for live in found.live[short][:5]]
        notes.append(
            f"Too short to judge, with fewer than {least} periods: {_named(short, known, spans)}."
        )
    if (constant := flat & ~short).any():
        notes.append(
            f"Constant or nearly so, like a fixed yield, and so without a Sharpe ratio: "
            f"{_named(constant, known)}."
        )
    judged = np.flatnonzero(~(short | flat))
    if not judged.size:
        raise InputError(f"no strategy can be judged. {' '.join(notes)}")
    histories = found.histories(judged)
    doubtful = np.zeros(len(flat), bool)
    doubtful[judged] = (histories.persistence > PERSISTENT) | (found.low[judged] >= 0)
    if doubtful.any():
        notes.append(
            f"Check {_named(doubtful, known)}: values that never lose, or change slowly, suggest a "
            "cash rate or a running total, whose Sharpe ratio means nothing."
        )
    undefined = constant | (found.deviation <= rounding)
    sharpe = found.mean / np.where(undefined, np.nan, found.deviation)
    return Returns(sharpe, found.live, judged, histories, known, tuple(notes))


class _Columns(NamedTuple):
    """Each column over the periods that it has. Sizes are in units of its `peak`."""

    present: np.ndarray
    centred: np.ndarray
    live: np.ndarray
    peak: np.ndarray
    low: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, name: str) -> "_Columns":
        absent = np.isnan(x)
        low, high = (ends.reduce(x, 0).astype(float) for ends in (np.fmin, np.fmax))
        peak = np.maximum(high, -low)
        if np.isinf(peak).any():
            refuse_non_finite(name, np.where(absent, 0, x))
        peak = np.where(peak > 0, peak, 1)
        live = len(x) - np.count_nonzero(absent, 0)
        scaled = x / peak  # squares would otherwise overflow or vanish at extreme scales
        scaled[absent] = 0
        mean = scaled.sum(0) / np.maximum(live, 1)
        scaled -= mean
        scaled[absent] = 0
        deviation = np.sqrt(np.einsum("tj,tj->j", scaled, scaled) / np.maximum(live - 1, 1))
        return cls(~absent, scaled, live, peak, low / peak, mean, deviation)

    def histories(self, chosen: np.ndarray) -> Histories:
        part = slice(None) if len(chosen) == len(self.live) else chosen
        present = self.present[:, part]
        residuals = np.empty(present.shape, np.float32)
        np.divide(self.centred[:, part], self.deviation[part], out=residuals)
        return Histories.of(residuals, present)


def _refuse_prices(found: _Columns, names: Names) -> None:
    # A few good months prove nothing, and a fixed yield is dealt with later.
    varied = found.live >= min(MIN_PERIODS, max(len(found.present), 5))
    varied &= _FIXED * found.deviation > np.abs(found.mean)
    prices = varied & (found.low > 0)
    small = prices & (found.mean * found.peak <= _PRICE)
    # Prices in a small unit differ from one cash rate in that every column is like that.
    if small.any() and not (
        (prices == varied).all()
        and (found.histories(np.flatnonzero(prices)).persistence > PERSISTENT).all()
    ):
        prices &= ~small
    if prices.any():
        raise InputError(
            f"these look like prices or gross returns: {_named(prices, names)}, with only positive "
            "values. Pass each period's return, such as p[t] / p[t - 1] - 1 for prices p. Make a "
            "cash rate the benchmark"
        )


def _split(
    x: np.ndarray, benchmark: ArrayLike | str, names: Names
) -> tuple[np.ndarray, np.ndarray, Names]:
    """The strategies, the benchmark as one column, and the strategies' names."""
    if not isinstance(benchmark, str):
        return x, np.asarray(as_labels("benchmark", benchmark, len(x)), float)[:, None], names
    if names is None or names.count(benchmark) != 1:
        among = _named(np.ones(x.shape[1], bool), names) if names else "columns with no names"
        raise InputError(f"the benchmark {benchmark!r:.60} must name exactly one of the {among}")
    if x.shape[1] == 1:
        raise InputError("the benchmark is the only column, so there is no strategy to judge")
    j = names.index(benchmark)
    return np.delete(x, j, 1), x[:, [j]], names[:j] + names[j + 1 :]


def _table(returns: ArrayLike) -> np.ndarray:
    x = as_array("returns", returns)
    if is_traced(x) or is_staging():
        raise InputError("jaxrc.haircut cannot go under a JAX transform")
    if isinstance(x, Source) or x.ndim > 2:
        raise InputError("returns must be a dense table of shape (periods, strategies)")
    if x.size > MAX_CELLS:
        raise InputError(f"returns is limited to {MAX_CELLS:,} numbers, got {x.size:,}")
    x = np.asarray(x).reshape(len(x), -1)
    return x if x.dtype == np.float32 else x.astype(float, copy=False)


def _named(chosen: np.ndarray, names: Names, suffixes: Sequence[str] = ("",) * 5) -> str:
    """Such as "columns 'a', 'b'"."""
    found = np.flatnonzero(chosen)
    shown = ", ".join(
        (str(j) if names is None else f"{names[j]!r:.60}") + suffix
        for j, suffix in zip(found, suffixes, strict=False)
    )
    shown += f" and {len(found) - 5:,} more" * (len(found) > 5)
    return f"column{'s' * (len(found) > 1)} {shown}" + " (counting from 0)" * (names is None)
