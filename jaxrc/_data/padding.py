"""Rows padded to a coarse grid, so that samples of nearly one size share their programs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxrc._core.device import host_buffer
from jaxrc._core.numerics import ceil_div, ceil_pow2
from jaxrc._core.tracing import arrays_for
from jaxrc._core.types import Array

LEAST_ROWS = 33  # fewer are enumerated, where each row doubles the draws


def grid_rows(rows: int) -> int:
    """The next multiple of 16, or of a sixteenth of the power of two below, if that is more.

    From 256 rows up it adds 2% on average. It never passes a power of two, as sizes of blocks do.
    """
    step = max(ceil_pow2(rows) // 32, 16)
    return rows if rows < LEAST_ROWS else step * ceil_div(rows, step)


def padded(array: Array, shape: tuple[int, ...], repeat: bool = False) -> Array:
    """`array` with its first axes lengthened to `shape`: by zeros, or by its first entries again.

    A function that is finite on the sample is finite on rows that `repeat` it.
    """
    if array.shape[: len(shape)] == shape:
        return array
    widths = [(0, new - old) for new, old in zip(shape, array.shape, strict=False)]
    widths += [(0, 0)] * (array.ndim - len(shape))
    return arrays_for(array).pad(array, widths, "wrap" if repeat else "constant")


def fill_rows(buffer: np.ndarray, rows: int, repeat: bool) -> jax.Array:
    """Pad a `host_buffer` whose first `rows` are written, and hand it to the device."""
    buffer[rows:] = buffer[: len(buffer) - rows] if repeat else 0
    return jax.device_put(buffer)


def on_device(x: Array, dtype: DTypeLike | None, height: int) -> jax.Array:
    """`x` on the device, in one copy, with its first rows repeated up to `height`."""
    if isinstance(x, jax.Array):
        return jnp.asarray(padded(x, (height,), repeat=True), dtype)
    buffer = host_buffer((height, *x.shape[1:]), jax.dtypes.canonicalize_dtype(dtype or x.dtype))
    buffer[: len(x)] = x
    return fill_rows(buffer, len(x), repeat=True)
