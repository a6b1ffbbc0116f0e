from fractions import Fraction

import mpmath
import numpy as np
import pytest

from jaxrc._lipschitz.interval import ONE, Interval
from jaxrc._lipschitz.rules import RULES, Jet, Path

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
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_rules_hold_the_value_and_the_derivative(name):
    rng, fn = np.random.default_rng(1), FUNCTIONS[name]
    lo = rng.normal(size=40) * 10 ** rng.uniform(-6, 0.7, 40)
    lo = np.abs(lo) if name in ("log", "log1p", "sqrt", "rsqrt") else lo
    hi = lo + rng.choice([0, 1e-9, 0.1, 4], 40)
    with np.errstate(all="ignore"):
        jet = RULES[name](Path(np.zeros(40, int)), Jet(Interval(lo, hi), ONE))
    with mpmath.workdps(120):
        for i in range(40):
            for x in map(mpmath.mpf, (lo[i], (lo[i] + hi[i]) / 2, hi[i])):
                assert holds(jet.value, i, fn(x))
                assert holds(jet.slope, i, (fn(x + 1e-35) - fn(x - 1e-35)) / 2e-35)
    point = lo == hi
    np.testing.assert_allclose(jet.slope.lo[point], jet.slope.hi[point], rtol=1e-10)
