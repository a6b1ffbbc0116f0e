"""One way to write code for values that are known and for values that JAX is tracing."""

from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from jaxrc._core.errors import InputError
from jaxrc._core.types import Array, PyTree, Scalar


def is_traced(*trees: PyTree) -> bool:
    """Whether any leaf is a JAX tracer, and so has no value to check yet."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_staging() -> bool:
    """Whether JAX is recording operations, as under `jit`, even those on concrete values."""
    return is_traced(checkpoint_name(0.0, "probe"))  # an operation that never has to compile


def arrays_for(*trees: PyTree) -> ModuleType:
    """NumPy, which keeps float64's range, or `jax.numpy` if anything is traced."""
    return jnp if is_traced(trees) else np


def placed(value: Array | Scalar, dtype: DTypeLike) -> jax.Array:
    """`jnp.asarray`, without the program that it would compile for each shape from the host."""
    if isinstance(value, jax.Array) or is_staging():
        return jnp.asarray(value, dtype)
    return jax.device_put(np.array(value, dtype))


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
    """`jnp.zeros`, likewise."""
    return jnp.zeros(shape, dtype) if is_staging() else jax.device_put(np.zeros(shape, dtype))


def known(value: Array | Scalar | np.number) -> Scalar:
    """A scalar as a Python float, unless it is traced."""
    return value if isinstance(value, jax.core.Tracer) else float(value)


def magnitude[T](value: T) -> T:
    """`abs`, which a type checker cannot follow through a value that may be traced."""
    return abs(value)  # type: ignore[arg-type]


def either(condition: bool | Array, yes: Scalar, no: Scalar) -> Scalar:
    """`yes` if `condition`, else `no`."""
    return (
        jnp.where(condition, yes, no)
        if isinstance(condition, jax.Array)
        else yes
        if condition
        else no
    )


def divisor(size: Scalar) -> Scalar:
    """`size`, or 1 where that is 0."""
    return either(size == 0, 1.0, size)


def held[T](value: T) -> T:
    """`value` without a gradient. One that is not traced keeps its type and its digits."""
    return jax.lax.stop_gradient(value) if is_traced(value) else value


def require(holds: bool | np.bool_ | Array, fault: str | Callable[[], str]) -> Scalar:
    """A factor of 1 if `holds`. If not, refuse; a trace cannot, so there the factor is NaN."""
    if is_traced(holds):
        return jnp.where(holds, 1.0, jnp.nan)
    if not holds:
        raise InputError(fault if isinstance(fault, str) else fault())
    return 1.0


def in_units(values: Array, unit: Scalar) -> Array:
    """`values` × `unit`, in float64 on the host unless either is traced."""
    return values * unit if is_traced(values, unit) else np.asarray(values, np.float64) * unit


def imported_optax() -> ModuleType:
    """optax, which is slow to import. It makes arrays as it loads, so that must not be traced."""
    with jax.core.eval_context():
        import optax

    return optax
