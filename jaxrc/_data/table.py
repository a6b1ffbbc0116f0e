"""What a table offers to the linear classes, wherever its rows are kept."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxrc._core.device import tile_elements
from jaxrc._core.numerics import even_step
from jaxrc._core.types import Scalar
from jaxrc._signs import Signs

T = TypeVar("T")


class Shares(NamedTuple):
    """What adds up over chunks of rows: `Signs.fold`, and the weighted sum of squares."""

    sums: jax.Array
    energy: jax.Array

    @classmethod
    def zero(cls, signs: Signs, width: int, dtype: Any) -> "Shares":
        """The shares of no rows."""
        return cls(jnp.zeros((signs.size, signs.lanes, width), dtype), jnp.zeros((), dtype))

    def add(self, signs: Signs, chunk: jax.Array, start: Any) -> "Shares":
        """These shares and those of `chunk`, which holds the rows from `start` on."""
        weight = signs.weight(start + jnp.arange(len(chunk))).astype(chunk.dtype)
        energy = jnp.sum(jnp.sum(chunk * chunk, 1) * weight * weight)
        return Shares(self.sums + signs.fold(chunk, start), self.energy + energy)


Measure: TypeAlias = Callable[[Signs, Shares, Any], T]
"""Reduces the shares of a tile of columns, given the first column. A pytree, so it can compile."""

Visit: TypeAlias = Callable[[jax.Array, Any], T]
"""Reduces a chunk of rows, given their weights or None. Also a pytree."""


class Table(abc.ABC):
    """A table of finite numbers, rescaled so that they are of size about 1."""

    on_host: ClassVar[bool] = False
    """Whether the host feeds it to the device, in which case it cannot go under `jit`."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """(rows, columns)."""

    @abc.abstractmethod
    def batch(self, size: int, outputs: int) -> int:
        """How many blocks of `size` draws to multiply at once: a power of two."""

    @abc.abstractmethod
    def measure(self, signs: Signs, measure: Measure[T], split: bool) -> T:
        """Stack `measure` over tiles of columns. There is one tile unless `split`."""

    @abc.abstractmethod
    def survey(self, visit: Visit[T], weights: Any = None, packed: bool = False) -> list[T]:
        """`visit` each chunk of rows. With `packed`, it cares only which values a row holds."""

    def squares(self, weights: Any, centre: bool) -> tuple[jax.Array, jax.Array]:
        """The sum of squares of each column and the largest of any row, for weighted rows.

        `centre` allows a constant to be subtracted from each row first.
        """
        parts = self.survey(Partial(_centred_squares if centre else _squares), weights)
        columns, longest = (jnp.stack(part) for part in zip(*parts, strict=True))
        return columns.sum(0), longest.max()


class Source(abc.ABC):
    """Rows that do not come as one array. Only Finite and Linear take them."""

    shape: tuple[int, ...]
    dtype: Any

    @abc.abstractmethod
    def open(self, centre: bool) -> tuple[Table, Scalar]:
        """The table and the unit of its entries. `centre` allows a constant off each row."""


def tile_width(signs: Signs, columns: int, split: bool) -> int:
    """The columns in one tile of signed sums."""
    most = max(32, tile_elements() // (signs.size * signs.lanes * (4 if signs.size == 1 else 1)))
    return even_step(columns, most, 16) if split else columns


def _squares(rows: jax.Array, weights: Any) -> tuple[jax.Array, jax.Array]:
    squares = (rows if weights is None else rows * weights[:, None]) ** 2
    return squares.sum(0), squares.sum(1).max()


def _centred_squares(rows: jax.Array, weights: Any) -> tuple[jax.Array, jax.Array]:
    return _squares(rows - rows.mean(1, keepdims=True), weights)
