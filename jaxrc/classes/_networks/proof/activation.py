"""What is proved about a function that a network applies to each value by itself."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jaxrc._core.errors import NoProofError
from jaxrc._core.jaxprs import walk
from jaxrc._core.recording import Code, Recording, record
from jaxrc._core.tracing import arrays_for, held
from jaxrc._core.types import Array
from jaxrc._lipschitz.program import Program
from jaxrc._lipschitz.rules import NoRuleError
from jaxrc._lipschitz.table import look_up

UNPROVED = 1e30  # stands for infinity, which would turn products with 0 and gradients into NaN

# Tables have an entry for each of these ranges [−R, R], and then one for the whole line.
_NEAR, _FAR = 2.0 ** (np.arange(-160, 97) / 8), 2.0 ** np.arange(16, 1001, 8)
_RANGES = np.concatenate([_NEAR, _FAR])


class Split(NamedTuple):
    """φ(z) = φ(0) + linear · z + kink · |z| + r(z), with a table of r's Lipschitz constants."""

    linear: float
    kink: float
    rest: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Activation:
    """A function φ of one number.

    Attributes:
        offset: φ(0).
        odd: Whether φ − φ(0) is odd.
        splits: Ways to write it, each of which gives a bound.
        lo, hi: Tables of its least and greatest value.
        is_tanh: Whether it is tanh, whose square is concave in the square of its argument.
    """

    offset: float
    odd: bool
    splits: tuple[Split, ...]
    lo: np.ndarray
    hi: np.ndarray
    is_tanh: bool = False

    @property
    def slopes(self) -> np.ndarray:
        """A table of its Lipschitz constants."""
        return np.min([abs(linear) + abs(kink) + rest for linear, kink, rest in self.splits], 0)


def within(table: np.ndarray, reach: Array) -> Array:
    """A table's entries for arguments of magnitude up to `reach`."""
    xp = arrays_for(reach)
    ranges = _RANGES if xp is np else _RANGES[_RANGES < 1e38]
    places = xp.searchsorted(xp.asarray(ranges), held(reach) * (1 + 1e-6))
    return xp.asarray(np.append(table[: len(ranges)], table[-1]))[places]


def prove(function: Callable[[jax.Array], jax.Array]) -> Activation:
    """Raises `NoProofError` for a function that the Lipschitz prover cannot read."""
    with jax.core.eval_context(), jax.enable_x64(True):
        return _proved(record(function, np.float64(0), slopes=False).code)


@functools.lru_cache(64)
def _proved(code: Code) -> Activation:
    phi, ones = Recording([], code), np.ones(len(_RANGES) + 1)
    if [eqn.primitive.name for eqn in code.jaxpr.eqns] == ["tanh"]:
        top = np.tanh(np.append(_RANGES, np.inf))
        return Activation(0.0, True, (Split(0.0, 0.0, ones),), -top, top, True)
    offset = float(phi(np.float64(0)))
    odd = walk(code.jaxpr, ["odd"], _parity, lambda _: "fixed")[0] in ("odd", "shifted")

    def secants(size: float) -> tuple[float, float]:
        right, left = ((float(phi(np.float64(z))) - offset) / size for z in (size, -size))
        return (right - left) / 2, 0.0 if odd else (right + left) / 2

    slopes, lo, hi = _tables(phi)
    splits, far = [Split(0.0, 0.0, slopes)], secants(2.0**20)
    for linear, kink in dict.fromkeys([far, (far[0], 0.0), (secants(2.0**-10)[0], 0.0)]):
        if 1e-3 < abs(linear) + abs(kink) < 1e3 and splits[-1].rest[:-1].max() > 1e-12:
            rest = _tables(lambda z, a=linear, b=kink: phi(z) - a * z - b * abs(z))[0]
            splits = [*splits * bool(rest[:-1].any()), Split(linear, kink, rest)]
    return Activation(offset, odd, tuple(splits), lo, hi)


def _tables(function: Callable[..., jax.Array]) -> np.ndarray:
    """Rows of Lipschitz constants, least values and greatest values."""
    program = Program(lambda z, _: function(z))
    try:
        parts = [look_up(program, -ends, ends, None, traced=False) for ends in (_NEAR, _FAR)]
    except NoRuleError as error:
        raise NoProofError(f"there is no interval rule for {error}") from None
    unknown = np.array([[UNPROVED], [-UNPROVED], [UNPROVED]])
    found = np.hstack([*parts, unknown])
    return np.where(np.abs(found) < UNPROVED, found, unknown)


_ODD = ("neg", "tanh", "sin", "sinh", "asinh", "atan", "erf", "sign")
_EVEN = ("abs", "square", "cos", "cosh")


def _parity(eqn: JaxprEqn, given: list[str]) -> list[str]:
    """Each value is "fixed", "even", "odd", "shifted" (odd plus a constant), or "neither"."""
    name, kinds, found = eqn.primitive.name, set(given), "neither"
    if kinds <= {"fixed", "even"}:
        found = "even" if "even" in kinds else "fixed"
    elif name in ("add", "sub", "neg") and kinds <= {"odd", "shifted", "fixed"}:
        zeros = sum(np.all(getattr(var, "val", 1) == 0) for var in eqn.invars)
        found = "odd" if given.count("odd") + zeros == len(given) else "shifted"
    elif name in ("mul", "div") and kinds <= {"odd", "even", "fixed"}:
        found = "odd" if given.count("odd") == 1 else "even"
    elif sorted(given) == ["fixed", "shifted"] and (
        name == "mul" or (name, given[1]) == ("div", "fixed")
    ):
        found = "shifted"
    elif name == "select_n" and given[0] in ("fixed", "even") and set(given[1:]) == {"odd"}:
        found = "odd"
    elif name in ("select_n", "atan2", "atan2pi") and given[0] == "fixed":
        whole = {"odd", "shifted", "fixed"} if name == "select_n" else {"odd"}
        found = "shifted" if set(given[1:]) <= whole else found
    elif given == ["odd"] and name == "integer_pow":
        found = "odd" if eqn.params["y"] % 2 else "even"
    elif given == ["odd"] and name == "convert_element_type":
        found = "even" if eqn.params["new_dtype"] == np.bool_ else "odd"
    elif given == ["odd"]:
        found = "odd" if name in _ODD else "even" if name in _EVEN else found
        found = "shifted" if name == "logistic" else found
    return [found] * len(eqn.outvars)
