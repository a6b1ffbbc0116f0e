"""What each scalar primitive does to an enclosure of a value and of its slope in the score.

A kink or a comparison whose side is undecided on a cell is a fork. One evaluation follows one path
through the forks, and encloses the function at those points of the cell that take that path. Taking
the hull of both sides at each fork instead would give Huber's loss the slope 2 on any cell, however
narrow, that holds its kink.
"""

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from jax.lax import RoundingMethod
from scipy import special

from jaxrc._lipschitz.interval import ONE, ZERO, Interval, point, sine, where


class NoRuleError(Exception):
    """The function does something to the score that has no interval rule."""


@dataclass(frozen=True, slots=True)
class Jet:
    """Enclosures of a value and of its slope, which is `ZERO` itself if the score plays no part.

    Jets with equal keys are the same expression, and so take the same side at a fork.
    """

    value: Interval
    slope: Interval = ZERO
    key: Hashable = field(default_factory=object)


def constant(value: float) -> Jet:
    """A number written in the function."""
    return Jet(point(value), ZERO, float(value))


class Path:
    """One way through the forks for each cell: the base-3 digits of `code`, lowest first."""

    def __init__(self, code: np.ndarray) -> None:
        self.code = code
        self.forks = np.zeros(code.shape, np.int64)
        self.may_jump = np.zeros(code.shape, bool)
        self.lost = np.zeros(code.shape, bool)  # crosses more steps than one fork can follow
        self._sides: dict[Hashable, np.ndarray] = {}

    def side(self, a: Jet, b: Jet, *, kink: bool = False) -> np.ndarray:
        """The sign of a − b on this path. At a kink the sides agree at a tie, which is no fork."""
        if a.key == b.key:
            return np.array(0.0)
        if (b.key, a.key, kink) in self._sides:
            return -self._sides[b.key, a.key, kink]
        if (a.key, b.key, kink) not in self._sides:
            x, y = a.value, b.value
            least = 1.0 * (x.lo > y.hi) - (x.lo < y.hi)
            most = 1.0 * (x.hi > y.lo) - (x.hi < y.lo)
            for end, sign in ((x.lo, 1), (-x.hi, -1), (y.lo, -1), (-y.hi, 1)):
                if np.ndim(end) == 0 and end == np.inf:  # no real number reaches a written ∞
                    least = most = np.array(sign, float)
            fork = least * most < 0 if kink else least != most
            side = np.sign(least + most)
            if fork.any():
                digit = self.code // 3 ** np.minimum(self.forks, 30) % 3
                side = np.where(fork, np.clip(digit - 1, least, most), side)
                self.forks += fork
                if not kink:
                    self.may_jump |= fork & ~(a.slope.is_zero() & b.slope.is_zero())
            self._sides[a.key, b.key, kink] = side
        return self._sides[a.key, b.key, kink]


type Rule = Callable[..., Jet]  # (path, *operands, **the primitive's parameters)
_NAN, _NOUGHT = point(np.nan), constant(0.0)


def _scaled(slope: Interval, factor: Callable[[], Interval]) -> Interval:
    return ZERO if slope is ZERO else slope * factor()


def _defined(value: Interval, *operands: Jet) -> Interval:
    for operand in operands:
        if (undefined := operand.value.is_undefined()).any():
            value = where(undefined, _NAN, value)
    return value


def _smooth(image: Callable[[Interval], Interval], derivative: Callable[..., Interval]) -> Rule:
    """The rule of a function with the given image, and derivative in terms of (x, f(x))."""

    def rule(path: Path, x: Jet, **_: object) -> Jet:
        value = image(x.value)
        return Jet(value, _scaled(x.slope, lambda: derivative(x.value, value)))

    return rule


def _add(path: Path, a: Jet, b: Jet, **_: object) -> Jet:
    return Jet(a.value + b.value, a.slope + b.slope)


def _sub(path: Path, a: Jet, b: Jet, **_: object) -> Jet:
    if a.key == b.key:
        return Jet(_defined(ZERO, a))
    return a if b.key == 0.0 else Jet(a.value - b.value, a.slope - b.slope)


def _neg(path: Path, x: Jet, **_: object) -> Jet:
    return Jet(-x.value, ZERO - x.slope)


def _mul(path: Path, a: Jet, b: Jet, **_: object) -> Jet:
    if a.key == b.key:
        return _power(path, a, y=2)
    slope = _scaled(a.slope, lambda: b.value) + _scaled(b.slope, lambda: a.value)
    return Jet(a.value * b.value, slope)


def _nonzero(x: Interval) -> Interval:
    """A divisor. Even at an end 0 will not do: sign(1/s) is flat on either side of its jump."""
    return where(x.abs().lo > 0, x, _NAN) if np.any(x.abs().lo == 0) else x


