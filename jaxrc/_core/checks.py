"""Checks on scalar arguments. A traced value cannot be refused, so it turns into NaN instead."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.pytree import is_traced
from jaxrc._core.types import Scalar


def number(name: str, value: Any) -> float:
    """`value` as a float, which may be infinite but not NaN."""
    if is_traced(value):
        raise InputError(f"{name} cannot be traced: pass it as a Python number")
    array = np.asarray(value)
    real = array.dtype.kind in "iu" or jnp.issubdtype(array.dtype, jnp.floating)
    if array.ndim or not real or math.isnan(array):
        raise InputError(f"{name} must be a number, got {value!r}")
    return float(array)


def nonnegative(name: str, value: Any) -> Scalar:
    """A finite scalar that is at least 0."""
    if is_traced(value):
        if jnp.ndim(value):
            raise InputError(f"{name} must be a scalar, got shape {jnp.shape(value)}")
        return value * jnp.where((value >= 0) & jnp.isfinite(value), 1.0, jnp.nan)
    known = number(name, value)
    if not 0 <= known < math.inf:
        raise InputError(f"{name} must be finite and not negative, got {known:g}")
    return known


def probability(name: str, value: Any) -> float:
    """A number strictly between 0 and 1."""
    known = number(name, value)
    if not 0 < known < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, got {known:g}")
    return known


def interval(name: str, value: Any) -> tuple[float, float]:
    """Two numbers, the lesser first."""
    if np.shape(value) != (2,):
        raise InputError(f"{name} must be two numbers (lo, hi), got {value!r}")
    lo, hi = (number(name, end) for end in value)
    if lo > hi:
        raise InputError(f"{name} must have lo ≤ hi, got {value!r}")
    return lo, hi


def count(name: str, value: Any, least: int = 1) -> int:
    """A whole number that is at least `least`. Floats such as 1e6 pass."""
    known = number(name, value)
    if not (known.is_integer() and known >= least):
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value) if isinstance(value, numbers.Integral) else int(known)


def one_of(name: str, value: Any, choices: Collection[str]) -> None:
    """Refuse `value` unless it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
