"""Checks on scalar arguments. A traced value cannot be refused, so it turns into NaN instead."""

import math
import numbers
from collections.abc import Collection, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.tracing import is_traced, require
from jaxrc._core.types import ArrayLike, Scalar


def number(name: str, value: ArrayLike) -> float:
    """`value` as a float, which may be infinite but not NaN."""
    if is_traced(value):
        raise InputError(f"{name} cannot be traced: pass it as a Python number")
    array = np.asarray(value)
    real = array.dtype.kind in "iu" or jnp.issubdtype(array.dtype, jnp.floating)
    if array.ndim or not real or math.isnan(array):
        raise InputError(f"{name} must be a number, got {value!r}")
    return float(array)


def nonnegative(name: str, value: ArrayLike) -> Scalar:
    """A finite scalar that is at least 0."""
    size = value if isinstance(value, jax.Array) and is_traced(value) else number(name, value)
    if np.ndim(size):
        raise InputError(f"{name} must be a scalar, got shape {np.shape(size)}")
    sound = (size >= 0) & (size < math.inf)
    return size * require(sound, lambda: f"{name} must be finite and not negative, got {size:g}")


def probability(name: str, value: ArrayLike) -> float:
    """A number strictly between 0 and 1."""
    known = number(name, value)
    if not 0 < known < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, got {known:g}")
    return known


def interval(name: str, value: Sequence[float]) -> tuple[float, float]:
    """Two numbers, the lesser first."""
    if np.shape(value) != (2,):
        raise InputError(f"{name} must be two numbers (lo, hi), got {value!r}")
    lo, hi = (number(name, end) for end in value)
    if lo > hi:
        raise InputError(f"{name} must have lo ≤ hi, got {value!r}")
    return lo, hi


def count(name: str, value: ArrayLike, least: int = 1) -> int:
    """A whole number that is at least `least`. Floats such as 1e6 pass."""
    known = number(name, value)
    if not (known.is_integer() and known >= least):
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value) if isinstance(value, numbers.Integral) else int(known)


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse `value` unless it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
