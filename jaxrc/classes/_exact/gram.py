"""Gram matrices that give out one tile at a time.

Each builder returns G / unit², whose entries are at most about 1, and the unit.
"""

import abc
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrc._core.apart import mixed, some_rows
from jaxrc._core.compiling import compiled
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import matmul
from jaxrc._core.pytree import pytree, static
from jaxrc._core.recording import Recording, record
from jaxrc._core.tracing import arrays_for, divisor, held, known, require
from jaxrc._core.types import Array, Scalar
from jaxrc._data.resident import DeviceMatrix, load
from jaxrc._data.scaling import as_working
from jaxrc.classes._exact.gram_checks import check_gram

_CHECKED_ROWS = 256  # of a user's kernel, before any draw
_MIXES_ROWS = (
    "the kernel's value for two rows depends on other rows, on their position or on random state: "
    "work out anything like a bandwidth or random features beforehand, outside the function"
)


class GramMatrix(abc.ABC):
    """A symmetric positive semi-definite matrix with a known `diagonal`."""

    diagonal: jax.Array

    @abc.abstractmethod
    def tile(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """The entries at `rows` (a,) and `columns` (b,), of shape (a, b)."""


@pytree
class _Stored(GramMatrix):
    table: DeviceMatrix
    diagonal: jax.Array

    def tile(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        entries = self.table.values.at[rows[:, None], columns[None]].get(mode="promise_in_bounds")
        return self.table.rescale(entries)


def precomputed(x: Array, height: int) -> tuple[GramMatrix, Scalar]:
    """`x` itself, if it passes for a Gram matrix, with zeros up to `height`."""
    if x.shape[0] != x.shape[1]:
        raise InputError(f"a precomputed Gram matrix must be square, got shape {x.shape}")
    table, unit = load(x, shape=(height, height))
    diagonal = table.rescale(jnp.diagonal(table.values))
    return _Stored(table, diagonal), unit**0.5 * check_gram(table)


@pytree
class _Polynomial(GramMatrix):
    x: jax.Array
    constant: jax.Array
    diagonal: jax.Array
    degree: int = static()

    def tile(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        return (matmul(self.x[rows], self.x[columns].T) + self.constant) ** self.degree


def polynomial(
    x: jax.Array, unit: Scalar, gamma: Scalar, coef0: Scalar, degree: int
) -> tuple[GramMatrix, Scalar]:
    """(γ⟨a, b⟩ + coef0)^degree, for a table in `unit`s."""
    squares = jnp.sum(x * x, 1)
    slope, longest = gamma**0.5 * unit, known(squares.max())
    reach = known(held(arrays_for(slope, longest, coef0).hypot(slope * longest**0.5, coef0**0.5)))
    reach = divisor(reach)
    slope, constant = slope / reach, jnp.asarray(coef0 / reach / reach, x.dtype)
    diagonal = (slope * slope * squares + constant) ** degree
    return _Polynomial(slope * x, constant, diagonal, degree), math.prod([reach] * degree)


@pytree
class _Function(GramMatrix):
    x: jax.Array
    gain: jax.Array
    diagonal: jax.Array
    pair: Recording

    def tile(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        return self.gain * _all_pairs(self.pair, self.x[rows], self.x[columns])


def from_function(
    function: Callable[..., jax.Array], data: Array, height: int
) -> tuple[GramMatrix, Scalar]:
    """The matrix of a user's kernel, which sees the data as it was given, two rows at a time."""
    x, valid = as_working(data, height)
    some = some_rows(x, _CHECKED_ROWS)
    pair, whole = recorded_kernel(function, some)
    diagonal, gram, alike = _survey(pair, whole, x, some)
    valid = (
        valid
        * require(alike, _MIXES_ROWS)
        * require(
            (jnp.isfinite(diagonal) & (diagonal >= 0)).all(),
            "the kernel's value k(x, x) is negative or not finite for some row x",
        )
    )
    peak = jnp.asarray(divisor(held(diagonal.max())))
    unit = known(peak) ** 0.5 * valid * check_gram(DeviceMatrix(gram / peak, dtype=x.dtype))
    return _Function(x, 1 / peak, diagonal / peak, pair), unit


def recorded_kernel(function: Callable[..., jax.Array], x: Array) -> tuple[Recording, Recording]:
    """The kernel of two rows, and its matrix for two tables like `x`."""

    def of_tables(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.asarray(function(a, b), a.dtype)

    def of_rows(a: jax.Array, b: jax.Array) -> jax.Array:
        return _all_pairs(of_tables, a, b)

    a, b = (jax.ShapeDtypeStruct((rows, x.shape[1]), x.dtype) for rows in (2, 3))
    for gram in (of_tables, of_rows):
        try:
            shape = jax.eval_shape(gram, a, b).shape
            if shape == (2, 3):
                pair = record(
                    lambda a, b, gram=gram: gram(a[None], b[None]).reshape(()), x[0], x[0]
                )
                return pair, record(gram, x, x, slopes=False)
            cause = f"for two rows it gave shape {shape[2:]}"
        except (TypeError, ValueError, IndexError) as error:
            cause = str(error).partition("\n")[0]
    raise InputError(
        "a kernel must be written with jax.numpy, and map two rows to a number or two tables to a "
        f"matrix ({cause}); otherwise compute the matrix and use Kernel('precomputed')"
    )


def _all_pairs(pair: Callable[..., jax.Array], a: Array, b: Array) -> jax.Array:
    return jax.vmap(jax.vmap(pair, (None, 0)), (0, None))(a, b)


@compiled
def _survey(pair: Recording, whole: Recording, x: jax.Array, some: Array) -> tuple[Any, ...]:
    """The diagonal, the matrix of `some` rows, and whether the function agrees on them at once."""
    gram = _all_pairs(pair, some, some)
    return jax.vmap(pair)(x, x), gram, ~mixed(gram, whole(some, some), pair.slack).any()
