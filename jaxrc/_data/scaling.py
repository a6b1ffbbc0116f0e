"""Checking values and bringing them to a size that float32 can square.

Scales are powers of two, which cost no precision.
"""

import contextlib
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import map_pieces
from jaxrc._core.tracing import is_traced, known, require
from jaxrc._core.types import Array, Index, Scalar
from jaxrc._data.padding import on_device

_THREADED = 2**21  # numbers that are worth a thread of their own
_CACHED = 2**17  # numbers in a piece that stays in cache between NumPy's passes over it
_ROUNDED = "x holds integers that float32 would round: subtract their offset, or call without jit"


class TooCoarseError(InputError):
    """The working precision would lose the result. The engine tries float64, if the data has it."""


def float64_if(wanted: bool) -> contextlib.AbstractContextManager[object]:
    """A context in which JAX keeps float64 if `wanted`, and otherwise the caller's setting."""
    return jax.enable_x64(True) if wanted else contextlib.nullcontext()


def is_wide(dtype: DTypeLike) -> bool:
    """Whether values of `dtype` can have more digits than float32 keeps."""
    return np.dtype(dtype).itemsize >= (4 if np.dtype(dtype).kind in "iu" else 8)


def gap(a: jax.Array, b: jax.Array, dtype: DTypeLike) -> jax.Array:
    """a − b in `dtype`. Integers are subtracted first, since rounding could make them equal."""
    if a.dtype.kind not in "iu":
        return a.astype(dtype) - b.astype(dtype)
    size = (jnp.maximum(a, b) - jnp.minimum(a, b)).view(f"u{a.dtype.itemsize}").astype(dtype)
    return jnp.where(a < b, -size, size)


def working_dtype(dtype: DTypeLike) -> np.dtype:
    """float32, or float64 where the data has more digits and JAX is set to keep them."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64 if is_wide(dtype) else np.float32))


def unit_for(peak: float) -> float:
    """The power of two that brings `peak` into [1, 2), or as near as float64 allows."""
    return math.ldexp(1.0, max(math.frexp(peak)[1] - 1, -1022)) if peak else 1.0


def host_peak(x: np.ndarray, centre: bool = False, first_row: int = 0, name: str = "x") -> float:
    """The largest magnitude in `x`, less its first column if `centre`. Refuses NaN and infinity."""

    def peak(rows: slice) -> float:
        piece = _centred(x[rows]) if centre else x[rows]
        largest = max(float(piece.max()), -float(piece.min()))
        if not math.isfinite(largest):
            refuse_non_finite(name, x[rows], first_row + rows.start)
        return largest

    return max(_in_pieces(peak, x), default=0.0)


def host_rescale(x: np.ndarray, unit: float, centre: bool, out: np.ndarray) -> None:
    """Write `x / unit` to `out`, less the first column if `centre`, rounding only once."""
    narrow = x.dtype == np.float32 and 2.0**-100 < unit < 2.0**100
    gain = np.float32(1 / unit) if narrow else np.float64(1 / unit)

    def write(rows: slice) -> None:
        np.multiply(_centred(x[rows]) if centre else x[rows], gain, out=out[rows])

    _in_pieces(write, x)


def device_unit(x: jax.Array, centre: bool = False) -> Scalar:
    """`unit_for` the peak of a JAX array. NaN and infinity are refused, or traced to NaN."""
    unit = known(_device_unit(x, centre=centre))
    if not is_traced(unit) and math.isnan(unit):
        refuse_non_finite("x", np.asarray(x))
    return unit


def check_finite(x: Array) -> Scalar:
    """Refuse NaN and infinity. Returns a factor of 1, which under a trace is NaN for them."""
    return 1 + 0 * (device_unit(x) if isinstance(x, jax.Array) else host_peak(x))


def as_working(x: Array, height: int | None = None) -> tuple[jax.Array, Scalar]:
    """Checked values as a user's function gets them: in their own units, and as floats.

    The factor is that of `check_finite`. It is also NaN for traced integers that would be rounded.
    The first rows are repeated up to `height`.
    """
    valid, dtype = check_finite(x), working_dtype(x.dtype)
    if x.dtype.kind in "iu" and dtype == np.float32:
        valid = valid * require((x.astype(dtype).astype(x.dtype) == x).all(), _ROUNDED)
    return on_device(x, dtype, height or len(x)), valid


def refuse_non_finite(name: str, values: np.ndarray, first_row: int = 0) -> None:
    """Raise, naming the first entry of `values` that is NaN or infinite."""
    bad = np.argwhere(~np.isfinite(values))
    if not len(bad):
        raise InputError(f"differences between values in {name} overflow {values.dtype}")
    row, *rest = map(int, bad[0])
    what = "NaN" if np.isnan(values[tuple(bad[0])]) else "infinity"
    where = f"row {first_row + row}" + (f", column {rest[0]}" if len(rest) == 1 else "")
    raise InputError(f"{name} holds {what} at {where} (counting from 0); values must be finite")


@compiled
def _device_unit(x: jax.Array, *, centre: bool) -> jax.Array:
    x, dtype = lax.stop_gradient(x), working_dtype(x.dtype)

    def largest(start: Index, rows: int) -> jax.Array:
        piece = lax.dynamic_slice_in_dim(x, start, rows)
        size = jnp.abs(gap(piece, piece[:, :1], dtype) if centre else piece.astype(dtype))
        # The CPU's max drops NaN from large arrays, so NaN goes in as infinity.
        return jnp.max(jnp.where(jnp.isnan(size), jnp.inf, size))

    peak = map_pieces(len(x), profile().rows(x.shape), largest).max()
    limit = jnp.finfo(dtype).maxexp - 2
    exponent = jnp.clip(jnp.frexp(jnp.where(peak > 0, peak, 1))[1] - 1, -limit, limit)
    return jnp.where(jnp.isfinite(peak), jnp.ldexp(jnp.ones_like(peak), exponent), jnp.nan)


def _centred(piece: np.ndarray) -> np.ndarray:
    wide = np.longdouble if piece.dtype.kind in "iu" and piece.itemsize == 8 else np.float64
    return np.subtract(piece, piece[:, :1], dtype=np.float32 if piece.dtype == np.float32 else wide)


def _in_pieces[T](work: Callable[[slice], T], x: np.ndarray) -> list[T]:
    """`work` on each piece of rows in order, and for a large table in several threads."""
    step = max(1, _CACHED // math.prod(x.shape[1:]))

    def through(starts: np.ndarray) -> list[T]:
        with np.errstate(invalid="ignore", over="ignore"):  # the callers check the values
            return [work(slice(start, start + step)) for start in starts.tolist()]

    starts, threads = np.arange(0, len(x), step), min(x.size // _THREADED, os.cpu_count() or 1, 16)
    if threads < 2:
        return through(starts)
    with ThreadPoolExecutor(threads) as pool:
        return [
            each for part in pool.map(through, np.array_split(starts, threads)) for each in part
        ]
