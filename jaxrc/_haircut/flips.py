"""The sign-flip test: from histories to thresholds and p-values.

Flipping the signs of B blocks of unit length gives a sum u with variance 1, whatever B is. So the
strategies are compared on that scale, and `student` translates it to their own t statistics.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxrc._core.keys import Key
from jaxrc._data.padding import LEAST_ROWS, grid_rows
from jaxrc._haircut.dependence import Histories, leakage
from jaxrc._haircut.stepdown import StepDown, step_down


class Flips(NamedTuple):
    """The test of J strategies.

    Attributes:
        found: The step-down test, on the scale of u.
        blocks: The number of blocks in the longest history.
        widening: The factor by which dependence widens each standard error, (J,).
        inflation: Each critical t statistic over `student(found.critical, blocks)`, (J,).
    """

    found: StepDown
    blocks: int
    widening: np.ndarray
    inflation: np.ndarray


def flip_test(
    histories: Histories,
    t: np.ndarray,
    lengths: np.ndarray,
    *,
    key: Key,
    delta: float,
    draws: int | None,
) -> Flips:
    """Test the `t` statistics of the histories, in each of which `lengths` periods share a sign."""
    blocks = histories.blocks(lengths)
    variance = blocks.energy / (blocks.counts - 1) * leakage(histories, blocks, lengths)
    widening, skew = np.sqrt(np.maximum(variance, 1)), _adverse_skew(histories)
    plain = _without_skew(t / widening, skew)
    statistics = plain * np.sqrt(blocks.counts / (blocks.counts - 1 + plain**2))
    # A strategy that clearly loses is unlikely to be the lucky one (after Hansen's test, 2005).
    clear = np.sqrt(2 * np.log(np.log(histories.counts)))
    shifts = np.minimum(statistics + clear, 0)
    shifts[statistics.argmax()] = 0
    unit = blocks.values / np.sqrt(blocks.energy).astype(np.float32)
    table = blocks.dated(unit, grid_rows(max(histories.periods, LEAST_ROWS)))
    found = step_down(table, statistics, shifts, key=key, delta=delta, draws=draws)

    usual, u = int(blocks.counts[histories.counts.argmax()]), found.critical
    stretch = _stretch(u, blocks.counts)
    allowance = _skew_allowance(u * stretch, skew)
    inflation = widening * allowance * stretch / _stretch(u, usual)
    # Too few blocks cannot add up to the critical value at all.
    return Flips(found, usual, widening, np.where(u * u < blocks.counts, inflation, math.inf))


def student(u: float | np.ndarray, blocks: int) -> np.ndarray:
    """The t statistic of so many blocks, if their sum is u and their squares add up to 1.

    A flipped column keeps its sum of squares but not its mean, so t grows faster than u. Without
    this step a few blocks would give far too light a tail.
    """
    return u * _stretch(u, blocks)


def _stretch(u: float | np.ndarray, blocks: int | np.ndarray) -> np.ndarray:
    return np.sqrt((blocks - 1) / np.maximum(blocks - u * u, 1e-6))


def _adverse_skew(histories: Histories) -> np.ndarray:
    """|γ| / (3√T) for each history of T periods with skewness γ < 0, which flips miss.

    A history short of its rare losses understates |γ|, so none is taken to be less skewed than
    the average.
    """
    values, periods = histories.values, histories.counts
    skewness = np.einsum("tj,tj,tj->j", values, values, values, dtype=float) / periods
    # A sample's skewness is biased towards 0. This undoes the bias for gamma-distributed losses.
    skewness *= 1 + (6.5 + 1.5 * skewness**2) / periods
    return -np.minimum(skewness, min(histories.average(skewness), 0)) / (3 * np.sqrt(periods))


def _skew_allowance(critical: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """The factor on a `critical` t statistic.

    A history short of its rare losses has both a high mean and a low variance, which raises a
    quantile t by a share s = skew · t to first order (Cornish-Fisher). The next terms come from
    inverting the monotone cubic t (1 − s + s²/3).
    """
    share = skew * np.maximum(critical, 0)
    return 1 + share + 5 / 3 * share**2 + 10 / 3 * share**3


def _without_skew(t: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """The critical value that the allowance raises to t, by Newton's method on a convex curve."""
    critical, step = t, np.array(math.inf)
    while step.max() > 1e-9:
        share = skew * np.maximum(critical, 0)
        excess = critical * _skew_allowance(critical, skew) - t
        step = excess / (1 + 2 * share + 5 * share**2 + 40 / 3 * share**3)
        critical = critical - step
    return critical
