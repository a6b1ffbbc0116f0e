"""Matrix products on an accelerator's tensor cores, which take only short numbers."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from jaxrc._core.device import profile
from jaxrc._core.jaxprs import rewritten
from jaxrc._core.numerics import matmul
from jaxrc._core.types import Array

_DEFAULT = (lax.Precision.DEFAULT,) * 2


def signs_times(signs: jax.Array, table: jax.Array) -> jax.Array:
    """`signs @ table` at the table's precision, for `signs` that are all ±1 or 0."""
    if table.dtype == jnp.float32 and profile().slices(len(signs), len(table), table.shape[1]):
        return _sliced(signs, table)
    return matmul(signs.astype(table.dtype), table)


@jax.custom_jvp
def _sliced(signs: jax.Array, table: jax.Array) -> jax.Array:
    """Signs are exact in bfloat16, and a float32 is exactly the sum of three of those.

    Each slice has a product of its own. Tensor cores round their sums toward 0, and that loses next
    to nothing while the terms have only eight bits.
    """
    signs, parts = signs.astype(jnp.bfloat16), []
    for _ in range(3):
        part = lax.reduce_precision(table, 8, 7)  # a compiler may skip a mere cast there and back
        parts.append(
            jnp.matmul(signs, part.astype(signs.dtype), preferred_element_type=table.dtype)
        )
        table = table - part
    return parts[2] + parts[1] + parts[0]


_sliced.defjvps(None, lambda change, _, signs, table: matmul(signs.astype(table.dtype), change))


def roughly[T](function: Callable[..., T], *arguments: Array) -> T:
    """`function(*arguments)` with its products in TF32 on an accelerator. It must claim nothing."""
    if not profile().memory:
        return function(*arguments)
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    program = rewritten(program, _at_default_precision)
    found = jax.core.eval_jaxpr(program, program.consts, *arguments)
    return jax.tree.unflatten(jax.tree.structure(shapes), found)


def _at_default_precision(eqn: JaxprEqn) -> Callable[..., Array] | None:
    if eqn.primitive.name not in ("dot_general", "conv_general_dilated"):
        return None
    return functools.partial(eqn.primitive.bind, **eqn.params | {"precision": _DEFAULT})
