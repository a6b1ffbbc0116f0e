"""Convolutions and pooling as slices and matrix products, which a CPU runs far faster.

XLA's own convolution can be 15 times slower under `vmap` or in a loop, and ascent needs both.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from jaxrc._core.jaxprs import shape_of
from jaxrc._core.types import PyTree

_MOST_TAPS = 64  # each tap of a window is an operation to compile


def as_products(eqn: JaxprEqn) -> Callable[..., jax.Array] | None:
    """A faster function with the same result as `eqn`, or None to leave it."""
    name, params = eqn.primitive.name, eqn.params
    if name == "conv_general_dilated" and params["batch_group_count"] == 1:
        window = [
            shape_of(eqn.invars[1]).shape[axis] for axis in params["dimension_numbers"][1][2:]
        ]
        small = sum(window) <= _MOST_TAPS and shape_of(eqn.outvars[0]).size
        return functools.partial(_convolve, **params) if small else None
    if name == "reduce_window_max" and sum(params["window_dimensions"]) <= _MOST_TAPS:
        floats = jnp.issubdtype(shape_of(eqn.outvars[0]).dtype, jnp.floating)
        return (
            functools.partial(_pool, **params) if floats and shape_of(eqn.outvars[0]).size else None
        )
    return None


def _convolve(
    x: jax.Array,
    kernel: jax.Array,
    *,
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: lax.ConvDimensionNumbers,
    feature_group_count: int,
    precision: lax.PrecisionLike,
    preferred_element_type: jnp.dtype | None,
    **_: PyTree,
) -> jax.Array:
    (batch, channel, *space), (units, inputs, *window), result = dimension_numbers
    x, kernel = x.transpose(batch, *space, channel), kernel.transpose(*window, inputs, units)
    x = _pad(x, 0, [(0, 0), *padding, (0, 0)], [1, *lhs_dilation, 1])
    groups = feature_group_count
    if groups > 1:
        x = x.reshape(*x.shape[:-1], groups, -1)
    for axis in reversed(range(len(space))):
        size, stride, gap = kernel.shape[axis], window_strides[axis], rhs_dilation[axis]
        x = jnp.concatenate(_taps(x, axis + 1, size, stride, gap), -1)
    options: PyTree = {"precision": precision, "preferred_element_type": preferred_element_type}
    if groups > 1:
        y = jnp.einsum("...gk,kgo->...go", x, kernel.reshape(x.shape[-1], groups, -1), **options)
        y = y.reshape(*y.shape[:-2], -1)
    else:
        y = jnp.matmul(x, kernel.reshape(x.shape[-1], -1), **options)
    return jnp.moveaxis(y, (0, -1, *range(1, y.ndim - 1)), result)


def _pool(
    x: jax.Array,
    *,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> jax.Array:
    def larger(a: jax.Array, b: jax.Array) -> jax.Array:
        # Cheaper to differentiate than a maximum, which shares its gradient between ties.
        return jnp.where((a >= b) | jnp.isnan(a), a, b)

    x = _pad(x, -math.inf, padding, base_dilation)
    for axis, window in enumerate(
        zip(window_dimensions, window_strides, window_dilation, strict=True)
    ):
        x = functools.reduce(larger, _taps(x, axis, *window))
    return x


def _pad(
    x: jax.Array, value: float, padding: Sequence[tuple[int, int]], dilation: Sequence[int]
) -> jax.Array:
    edges = [(*ends, gap - 1) for ends, gap in zip(padding, dilation, strict=True)]
    return lax.pad(x, jnp.array(value, x.dtype), edges) if any(map(any, edges)) else x


def _taps(x: jax.Array, axis: int, size: int, stride: int, gap: int) -> list[jax.Array]:
    """For each position in a window that slides along `axis`, the entries that it meets."""
    count = (x.shape[axis] - (size - 1) * gap - 1) // stride + 1
    if stride == 1:
        return [lax.slice_in_dim(x, tap * gap, tap * gap + count, 1, axis) for tap in range(size)]
    # The gradient of a strided slice is slow, so the axis is dealt into `stride` phases instead.
    length = count + (size - 1) * gap // stride
    ends = [(0, length * stride - x.shape[axis] if each == axis else 0) for each in range(x.ndim)]
    x = _pad(x, 0, ends, [1] * x.ndim)
    x = x.reshape(*x.shape[:axis], length, stride, *x.shape[axis + 1 :])
    phases = jnp.unstack(x, axis=axis + 1)
    starts = (divmod(tap * gap, stride) for tap in range(size))
    return [lax.slice_in_dim(phases[phase], at, at + count, 1, axis) for at, phase in starts]
