"""A table of returns, checked and standardised."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.tracing import is_staging, is_traced
from jaxrc._core.types import ArrayLike
from jaxrc._data.matrix import Source
from jaxrc._data.sample import as_array, column_names
from jaxrc._data.scaling import refuse_non_finite
from jaxrc._haircut.dependence import neighbour_correlation

MIN_PERIODS = 20
MAX_CELLS = 2**29  # the work holds about 16 bytes for each

_PRICE = 0.5  # no return stays positive and is typically this large
_PERSISTENT = 0.8


class Returns(NamedTuple):
    """T periods of N strategies.

    Attributes:
        residuals: Each column less its mean, over its standard deviation; float32, (T, N).
        sharpe: Each column's mean over its standard deviation, (N,).
        persistence: Each column's lag-1 autocorrelation, (N,).
        names: The columns' names, or None.
        notes: Doubts about the table that are not enough to refuse it.
    """

    residuals: np.ndarray
    sharpe: np.ndarray
    persistence: np.ndarray
    names: tuple[str, ...] | None
    notes: tuple[str, ...]


def standardise(returns: ArrayLike, names: Sequence[str] | None) -> Returns:
    """Refuse what has no Sharpe ratio or is not a return, and bring the rest to unit variance."""
    x = _table(returns)
    periods, strategies = x.shape
    known = column_names(returns) if names is None else tuple(map(str, names))
    if known is not None and len(known) != strategies:
        raise InputError(f"names must hold one name for each of {strategies:,} columns")
    low, high = x.min(0).astype(float), x.max(0).astype(float)
    peak = np.maximum(high, -low)
    if not np.isfinite(peak).all():
        refuse_non_finite("returns", x)
    # A column that varies only in its last bits would get a Sharpe ratio made of rounding.
    epsilon = np.finfo(np.float32 if x.dtype == np.float32 else float).eps
    if (flat := high / 2 - low / 2 <= 2 * epsilon * peak).any():
        raise InputError(f"constant returns have no Sharpe ratio: drop {_named(flat, known)}")
    scaled = x / peak  # squares would otherwise overflow or vanish at extreme scales
    mean = scaled.mean(0)
    scaled -= mean
    deviation = np.sqrt(np.einsum("tj,tj->j", scaled, scaled) / (periods - 1))
    residuals = np.divide(scaled, deviation, out=np.empty(x.shape, np.float32))
    persistence = neighbour_correlation(residuals)
    persistent, prices = persistence > _PERSISTENT, low > 0
    if not (prices & persistent).all():
        prices &= mean * peak > _PRICE
    if prices.any():
        raise InputError(
            f"{_named(prices, known)} never lose{'s' * int(prices.sum() == 1)}, like prices, gross "
            "returns or a cash rate. Pass each period's excess return, such as p[t] / p[t - 1] - 1 "
            "for prices, or drop such columns"
        )
    notes: tuple[str, ...] = ()
    if (doubtful := persistent | (low >= 0)).any():
        notes = (
            f"Check {_named(doubtful, known)}: values that never lose, or change slowly, suggest a "
            "cash rate or a running total, whose Sharpe ratio means nothing.",
        )
    return Returns(residuals, mean / deviation, persistence, known, notes)


def _table(returns: ArrayLike) -> np.ndarray:
    x = as_array("returns", returns)
    if is_traced(x) or is_staging():
        raise InputError("jaxrc.haircut cannot go under a JAX transform")
    if isinstance(x, Source) or x.ndim > 2:
        raise InputError("returns must be a dense table of shape (periods, strategies)")
    if x.size > MAX_CELLS:
        raise InputError(f"returns is limited to {MAX_CELLS:,} numbers, got {x.size:,}")
    if len(x) < MIN_PERIODS:
        raise InputError(
            f"a haircut needs at least {MIN_PERIODS} periods, got {len(x)}; returns must have one "
            "row per period and one column per strategy"
        )
    x = np.asarray(x).reshape(len(x), -1)
    return x if x.dtype == np.float32 else x.astype(float, copy=False)


def _named(chosen: np.ndarray, names: tuple[str, ...] | None) -> str:
    """Such as "columns 'a', 'b'"."""
    found = np.flatnonzero(chosen)
    shown = ", ".join(str(j) if names is None else f"{names[j]!r:.60}" for j in found[:5])
    shown += f" and {len(found) - 5:,} more" * (len(found) > 5)
    return f"column{'s' * (len(found) > 1)} {shown}" + " (counting from 0)" * (names is None)
