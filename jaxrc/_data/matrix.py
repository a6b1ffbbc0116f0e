"""What a table offers to the linear classes, wherever its rows are kept."""

import abc
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxrc._core.device import profile, shortened
from jaxrc._core.types import Array, Index, PyTree, Scalar
from jaxrc._signs import Signs


def _nothing(signs: Signs, powers: jax.Array) -> None:
    return None


class Powers(NamedTuple):
    """What a control variate needs beside the signed sums.

    Attributes:
        orders: How many even powers of each column to sum, from the square up.
        centre: Whether each row loses its mean first, for the signed sums too.
        digest: Makes what a `Measure` gets from those sums, of shape (orders, columns).
    """

    orders: int = 0
    centre: bool = False
    digest: Callable[[Signs, jax.Array], PyTree] = _nothing

    def middle(self, chunk: jax.Array) -> jax.Array | None:
        """What each row loses, as a column, or None."""
        return chunk.mean(1, keepdims=True) if self.centre else None

    def of(self, signs: Signs, chunk: jax.Array, start: Index) -> jax.Array:
        """The sums for a centred `chunk`, which holds the rows from `start` on, with factors."""
        factor = signs.factor(start + jnp.arange(len(chunk))).astype(chunk.dtype)
        square = (chunk * factor[:, None]) ** 2
        higher = [shortened(square**order).sum(0) for order in range(2, self.orders + 1)]
        return jnp.stack([square.sum(0), *higher])


def less(values: jax.Array, middle: jax.Array | None) -> jax.Array:
    """`values` less the rows' `middle`, if there is one."""
    return values if middle is None else values - middle


type Measure[T] = Callable[[Signs, jax.Array, PyTree, Index], T]
"""Reduces `Signs.fold` of a tile of columns, given the powers' digest and the first column.

It is a pytree, so that it can go into a compiled call.
"""

type Visit[T] = Callable[[jax.Array, Array | None], T]
"""Reduces a chunk of rows, given their factors or None. Also a pytree."""


class Matrix(abc.ABC):
    """A table of finite numbers, rescaled so that they are of size about 1."""

    on_host: ClassVar[bool] = False
    """Whether the host feeds it to the device, in which case it cannot go under `jit`."""

    @property
    def repeatable(self) -> bool:
        """Whether it can be read more than once."""
        return True

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """(rows, columns)."""

    @abc.abstractmethod
    def batch(self, size: int, outputs: int) -> int:
        """How many blocks of `size` draws to multiply at once: a power of two."""

    @abc.abstractmethod
    def measure[T](self, signs: Signs, measure: Measure[T], split: bool, powers: Powers) -> T:
        """Stack `measure` over tiles of columns. There is one tile unless `split`."""

    def settled(self, signs: Signs, powers: Powers) -> "Matrix":
        """The table with what `measure` needs worked out, for signs with these factors."""
        return self

    @abc.abstractmethod
    def survey[T](
        self, visit: Visit[T], factors: Array | None = None, packed: bool = False
    ) -> list[T]:
        """`visit` each chunk of rows. With `packed`, it cares only which values a row holds."""

    def squares(self, factors: Array | None, centre: bool) -> tuple[jax.Array, jax.Array]:
        """The sum of squares of each column and the largest of any row, for weighted rows.

        `centre` allows a constant to be subtracted from each row first.
        """
        parts = self.survey(Partial(_centred_squares if centre else _squares), factors)
        columns, longest = (jnp.stack(part) for part in zip(*parts, strict=True))
        return columns.sum(0), longest.max()


class Source(abc.ABC):
    """Rows that do not come as one array. Only Finite and Linear take them."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @abc.abstractmethod
    def contents(self) -> Iterator[np.ndarray]:
        """All its numbers, for a digest: those of a dense table in order."""

    @abc.abstractmethod
    def open(self, centre: bool) -> tuple[Matrix, Scalar]:
        """The table and the unit of its entries. `centre` allows a constant off each row."""


def tile_width(signs: Signs, columns: int, split: bool) -> int:
    """The columns in one tile of signed sums."""
    return profile().columns(columns, signs.size, signs.lanes) if split else columns


def _squares(rows: jax.Array, factors: Array | None) -> tuple[jax.Array, jax.Array]:
    squares = (rows if factors is None else rows * factors[:, None]) ** 2
    return squares.sum(0), squares.sum(1).max()


def _centred_squares(rows: jax.Array, factors: Array | None) -> tuple[jax.Array, jax.Array]:
    return _squares(rows - rows.mean(1, keepdims=True), factors)
