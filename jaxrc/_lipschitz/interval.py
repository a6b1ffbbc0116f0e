"""Outward-rounded float64 intervals, elementwise over NumPy arrays.

The members of an interval are real numbers, so an infinite end only means "no bound" and 0·∞ is 0.
NaN means that the operation may be undefined. Exact sums, and products with 0 or a power of two,
are not widened: a flat piece keeps the slope 0 and a label keeps its value. Callers silence NumPy's
floating-point warnings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from jaxrc._core.types import ArrayLike

_LEAST = np.finfo(np.float64).smallest_subnormal
_NORMAL = np.finfo(np.float64).tiny
_LIBRARY_ERROR = 2.0**-49  # 8 ulps, twice what NumPy allows its vectorised functions


@dataclass(frozen=True, slots=True)
class Interval:
    """The real numbers from `lo` to `hi`."""

    lo: np.ndarray
    hi: np.ndarray

    def __neg__(self) -> "Interval":
        return Interval(-self.hi, -self.lo)

    def __add__(self, other: "Interval") -> "Interval":
        if self is ZERO or other is ZERO:
            return other if self is ZERO else self
        return Interval(_sum(self.lo, other.lo, -np.inf), _sum(self.hi, other.hi, np.inf))

    def __sub__(self, other: "Interval") -> "Interval":
        return self if other is ZERO else self + -other

    def __mul__(self, other: "Interval") -> "Interval":
        if self is ONE or other is ONE:
            return other if self is ONE else self
        products = [_product(a, b) for a in self._ends() for b in other._ends()]
        exact = self._is_power_of_two() | other._is_power_of_two()
        return _rounded(reduce(np.minimum, products), reduce(np.maximum, products), exact)

    def reciprocal(self) -> "Interval":
        """1/x; undefined where 0 is inside, unbounded where 0 is an end."""
        # The signs of the zeros decide which infinity a zero end gives.
        lo, hi = -1.0 / (0.0 - self.hi), 1.0 / (self.lo + 0.0)
        pole = (self.lo < 0) & (self.hi > 0) | self.is_zero()
        return _rounded(np.where(pole, np.nan, lo), hi, self._is_power_of_two())

    def power(self, exponent: float) -> "Interval":
        """x to a fixed power; undefined below 0 unless the exponent is whole."""
        if exponent in (0, 1):
            return self if exponent else ONE
        if exponent < 0:
            return self.power(-exponent).reciprocal()
        base = self.abs() if exponent % 2 == 0 else self
        if exponent == 2:
            return _rounded(_product(base.lo, base.lo), _product(base.hi, base.hi), False)
        if exponent % 1:  # C's pow is defined at −∞
            base = Interval(np.where(base.lo < 0, np.nan, base.lo), base.hi)
        return base.through(lambda x: np.power(x, exponent))

    def abs(self) -> "Interval":
        """From the least magnitude to the greatest."""
        least = np.maximum(np.maximum(self.lo, -self.hi), 0.0)
        return Interval(least, np.maximum(-self.lo, self.hi))

    def through(self, rising: Callable[[np.ndarray], np.ndarray], error: float = 0.0) -> "Interval":
        """The image under a rising library function with the given extra relative error."""
        lo, hi = rising(self.lo), rising(self.hi)
        error += _LIBRARY_ERROR
        lo, hi = np.minimum(lo, 1e308), np.maximum(hi, -1e308)
        # A result below the normal range has lost its relative accuracy, but not its sign.
        below = np.abs(lo) * error + _NORMAL * ((lo != 0) | (self.lo < 0))
        above = np.abs(hi) * error + _NORMAL * ((hi != 0) | (self.hi != 0))
        floor = np.where(np.signbit(lo), -np.inf, 0.0)
        return Interval(np.maximum(lo - below, floor), hi + above)

    def clip(self, lo: float, hi: float) -> "Interval":
        """Both ends moved into [lo, hi]."""
        return Interval(*(np.minimum(np.maximum(end, lo), hi) for end in (self.lo, self.hi)))

    def is_zero(self) -> np.ndarray:
        """Where the interval holds 0 alone."""
        return (self.lo == 0) & (self.hi == 0)

    def is_undefined(self) -> np.ndarray:
        """Where either end is NaN."""
        return np.isnan(self.lo) | np.isnan(self.hi)

    def _ends(self) -> tuple[np.ndarray, ...]:
        return (self.lo,) if self.lo is self.hi else (self.lo, self.hi)

    def _is_power_of_two(self) -> np.ndarray | bool:
        same = self.lo == self.hi
        return same & (np.abs(np.frexp(self.lo)[0]) == 0.5) if same.any() else False


def point(value: ArrayLike) -> Interval:
    """The interval that holds `value` alone."""
    value = np.asarray(value, np.float64)
    return Interval(value, value)


ZERO, ONE = point(0.0), point(1.0)


def where(condition: np.ndarray, yes: Interval, no: Interval) -> Interval:
    """`numpy.where` on both ends."""
    if yes is no:
        return yes
    return Interval(np.where(condition, yes.lo, no.lo), np.where(condition, yes.hi, no.hi))


def sine(x: Interval, quarter_turns: int = 0) -> Interval:
    """sin(x + quarter_turns·π/2), for 0 or 1 quarter turns."""
    wave = np.cos if quarter_turns else np.sin
    ends = wave(x.lo), wave(x.hi)
    turns = x * Interval(np.array(0.15915494309189532), np.array(0.15915494309189537))

    def reaches(phase: float) -> np.ndarray:
        shifted = turns + point(quarter_turns / 4 - phase)
        return np.ceil(shifted.lo) <= shifted.hi

    inner = Interval(np.minimum(*ends), np.maximum(*ends)).through(lambda value: value)
    lo, hi = np.where(reaches(0.75), -1.0, inner.lo), np.where(reaches(0.25), 1.0, inner.hi)
    return Interval(lo, hi).clip(-1.0, 1.0)


def _sum(a: np.ndarray, b: np.ndarray, toward: float) -> np.ndarray:
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)  # Knuth's two-sum; NaN after an overflow
    inside = error >= 0 if toward < 0 else error <= 0
    return _step(total, toward, inside)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    product = a * b
    if np.all(np.abs(product) > 0):
        return product
    # 0·∞ becomes 0, and an underflow stays apart from a true 0.
    return np.sign(a) * np.sign(b) * np.fmax(np.abs(product), _LEAST)


def _rounded(lo: np.ndarray, hi: np.ndarray, exact: np.ndarray | bool) -> Interval:
    def keep(end: np.ndarray) -> np.ndarray:
        if exact is False:
            return end == 0
        return (end == 0) | exact & (np.abs(end) > _NORMAL) & np.isfinite(end)

    return Interval(_step(lo, -np.inf, keep(lo)), _step(hi, np.inf, keep(hi)))


def _step(value: np.ndarray, toward: float, keep: np.ndarray) -> np.ndarray:
    """The next float in the given direction, except where `keep`. `nextafter` is much slower."""
    bits = np.asarray(value).view(np.int64)
    move = ~keep & (value < np.inf if toward > 0 else value > -np.inf)
    outward = ((bits >> 63) | 1) * move
    return (bits + outward if toward > 0 else bits - outward).view(np.float64)
