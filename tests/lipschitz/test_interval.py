from fractions import Fraction

import mpmath
import numpy as np
import pytest

from jaxrc._lipschitz.interval import ONE, Interval
from jaxrc._lipschitz.rules import RULES, Jet, Path, constant

EXTREMES = [0.0, 1.0, -1.0, 0.5, 0.1, -3.0, 5e-324, -1e-200, 1e-170, 1e170, -1e300, 1.7e308]


def holds(interval, index, exact):
    lo, hi = interval.lo[index], interval.hi[index]
    return float(lo) <= exact <= float(hi)


@pytest.mark.parametrize("name", ["__add__", "__sub__", "__mul__"])
def test_arithmetic_holds_the_exact_rational_result(name):
    rng = np.random.default_rng(0)
    ends = np.sort(rng.choice([*EXTREMES, *rng.normal(size=6)], (2, 2, 600)), axis=1)
    with np.errstate(all="ignore"):
        result = getattr(Interval(*ends[0]), name)(Interval(*ends[1]))
    for i in range(600):
        for a in ends[0, :, i]:
            for b in ends[1, :, i]:
                assert holds(result, i, getattr(Fraction(a), name)(Fraction(b)))


FUNCTIONS = {
    **{name: getattr(mpmath, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh")},
    **{name: getattr(mpmath, name) for name in ("sin", "cos", "sinh", "cosh", "asinh", "atan")},
    "erf": mpmath.erf,
    "erfc": mpmath.erfc,
    "logistic": mpmath.sigmoid,
    "rsqrt": lambda x: x**-0.5,
    "square": lambda x: x * x,
    "exp2": lambda x: 2**x,
    "exp2m1": lambda x: 2**x - 1,
    "log2": lambda x: mpmath.log(x, 2),
    "log2p1": lambda x: mpmath.log(1 + x, 2),
    "sinpi": mpmath.sinpi,
    "cospi": mpmath.cospi,
    "atanpi": lambda x: mpmath.atan(x) / mpmath.pi,
    "one_minus_square": lambda x: 1 - x * x,
    "fma": lambda x: x * x + 0.3,
    "fmuladd": lambda x: x * x - 0.7,
    "polynomial": lambda x: 1 + 5 * x + x * x**2 - 0.1 * x**3,
}
# The operands after the first. None stands for the score.
OPERANDS = {"fma": (None, 0.3), "fmuladd": (None, -0.7), "polynomial": (1, 5, None, -0.1)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_rules_hold_the_value_and_the_derivative(name):
    rng, fn = np.random.default_rng(1), FUNCTIONS[name]
    lo = rng.normal(size=40) * 10 ** rng.uniform(-6, 0.7, 40)
    lo = np.abs(lo) if name in ("log", "log1p", "log2", "log2p1", "sqrt", "rsqrt") else lo
    hi = lo + rng.choice([0, 1e-9, 0.1, 4], 40)
    score = Jet(Interval(lo, hi), ONE)
    others = [score if value is None else constant(value) for value in OPERANDS.get(name, ())]
    with np.errstate(all="ignore"):
        jet = RULES[name](Path(np.zeros(40, int)), score, *others)
    with mpmath.workdps(120):
        for i in range(40):
            for x in map(mpmath.mpf, (lo[i], (lo[i] + hi[i]) / 2, hi[i])):
                assert holds(jet.value, i, fn(x))
                assert holds(jet.slope, i, (fn(x + 1e-35) - fn(x - 1e-35)) / 2e-35)
    point = lo == hi
    np.testing.assert_allclose(jet.slope.lo[point], jet.slope.hi[point], rtol=1e-10)