def _div(path: Path, a: Jet, b: Jet, **_: object) -> Jet:
    inverse = _nonzero(b.value).reciprocal()
    value = a.value * inverse
    return Jet(value, _scaled(a.slope - _scaled(b.slope, lambda: value), lambda: inverse))


def _power(path: Path, x: Jet, *, y: float, **_: object) -> Jet:
    def derivative() -> Interval:
        less = point(y) - ONE  # not always a float
        ends = [x.value.power(float(exponent)) for exponent in {float(less.lo), float(less.hi)}]
        hull = Interval(np.minimum(ends[0].lo, ends[-1].lo), np.maximum(ends[0].hi, ends[-1].hi))
        return point(y) * hull

    base = _nonzero(x.value) if y < 0 else x.value
    return Jet(base.power(y), _scaled(x.slope, derivative) if y else ZERO)


def _pow(path: Path, x: Jet, y: Jet, **_: object) -> Jet:
    if y.slope is ZERO and np.ndim(y.value.lo) == 0 and y.value.lo == y.value.hi:
        return _power(path, x, y=float(y.value.lo))
    return RULES["exp"](path, _mul(path, y, RULES["log"](path, x)))


def _fma(path: Path, a: Jet, b: Jet, c: Jet, **_: object) -> Jet:
    return _add(path, _mul(path, a, b), c)


def _polynomial(path: Path, x: Jet, *coefficients: Jet, **_: object) -> Jet:
    """Horner's rule. The constant term comes first."""
    return reduce(lambda total, term: _fma(path, total, x, term), reversed(coefficients))


def _max(path: Path, a: Jet, b: Jet, **_: object) -> Jet:
    first = path.side(a, b, kink=True) >= 0
    lo, hi = np.maximum(a.value.lo, b.value.lo), np.maximum(a.value.hi, b.value.hi)
    return Jet(Interval(lo, hi), where(first, a.slope, b.slope))


def _min(path: Path, a: Jet, b: Jet, **_: object) -> Jet:
    first = path.side(a, b, kink=True) < 0
    lo, hi = np.minimum(a.value.lo, b.value.lo), np.minimum(a.value.hi, b.value.hi)
    return Jet(Interval(lo, hi), where(first, a.slope, b.slope))


def _abs(path: Path, x: Jet, *, difference: tuple[Jet, Jet] | None = None, **_: object) -> Jet:
    # logaddexp is max(a, b) + log1p(exp(−|a − b|)), whose two kinks cancel only as one fork.
    positive = path.side(*(difference or (x, _NOUGHT)), kink=True) >= 0
    return Jet(x.value.abs(), where(positive, x.slope, ZERO - x.slope))


def _comparison(holds: Callable[[np.ndarray, float], np.ndarray]) -> Rule:
    return lambda path, a, b, **_: Jet(_defined(point(holds(path.side(a, b), 0.0)), a, b))


def _select(path: Path, which: Jet, *cases: Jet, **_: object) -> Jet:
    value, slope = cases[0].value, cases[0].slope
    for index, case in enumerate(cases[1:], 1):
        taken = which.value.lo >= index
        value, slope = where(taken, case.value, value), where(taken, case.slope, slope)
    return Jet(where(which.value.lo == which.value.hi, value, _NAN), slope)


def _floor(path: Path, x: Jet, **_: object) -> Jet:
    lo, hi = np.floor(x.value.lo), np.floor(x.value.hi)
    path.lost |= (hi - lo > 1) & ~x.slope.is_zero()
    above = path.side(x, Jet(where(hi - lo == 1, point(hi), _NAN), ZERO, ("step", x.key))) >= 0
    return Jet(where(hi - lo == 1, point(np.where(above, hi, lo)), Interval(lo, hi)))


def _sign(path: Path, x: Jet, **_: object) -> Jet:
    return Jet(_defined(point(path.side(x, _NOUGHT)), x))


def truncate(path: Path, x: Jet) -> Jet:
    """Round toward 0."""
    return _mul(path, _sign(path, x), _floor(path, _abs(path, x)))


def _round(path: Path, x: Jet, *, rounding_method: RoundingMethod, **_: object) -> Jet:
    up = _floor(path, _add(path, x, constant(0.5))).value
    down = -_floor(path, _sub(path, constant(0.5), x)).value  # differs from `up` only at a tie
    to_even = rounding_method == RoundingMethod.TO_NEAREST_EVEN
    chosen = where(up.lo % 2 == 0 if to_even else up.lo > 0, up, down)
    return Jet(where((up.lo == up.hi) & (down.lo == down.hi), chosen, Interval(down.lo, up.hi)))


def _atan2(path: Path, y: Jet, x: Jet, **_: object) -> Jet:
    """Undefined on the half-line where the angle jumps."""
    right = RULES["atan"](path, _div(path, y, x))
    quarter = Jet(point(np.sign(y.value.lo) / 2) * _PI.value)
    other = _sub(path, quarter, RULES["atan"](path, _div(path, x, y)))
    usual = x.value.lo > y.value.abs().lo
    return Jet(where(usual, right.value, other.value), where(usual, right.slope, other.slope))


