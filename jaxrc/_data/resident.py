"""A table on the device, multiplied by signs one tile at a time."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.compiling import compiled
from jaxrc._core.device import host_buffer, profile
from jaxrc._core.numerics import ceil_div, even_step, fold_pieces, map_pieces
from jaxrc._core.pytree import pytree, static
from jaxrc._core.types import Array, Index, PyTree, Scalar
from jaxrc._data.matrix import Matrix, Measure, Powers, Visit, less, tile_width
from jaxrc._data.padding import fill_rows, padded
from jaxrc._data.scaling import device_unit, gap, host_peak, host_rescale, unit_for, working_dtype
from jaxrc._signs import Signs

type Summary = tuple[jax.Array | None, jax.Array]
"""`Powers.middle` and `Powers.of` for a whole table."""


@pytree
class DeviceMatrix(Matrix):
    """`values * gain`, less the first column if `shifted`.

    That is worked out tile by tile, so that no second copy is made. A `settled` table has its rows'
    middles and its digest `known`, and may hold its rows as the signs have `arranged` them.
    """

    values: jax.Array
    gain: Scalar | None = None
    dtype: np.dtype = static(default=np.dtype(np.float32))
    shifted: bool = static(default=False)
    arranged: bool = static(default=False, kw_only=True)
    known: tuple[jax.Array | None, PyTree] | None = dataclasses.field(default=None, kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def dense(self) -> jax.Array:
        """The whole rescaled table."""
        return self.rescale(self.values, self.values[:, :1] if self.shifted else None)

    def rescale(self, values: jax.Array, offset: jax.Array | None = None) -> jax.Array:
        """Rescale entries taken from `values`, given their rows' first ones if `shifted`."""
        values = values.astype(self.dtype) if offset is None else gap(values, offset, self.dtype)
        return values if self.gain is None else values * self.gain

    def batch(self, size: int, outputs: int) -> int:
        return profile().table_batch(self.shape[0], self.shape[1], size, outputs)

    def settled(self, signs: Signs, powers: Powers) -> "DeviceMatrix":
        middle, digest = known = self._digested(signs, powers)
        # Rows on several devices stay where they are.
        if profile().copies(self.values.size) and type(self) is DeviceMatrix:
            values = signs.arranged(less(self.dense(), middle))
            if values is not None:
                return DeviceMatrix(values, dtype=self.dtype, known=(None, digest), arranged=True)
        return dataclasses.replace(self, known=known)

    def sum(self, signs: Signs, powers: Powers, first_row: Index = 0) -> Summary:
        """The summary, where `values` holds the rows from `first_row` on."""

        def add(summary: Summary, row: Index, height: int) -> Summary:
            middles, chunk = summary[0], self._part(row, height, 0, columns)
            if (middle := powers.middle(chunk)) is not None and middles is not None:
                middles = lax.dynamic_update_slice_in_dim(middles, middle, row, 0)
            return middles, summary[1] + powers.of(signs, less(chunk, middle), first_row + row)

        rows, columns = self.values.shape
        middles = jnp.zeros((rows, 1), self.dtype) if powers.centre else None
        nothing = middles, jnp.zeros((powers.orders, columns), self.dtype)
        return fold_pieces(rows, profile().step(rows, columns, multiple=8), add, nothing)

    def fold(
        self,
        signs: Signs,
        middle: jax.Array | None,
        column: Index,
        width: int,
        first_row: Index = 0,
    ) -> jax.Array:
        """`Signs.fold` of a tile of columns, where `values` holds the rows from `first_row` on."""

        def add(sums: jax.Array, row: Index, height: int) -> jax.Array:
            part = None if middle is None else lax.dynamic_slice_in_dim(middle, row, height)
            chunk = less(self._part(row, height, column, width), part)
            return sums + (signs.fold_arranged if self.arranged else signs.fold)(
                chunk, first_row + row
            )

        nothing = jnp.zeros((signs.size, signs.lanes, width), self.dtype)
        # Adding a chunk's shares costs as much as reading `lanes` runs of its rows.
        rows = max(signs.chunk_rows(width), even_step(len(self.values), 64 * signs.size))
        step = signs.size * ceil_div(rows, signs.size)
        return fold_pieces(len(self.values), step, add, nothing)

    def measure[T](self, signs: Signs, measure: Measure[T], split: bool, powers: Powers) -> T:
        middle, digest = self.known or self._digested(signs, powers)

        def tile(column: Index, width: int) -> T:
            return measure(signs, self.fold(signs, middle, column, width), digest, column)

        return map_pieces(self.shape[1], tile_width(signs, self.shape[1], split), tile)

    def _digested(self, signs: Signs, powers: Powers) -> tuple[jax.Array | None, PyTree]:
        if not powers.orders:
            return None, None
        middle, sums = self.sum(signs, powers)
        return middle, powers.digest(signs, sums)

    def _part(self, row: Index, height: int, column: Index, width: int) -> jax.Array:
        values = lax.dynamic_slice_in_dim(self.values, row, height)
        offset = values[:, :1] if self.shifted else None
        return self.rescale(lax.dynamic_slice_in_dim(values, column, width, 1), offset)

    def survey[T](
        self, visit: Visit[T], factors: Array | None = None, packed: bool = False
    ) -> list[T]:
        return [_visit(visit, self, factors)]


@compiled
def _visit[T](visit: Visit[T], table: DeviceMatrix, factors: Array | None) -> T:
    return visit(table.dense(), factors)


def load(
    x: Array, centre: bool = False, shape: tuple[int, ...] = (), repeat: bool = False
) -> tuple[DeviceMatrix, Scalar]:
    """Check `x` and put it on the device. Returns the table and the unit of its entries.

    With `centre`, each row's first entry is subtracted from it, before any rounding. The table
    is `padded` to `shape` on the way.
    """
    dtype = working_dtype(x.dtype)
    if isinstance(x, jax.Array):
        unit, x = device_unit(x, centre), jnp.asarray(padded(x, shape, repeat))
        return DeviceMatrix(x, 1 / unit, dtype, centre), unit
    unit = unit_for(host_peak(x, centre))
    values, (rows, columns) = host_buffer(shape + x.shape[len(shape) :], dtype), x.shape
    host_rescale(x, unit, centre, values[:rows, :columns])
    values[:rows, columns:] = 0
    return DeviceMatrix(fill_rows(values, rows, repeat), dtype=dtype), unit
