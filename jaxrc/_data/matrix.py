"""What a table offers to the linear classes, wherever its rows are kept."""

import abc
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import DTypeLike

from jaxrc._core.device import profile
from jaxrc._core.types import Array, Index, Scalar
from jaxrc._signs import Signs

T = TypeVar("T")


class Shares(NamedTuple):
    """What adds up over chunks of rows: `Signs.fold`, and the weighted sum of squares."""

    sums: jax.Array
    energy: jax.Array

    @classmethod
    def zero(cls, signs: Signs, width: int, dtype: DTypeLike) -> "Shares":
        """The shares of no rows."""
        return cls(jnp.zeros((signs.size, signs.lanes, width), dtype), jnp.zeros((), dtype))

    def add(self, signs: Signs, chunk: jax.Array, start: Index) -> "Shares":
        """These shares and those of `chunk`, which holds the rows from `start` on."""
        factor = signs.factor(start + jnp.arange(len(chunk))).astype(chunk.dtype)
        energy = jnp.sum(jnp.sum(chunk * chunk, 1) * factor * factor)
        return Shares(self.sums + signs.fold(chunk, start), self.energy + energy)


Measure: TypeAlias = Callable[[Signs, Shares, Index], T]
"""Reduces the shares of a tile of columns, given the first column. A pytree, so it can compile."""

Visit: TypeAlias = Callable[[jax.Array, Array | None], T]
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
    def measure(self, signs: Signs, measure: Measure[T], split: bool) -> T:
        """Stack `measure` over tiles of columns. There is one tile unless `split`."""

    @abc.abstractmethod
    def survey(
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
