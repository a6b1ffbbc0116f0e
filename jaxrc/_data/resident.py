"""A table on the device, multiplied by signs one tile at a time."""

from typing import TypeVar

import jax
import numpy as np
from jax import lax

from jaxrc._core.compiling import compiled
from jaxrc._core.device import host_buffer, profile
from jaxrc._core.numerics import fold_pieces, map_pieces
from jaxrc._core.pytree import pytree, static
from jaxrc._core.types import Array, Index, Scalar
from jaxrc._data.matrix import Matrix, Measure, Shares, Visit, tile_width
from jaxrc._data.scaling import device_unit, gap, host_peak, host_rescale, unit_for, working_dtype
from jaxrc._signs import Signs

T = TypeVar("T")


@pytree
class DeviceMatrix(Matrix):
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

    def rescale(self, values: jax.Array, offset: jax.Array | None = None) -> jax.Array:
        """Rescale entries taken from `values`, given their rows' `offset`."""
        values = values.astype(self.dtype) if offset is None else gap(values, offset, self.dtype)
        return values if self.gain is None else values * self.gain

    def batch(self, size: int, outputs: int) -> int:
        return profile().table_batch(self.shape[0], self.shape[1], size, outputs)

    def shares(self, signs: Signs, column: Index, width: int, first_row: Index = 0) -> Shares:
        """The shares of a tile of columns, where `values` holds the rows from `first_row` on."""

        def add(shares: Shares, row: Index, height: int) -> Shares:
            values = lax.dynamic_slice_in_dim(self.values, row, height)
            values = lax.dynamic_slice_in_dim(values, column, width, 1)
            offset = jax.tree.map(lambda o: lax.dynamic_slice_in_dim(o, row, height), self.offset)
            return shares.add(signs, self.rescale(values, offset), first_row + row)

        nothing = Shares.zero(signs, width, self.dtype)
        return fold_pieces(len(self.values), signs.chunk_rows(width), add, nothing)

    def measure(self, signs: Signs, measure: Measure[T], split: bool) -> T:
        def tile(column: Index, width: int) -> T:
            return measure(signs, self.shares(signs, column, width), column)

        return map_pieces(self.shape[1], tile_width(signs, self.shape[1], split), tile)

    def survey(
        self, visit: Visit[T], factors: Array | None = None, packed: bool = False
    ) -> list[T]:
        return [_visit(visit, self, factors)]


@compiled
def _visit(visit: Visit[T], table: DeviceMatrix, factors: Array | None) -> T:
    return visit(table.dense(), factors)


def load(x: Array, centre: bool = False) -> tuple[DeviceMatrix, Scalar]:
    """Check `x` and put it on the device. Returns the table and the unit of its entries.

    With `centre`, each row's first entry is subtracted from it, before any rounding.
    """
    dtype = working_dtype(x.dtype)
    if isinstance(x, jax.Array):
        unit = device_unit(x, centre)
        return DeviceMatrix(x, x[:, :1] if centre else None, 1 / unit, dtype), unit
    unit = unit_for(host_peak(x, centre))
    values = host_buffer(x.shape, dtype)
    host_rescale(x, unit, centre, values)
    return DeviceMatrix(jax.device_put(values), dtype=dtype), unit
