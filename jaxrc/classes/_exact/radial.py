"""Kernels of the distance between two rows, wherever those rows lie."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.compiling import compiled
from jaxrc._core.numerics import matmul
from jaxrc._core.pytree import pytree, static
from jaxrc._core.tracing import arrays_for, held, is_traced, known
from jaxrc._core.types import Array, PyTree, Scalar
from jaxrc._data.padding import on_device
from jaxrc._data.resident import DeviceMatrix, load
from jaxrc._data.scaling import host_peak, is_wide, unit_for, working_dtype
from jaxrc.classes._exact.gram import GramMatrix

_NEAR = 32  # bandwidths: within this range, float32 keeps every distance that matters
_APART = 128  # bandwidths: across a gap this wide the kernel is 0


@pytree
class _Radial(GramMatrix):
    """The rows are the sum of `parts`, of which a second holds digits that the first has lost."""

    parts: list[jax.Array]
    gamma: jax.Array
    diagonal: jax.Array
    power: int = static()

    def tile(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        a, b = ([part[indices] for part in self.parts] for indices in (rows, columns))

        def by_differences() -> jax.Array:
            def add(total: jax.Array, column: PyTree) -> tuple[jax.Array, None]:
                gaps = (u[:, None] - v[None] for u, v in zip(*column, strict=True))
                return total + jnp.abs(functools.reduce(jnp.add, gaps)) ** self.power, None

            nothing = jnp.zeros((len(rows), len(columns)), self.gamma.dtype)
            total = lax.scan(add, nothing, jax.tree.map(jnp.transpose, (a, b)), unroll=8)[0]
            return jnp.minimum(total, jnp.finfo(total.dtype).max)

        if self.power == 1:
            return jnp.exp(-self.gamma * by_differences())
        middle = lax.stop_gradient(a[0].mean(0, keepdims=True))
        u, v = (sum(rest, first - middle) for first, *rest in (a, b))
        left, right = jnp.sum(u * u, 1), jnp.sum(v * v, 1)

        def by_products() -> jax.Array:
            squares = left[:, None] + right[None] - 2 * matmul(u, v.T)
            return jnp.where(rows[:, None] == columns[None], 0, jnp.maximum(squares, 0))

        # Products are far faster, but their rounding error is multiplied by γ‖u‖².
        safe = self.gamma * jnp.maximum(left.max(), right.max()) < 64
        return jnp.exp(-self.gamma * lax.cond(safe, by_products, by_differences))


def radial(x: Array, height: int, gamma: Scalar, power: int) -> tuple[GramMatrix, Scalar]:
    """exp(−γ Σ |a − b|^power), for `power` 1 or 2, with rows repeated up to `height`."""
    rate = held(gamma) ** (1 / power)  # bandwidths to a unit of x
    parts, unit = _parts(x, height, rate)
    # In bandwidths, the squares of small distances do not vanish beside a far row.
    xp = arrays_for(rate, unit)
    gain = known(xp.ldexp(1.0, xp.frexp(xp.clip(rate * unit, 1, 2.0**100))[1] - 1))
    for _ in range(power):
        gamma = gamma * (unit / gain)
    gamma = known(xp.minimum(gamma, 2.0**120))
    return _Radial(*_scaled(parts, gain, gamma), power), 1 + 0 * gamma


@compiled
def _scaled(
    parts: list[DeviceMatrix], gain: Scalar, gamma: Scalar
) -> tuple[list[jax.Array], jax.Array, jax.Array]:
    dense = [part.dense() * jnp.asarray(gain, part.dtype) for part in parts]
    return dense, jnp.asarray(gamma, dense[0].dtype), jnp.ones(len(dense[0]), dense[0].dtype)


def _parts(x: Array, height: int, rate: Scalar) -> tuple[list[DeviceMatrix], Scalar]:
    """One or two tables that add up to rows with the same kernel; and their unit."""
    rest: Array | None = None
    if is_wide(x.dtype) and not is_traced(x):
        x = np.asarray(x)
        host_peak(x)
        exact = x.astype(np.longdouble if x.dtype.kind in "iu" else np.float64, copy=False)
        width = math.inf if is_traced(rate) or not rate else 1 / float(rate)
        with np.errstate(over="ignore"):
            near = np.ptp(exact, 0).max() < _NEAR * width < math.inf
            x = (exact - exact[0]).astype(float) if near else _closed_up(exact, _APART * width)
        if not near:
            size = unit_for(host_peak(x))
            rest = x - size * (x / size).astype(working_dtype(x.dtype)).astype(float)
    elif x.dtype.kind in "iu" and is_wide(x.dtype):
        x, rest = x - x % 2048, x % 2048
    first, unit = load(x, shape=(height,), repeat=True)
    if rest is None:
        return [first], unit
    return [
        first,
        DeviceMatrix(on_device(rest / unit, first.dtype, height), dtype=first.dtype),
    ], unit


def _closed_up(x: np.ndarray, most: float) -> np.ndarray:
    """`x` from 0 up, with each gap between a column's neighbouring values cut down to `most`."""
    order = np.argsort(x, 0)
    ranked, closed = np.take_along_axis(x, order, 0), np.empty(x.shape)
    gaps = np.minimum(np.diff(ranked, axis=0, prepend=ranked[:1]), most)
    np.put_along_axis(closed, order, np.cumsum(gaps, 0), 0)
    return closed
