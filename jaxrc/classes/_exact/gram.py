"""Gram matrices that give out one tile at a time.

Each builder returns G / unit², whose entries are at most about 1, and the unit.
"""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.errors import InputError
from jaxrc._core.numerics import matmul
from jaxrc._core.pinned import Pinned, stamp
from jaxrc._core.pytree import is_traced, pytree, static
from jaxrc._core.types import Scalar
from jaxrc._data.resident import DeviceTable, load
from jaxrc._data.scaling import host_peak
from jaxrc.classes._exact.gram_checks import check_gram

_CHECKED_ROWS = 256  # of a user's kernel, before any draw


class GramMatrix(abc.ABC):
    """A symmetric positive semi-definite matrix with a known `diagonal`."""

    diagonal: jax.Array

    @abc.abstractmethod
    def tile(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """The entries at `rows` (a,) and `columns` (b,), of shape (a, b)."""


@pytree
class _Stored(GramMatrix):
    table: DeviceTable
    diagonal: jax.Array

    def tile(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        entries = self.table.values.at[rows[:, None], columns[None]].get(mode="promise_in_bounds")
        return self.table.rescale(entries)


def precomputed(x: Any) -> tuple[GramMatrix, Scalar]:
    """`x` itself, if it passes for a Gram matrix."""
    if x.shape[0] != x.shape[1]:
        raise InputError(f"a precomputed Gram matrix must be square, got shape {x.shape}")
    table, unit = load(x)
    diagonal = table.rescale(jnp.diagonal(table.values))
    return _Stored(table, diagonal), unit**0.5 * check_gram(table)


@pytree
class _Radial(GramMatrix):
    x: jax.Array
    gamma: Scalar
    diagonal: jax.Array
    power: int = static()

    def tile(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        a, b = self.x[rows], self.x[columns]

        def by_differences() -> jax.Array:
            def add(total: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
                return total + jnp.abs(pair[0][:, None] - pair[1][None]) ** self.power, None

            return lax.scan(add, jnp.zeros((len(a), len(b)), a.dtype), (a.T, b.T), unroll=8)[0]

        if self.power == 1:
            return jnp.exp(-self.gamma * by_differences())
        left, right = jnp.sum(a * a, 1), jnp.sum(b * b, 1)

        def by_products() -> jax.Array:
            squares = left[:, None] + right[None] - 2 * matmul(a, b.T)
            return jnp.where(rows[:, None] == columns[None], 0, jnp.maximum(squares, 0))

        # Products are far faster, but their rounding error is multiplied by γ‖a‖².
        safe = self.gamma * jnp.maximum(left.max(), right.max()) < 64
        return jnp.exp(-self.gamma * lax.cond(safe, by_products, by_differences))


def radial(x: Any, gamma: Scalar, power: int) -> tuple[GramMatrix, Scalar]:
    """exp(−γ Σ |a − b|^power), for `power` 1 or 2."""
    if isinstance(x, np.ndarray):
        host_peak(x)
        x = np.subtract(x, x[:1], dtype=np.result_type(x.dtype, np.float32))
    table, unit = load(x)
    for _ in range(power):
        gamma = gamma * unit
    most = float(np.finfo(table.dtype).max) / 2**8
    gamma = jnp.minimum(gamma, most) if is_traced(gamma) else min(gamma, most)
    centred, rate, diagonal = _centred(table, gamma)
    return _Radial(centred, rate, diagonal, power), 1 + 0 * gamma


@jax.jit
def _centred(table: DeviceTable, gamma: Scalar) -> tuple[jax.Array, jax.Array, jax.Array]:
    x = table.dense()
    return x - x.mean(0, keepdims=True), jnp.asarray(gamma, x.dtype), jnp.ones(len(x), x.dtype)


@pytree
class _Polynomial(GramMatrix):
    x: jax.Array
    constant: jax.Array
    diagonal: jax.Array
    degree: int = static()

    def tile(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        return (matmul(self.x[rows], self.x[columns].T) + self.constant) ** self.degree


def polynomial(x: Any, gamma: Scalar, coef0: Scalar, degree: int) -> tuple[GramMatrix, Scalar]:
    """(γ⟨a, b⟩ + coef0)^degree."""
    table, unit = load(x)
    x = table.dense()
    squares = jnp.sum(x * x, 1)
    slope, longest = gamma**0.5 * unit, squares.max()
    reach: Scalar
    if is_traced(slope, longest, coef0):
        reach = lax.stop_gradient(jnp.hypot(slope * jnp.sqrt(longest), coef0**0.5))
    else:
        reach = math.hypot(slope * math.sqrt(longest), coef0**0.5)
    reach = reach + (reach == 0)
    slope, constant = slope / reach, jnp.asarray(coef0 / reach / reach, x.dtype)
    diagonal = (slope * slope * squares + constant) ** degree
    return _Polynomial(slope * x, constant, diagonal, degree), math.prod([reach] * degree)


@pytree
class _Function(GramMatrix):
    x: jax.Array
    gain: jax.Array
    diagonal: jax.Array
    function: Callable[..., jax.Array] = static()
    of_tables: bool = static()

    def tile(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        return self.gain * _evaluate(self.function, self.of_tables, self.x[rows], self.x[columns])


def from_function(function: Callable[..., jax.Array], x: Any) -> tuple[GramMatrix, Scalar]:
    """The matrix of a user's kernel, which sees `x` as it was given."""
    table, unit = load(x)
    x = table.dense() * unit
    of_tables = _takes_tables(function, x)
    function = Pinned(
        function, stamp(functools.partial(_evaluate, function, of_tables), x[:1], x[:1])
    )
    diagonal, some = _survey(function, of_tables, x)
    peak = lax.stop_gradient(jnp.abs(diagonal).max())
    peak = jnp.where(jnp.isfinite(diagonal).all() & (diagonal >= 0).all(), peak, jnp.nan)
    peak = peak + (peak == 0)
    if not is_traced(peak) and math.isnan(peak):
        raise InputError("the kernel's value k(x, x) is negative or not finite for some row x")
    valid = check_gram(DeviceTable(some / peak, dtype=table.dtype))
    unit = (peak if is_traced(peak) else float(peak)) ** 0.5 * valid
    return _Function(x, 1 / peak, diagonal / peak, function, of_tables), unit


def _evaluate(function: Callable[..., Any], of_tables: bool, a: jax.Array, b: jax.Array) -> Any:
    if not of_tables:
        function = jax.vmap(jax.vmap(function, (None, 0)), (0, None))
    with jax.default_matmul_precision("highest"):
        return jnp.asarray(function(a, b), a.dtype)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _survey(function: Callable[..., Any], of_tables: bool, x: jax.Array) -> tuple[Any, Any]:
    """The diagonal, and the matrix of some evenly spaced rows."""
    gram = functools.partial(_evaluate, function, of_tables)
    some = x[:: -(-len(x) // _CHECKED_ROWS)]
    return jax.vmap(lambda row: gram(row, row)[0, 0])(x[:, None]), gram(some, some)


def _takes_tables(function: Callable[..., Any], x: jax.Array) -> bool:
    a, b = (jax.ShapeDtypeStruct((rows, x.shape[1]), x.dtype) for rows in (2, 3))
    for of_tables in (True, False):
        try:
            shape = jax.eval_shape(functools.partial(_evaluate, function, of_tables), a, b).shape
        except (TypeError, ValueError, IndexError) as error:
            cause = str(error).partition("\n")[0]
        else:
            if shape == (2, 3):
                return of_tables
            cause = f"for two rows it gave shape {shape[2:]}"
    raise InputError(
        "a kernel must be written with jax.numpy, and map two rows to a number or two tables to a "
        f"matrix ({cause}); otherwise compute the matrix and use Kernel('precomputed')"
    )