def _sigmoid(x: Interval) -> Interval:
    return x.through(special.expit).clip(0.0, 1.0)


def _sigmoid_slope(x: Interval) -> Interval:
    return (-x.abs()).through(lambda t: special.expit(t) * special.expit(-t))


def _erf_slope(x: Interval) -> Interval:
    return point(2 / np.sqrt(np.pi)).through(np.positive) * _exp(-x.power(2))


def _exp(x: Interval) -> Interval:
    return x.through(np.exp)


def _cosh(x: Interval) -> Interval:
    return x.abs().through(np.cosh)


_ERF_ERROR = 1e-12  # SciPy's erfc loses accuracy in its tail
_TWO = point(2.0)
_LN2, _PI = (Jet(point(value).through(np.positive)) for value in (np.log(2), np.pi))

RULES: dict[str, Rule] = {
    "add": _add,
    "add_any": _add,
    "sub": _sub,
    "neg": _neg,
    "mul": _mul,
    "div": _div,
    "rem": lambda p, a, b, **_: _sub(p, a, _mul(p, b, truncate(p, _div(p, a, b)))),
    "fma": _fma,
    "fmuladd": _fma,
    "polynomial": _polynomial,
    "one_minus_square": lambda p, x, **_: _sub(p, constant(1.0), _power(p, x, y=2)),
    "integer_pow": _power,
    "pow": _pow,
    "square": lambda p, x, **_: _power(p, x, y=2),
    "sqrt": lambda p, x, **_: _power(p, x, y=0.5),
    "rsqrt": lambda p, x, **_: _power(p, x, y=-0.5),
    "exp": _smooth(_exp, lambda x, f: f),
    "exp2": lambda p, x, **_: _pow(p, constant(2.0), x),
    "expm1": _smooth(lambda x: x.through(np.expm1), lambda x, f: _exp(x)),
    "log": _smooth(lambda x: x.through(np.log), lambda x, f: x.reciprocal()),
    "log1p": _smooth(lambda x: x.through(np.log1p), lambda x, f: (ONE + x).reciprocal()),
    "exp2m1": lambda p, x, **_: RULES["expm1"](p, _mul(p, x, _LN2)),
    "log2": lambda p, x, **_: _div(p, RULES["log"](p, x), _LN2),
    "log2p1": lambda p, x, **_: _div(p, RULES["log1p"](p, x), _LN2),
    "logistic": _smooth(_sigmoid, lambda x, f: _sigmoid_slope(x)),
    "tanh": _smooth(
        lambda x: x.through(np.tanh).clip(-1.0, 1.0),
        lambda x, f: point(4.0) * _sigmoid_slope(_TWO * x),
    ),
    "sinh": _smooth(lambda x: x.through(np.sinh), lambda x, f: _cosh(x)),
    "cosh": _smooth(_cosh, lambda x, f: x.through(np.sinh)),
    "asinh": _smooth(lambda x: x.through(np.arcsinh), lambda x, f: (ONE + x.power(2)).power(-0.5)),
    "atan": _smooth(lambda x: x.through(np.arctan), lambda x, f: (ONE + x.power(2)).reciprocal()),
    "sin": _smooth(sine, lambda x, f: sine(x, 1)),
    "cos": _smooth(lambda x: sine(x, 1), lambda x, f: -sine(x)),
    "sinpi": lambda p, x, **_: RULES["sin"](p, _mul(p, x, _PI)),
    "cospi": lambda p, x, **_: RULES["cos"](p, _mul(p, x, _PI)),
    "atanpi": lambda p, x, **_: _div(p, RULES["atan"](p, x), _PI),
    "atan2": _atan2,
    "atan2pi": lambda p, y, x, **_: _div(p, _atan2(p, y, x), _PI),
    "erf": _smooth(lambda x: x.through(special.erf, _ERF_ERROR), lambda x, f: _erf_slope(x)),
    "erfc": _smooth(
        lambda x: (-x).through(lambda t: special.erfc(-t), _ERF_ERROR), lambda x, f: -_erf_slope(x)
    ),
    "max": _max,
    "min": _min,
    "abs": _abs,
    "clamp": lambda p, lo, x, hi, **_: _min(p, _max(p, x, lo), hi),
    "select_n": _select,
    "sign": _sign,
    "floor": _floor,
    "ceil": lambda p, x, **_: _neg(p, _floor(p, _neg(p, x))),
    "round": _round,
    **{name: _comparison(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "is_finite": lambda p, x, **_: Jet(_defined(point(x.value.abs().lo < np.inf), x)),
    "and": _min,
    "or": _max,
    "not": lambda p, x, **_: _sub(p, constant(1.0), x),
}
