"""A table on the device, multiplied by signs one tile at a time."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._checks import Scalar
from jaxrc._data.scaling import device_unit, host_peak, host_rescale, unit_for, working_dtype
from jaxrc._device import host_buffer, tile_elements
from jaxrc._numerics import even_step, floor_pow2, fold_pieces, map_pieces
from jaxrc._pytree import pytree, static
from jaxrc.signs import Signs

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


class Table(abc.ABC):
    """A checked table, rescaled so that its largest entry is about 1."""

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
    def measure(self, signs: Signs, measure: Callable[[Signs, Shares, Any], T], split: bool) -> T:
        """Stack `measure(signs, shares, first column)` over tiles of columns.

        There is one tile unless `split`. `measure` is a pytree, so that it can be compiled.
        """

    @abc.abstractmethod
    def survey(self, visit: Callable[[jax.Array, Any], T], weights: Any = None) -> list[T]:
        """`visit(rows, their weights or None)` for each chunk of rows. `visit` is a pytree."""


@pytree
class DeviceTable(Table):
    """`(values - offset) * gain`, worked out tile by tile so that no second copy is made."""

    values: jax.Array
    offset: jax.Array | None = None
    gain: Scalar | None = None
    dtype: np.dtype = static(default=np.dtype(np.float32))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def dense(self) -> jax.Array:
        """The whole rescaled table."""
        return self.rescale(self.values, self.offset)

    def batch(self, size: int, outputs: int) -> int:
        rows, columns = self.shape
        if size == 1:  # enough draws to run a dense product at full rate
            return floor_pow2(tile_elements() / outputs / min(max(rows, columns, 64), 2048))
        return max(
            floor_pow2(32 / outputs),
            floor_pow2(tile_elements() / 2 / outputs / size / max(columns, 32)),
        )

    def measure(self, signs: Signs, measure: Callable[[Signs, Shares, Any], T], split: bool) -> T:
        rows, columns = self.shape

        def tile(column: Any, width: int) -> T:
            def add(shares: Shares, row: Any, height: int) -> Shares:
                values = lax.dynamic_slice(self.values, (row, column), (height, width))
                offset = jax.tree.map(
                    lambda o: lax.dynamic_slice_in_dim(o, row, height), self.offset
                )
                return shares.add(signs, self.rescale(values, offset), row)

            shares = Shares.zero(signs, width, self.dtype)
            return measure(signs, fold_pieces(rows, signs.chunk_rows(width), add, shares), column)

        most = max(32, tile_elements() // (signs.size * signs.lanes))
        return map_pieces(columns, even_step(columns, most, 16) if split else columns, tile)

    def survey(self, visit: Callable[[jax.Array, Any], T], weights: Any = None) -> list[T]:
        return [_visit(visit, self, weights)]

    def rescale(self, values: jax.Array, offset: jax.Array | None = None) -> jax.Array:
        """Rescale entries taken from `values`, given their rows' `offset`."""
        values = values.astype(self.dtype)
        values = values if offset is None else values - offset.astype(self.dtype)
        return values if self.gain is None else values * self.gain


@jax.jit
def _visit(visit: Callable[[jax.Array, Any], T], table: DeviceTable, weights: Any) -> T:
    return visit(table.dense(), weights)


def load(x: Any, centre: bool = False) -> tuple[DeviceTable, Scalar]:
    """Check `x` and put it on the device. Returns the table and the unit of its entries.

    With `centre`, each row's first entry is subtracted from it, before any rounding.
    """
    dtype = working_dtype(x.dtype)
    if isinstance(x, jax.Array):
        unit = device_unit(x, centre)
        return DeviceTable(x, x[:, :1] if centre else None, 1 / unit, dtype), unit
    unit = unit_for(host_peak(x, centre))
    values = host_buffer(x.shape, dtype)
    host_rescale(x, unit, centre, values)
    return DeviceTable(jax.device_put(values), dtype=dtype), unit
