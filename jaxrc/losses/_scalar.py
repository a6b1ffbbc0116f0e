"""Losses of one score s and a label y.

A parameter enters only through a product, a quotient or a clip. These have closed forms, so it may
be traced, and the rest of the loss is still a fixed function that the prover can tabulate.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.checks import number
from jaxrc._core.errors import InputError
from jaxrc._core.tracing import imported_optax, is_traced
from jaxrc._core.types import Array, Scalar
from jaxrc._lipschitz.table import outward
from jaxrc.losses._loss import Loss, chain
from jaxrc.losses._step import MARGIN, Step, is_wrong

_Bounds = tuple[Array, Array, Array]


def _number(name: str, value: Scalar, *, positive: bool = False, finite: bool = True) -> Scalar:
    if np.ndim(value):
        raise InputError(f"{name} must be one number, not {value!r}")
    value = jnp.asarray(value, float) if is_traced(value) else number(name, value)
    least = 0 if positive else -np.inf
    valid = (least < value) & (value < np.inf) if finite else value == value
    return _required(valid, value, f"{name} must be a {'positive, ' * positive}finite number")


def _required(valid: bool | Array, value: Scalar, message: str) -> Scalar:
    if is_traced(valid):
        return jnp.where(valid, value, jnp.nan)
    if not valid:
        raise InputError(f"{message}, not {value}")
    return value


def _times_bounds(lo: Array, hi: Array, label: None, factor: Scalar) -> _Bounds:
    a, b = (jnp.where(factor == 0, 0.0, factor * end) for end in (lo, hi))
    slope = jnp.full_like(a, outward(jnp.abs(factor), 1))
    return slope, outward(jnp.minimum(a, b), -1), outward(jnp.maximum(a, b), 1)


def _over_bounds(lo: Array, hi: Array, label: None, divisor: Scalar) -> _Bounds:
    return _times_bounds(lo, hi, label, 1 / divisor)


def _clip_bounds(lo: Array, hi: Array, label: None, least: Scalar, most: Scalar) -> _Bounds:
    lo, hi = jnp.clip(lo, least, most), jnp.clip(hi, least, most)
    return jnp.sign(hi - lo), outward(lo, -1), outward(hi, 1)


def _times(factor: Scalar) -> Step:
    return Step(jnp.multiply, (factor,), closed_form=_times_bounds)


def _over(divisor: Scalar) -> Step:
    return Step(jnp.divide, (divisor,), closed_form=_over_bounds)


def _residual(score: jax.Array, label: Array) -> jax.Array:
    return score - jnp.asarray(label, jnp.result_type(score))


def _squared(residual: jax.Array) -> jax.Array:
    return imported_optax().losses.squared_error(residual)


def _huber(residual: jax.Array) -> jax.Array:
    # The maximum changes no value, but keeps the enclosure of the values from dipping below 0.
    return jnp.maximum(imported_optax().losses.huber_loss(residual), 0.0)


def _hinge(margin: jax.Array) -> jax.Array:
    return imported_optax().losses.hinge_loss(margin, 1.0)


def _logistic(margin: jax.Array) -> jax.Array:
    # optax's cross-entropy adds 0 times the other class's term, which is NaN at an infinite margin.
    return jnp.logaddexp(-margin, 0.0)


def _exponential(margin: jax.Array) -> jax.Array:
    return jnp.exp(-margin)


def _ramp(margin: jax.Array) -> jax.Array:
    return jnp.clip(1 - margin, 0.0, 1.0)


_RESIDUAL = Step(_residual, label="required")


def squared() -> Loss:
    """(s − y)². It has a finite constant only on a bounded range.

    Example:
        >>> print(jaxrc.losses.squared()(jnp.array([-1.0, 3.0]), 1.0))
        [4. 4.]
    """
    return chain("squared", _RESIDUAL, Step(_squared))


def absolute() -> Loss:
    """|s − y|.

    Example:
        >>> print(jaxrc.losses.absolute()(jnp.array([-1.0, 3.0]), 0.0))
        [1. 3.]
    """
    return chain("absolute", _RESIDUAL, Step(jnp.abs))


def huber(delta: Scalar = 1.0) -> Loss:
    """r²/2 for |r| ≤ δ and δ·(|r| − δ/2) beyond, where r = s − y. Its constant is at most δ.

    Example:
        >>> print(jaxrc.losses.huber(delta=1.0)(jnp.array([-1.0, 3.0]), 0.0))
        [0.5 2.5]
    """
    delta = _number("delta", delta, positive=True)
    return chain("huber", _RESIDUAL, _over(delta), Step(_huber), _times(delta), _times(delta))


def margin() -> Loss:
    """y·s, for labels that are all in {−1, 1}, or all in {0, 1} with 0 read as −1.

    Example:
        >>> print(jaxrc.losses.margin()(jnp.array([2.0, 2.0]), jnp.array([1, 0])))
        [ 2. -2.]
    """
    return chain("margin", MARGIN)


def hinge() -> Loss:
    """max(0, 1 − m) of the margin m. Its constant is at most 1.

    Example:
        >>> print(jaxrc.losses.hinge()(jnp.array([-1.0, 3.0]), 1))
        [2. 0.]
    """
    return chain("hinge", MARGIN, Step(_hinge))


def logistic() -> Loss:
    """ln(1 + exp(−m)) of the margin m. Its constant is at most 1.

    Example:
        >>> print(f"{jaxrc.losses.logistic()(0.0, 1):.3f}")  # ln 2
        0.693
    """
    return chain("logistic", MARGIN, Step(_logistic))


def exponential() -> Loss:
    """exp(−m) of the margin m. It has a finite constant only where m is bounded below.

    Example:
        >>> print(f"{jaxrc.losses.exponential()(-1.0, 1):.3f}")
        2.718
    """
    return chain("exponential", MARGIN, Step(_exponential))


def ramp(margin: Scalar = 1.0) -> Loss:
    """min(1, max(0, 1 − m/ρ)) of the margin m, with ρ = `margin`. Its constant is at most 1/ρ.

    Example:
        >>> print(jaxrc.losses.ramp(margin=2.0)(jnp.array([-1.0, 1.0]), 1))
        [1.  0.5]
    """
    return chain("ramp", MARGIN, _over(_number("margin", margin, positive=True)), Step(_ramp))


def zero_one() -> Loss:
    """1 where the margin is 0 or less, else 0. It is not Lipschitz, so `contract` refuses it.

    Example:
        >>> print(jaxrc.losses.zero_one()(jnp.array([0.0, 3.0]), 1))
        [1. 0.]
    """
    return chain("zero_one", MARGIN, Step(is_wrong))


def clip(lo: Scalar = -np.inf, hi: Scalar = np.inf) -> Loss:
    """min(hi, max(lo, s)).

    Example:
        >>> capped = jaxrc.losses.clip(0, 4) @ jaxrc.losses.squared()
        >>> print(capped(jnp.array([1.0, 3.0]), 0.0))
        [1. 4.]
    """
    lo, hi = _number("lo", lo, finite=False), _number("hi", hi, finite=False)
    hi = _required((lo <= hi) & (lo < np.inf) & (hi > -np.inf), hi, "hi must be at least lo")
    return chain("clip", Step(jnp.clip, (lo, hi), closed_form=_clip_bounds))


def scale(factor: Scalar) -> Loss:
    """factor·s.

    Example:
        >>> halved = jaxrc.losses.scale(0.5) @ jaxrc.losses.squared()
        >>> print(halved(jnp.array([1.0, 3.0]), 0.0))
        [0.5 4.5]
    """
    return chain("scale", _times(_number("factor", factor)))


def constant(value: Scalar = 0.0) -> Loss:
    """The same value for every score. Its constant is 0.

    Example:
        >>> print(jaxrc.losses.constant(2.0)(jnp.array([-1.0, 3.0])))
        [2. 2.]
    """
    value = _number("value", value)
    return chain("constant", *clip(value, value).steps)
