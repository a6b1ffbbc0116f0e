"""A table whose rows are spread over several devices."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrc._core.compiling import compiled
from jaxrc._core.device import host_buffer
from jaxrc._core.numerics import ceil_div, ceil_pow2
from jaxrc._core.pytree import pytree, static
from jaxrc._core.types import Array, Index, PyTree
from jaxrc._data.matrix import Matrix, Powers, Source, Visit
from jaxrc._data.resident import DeviceMatrix, Summary
from jaxrc._data.scaling import host_peak, host_rescale, unit_for, working_dtype
from jaxrc._data.stream import Stream
from jaxrc._signs import MAX_BLOCK, Signs

_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec("rows")


class ShardedRows(Source):
    """A host array, of which each device takes one range of rows."""

    def __init__(self, x: np.ndarray, devices: list[jax.Device]) -> None:
        self.x, self.shape, self.dtype = x, x.shape, x.dtype
        self.mesh = Mesh(np.array(devices), ("rows",))

    def contents(self) -> Iterator[np.ndarray]:
        return iter(Stream.of_array(self.x))

    def open(self, centre: bool) -> tuple[Matrix, float]:
        (rows, columns), dtype = self.shape, working_dtype(self.dtype)
        unit = unit_for(host_peak(self.x, centre))
        run = min(ceil_pow2(rows), MAX_BLOCK)  # a shard must start where a run of slots does
        height = run * ceil_div(rows, run * self.mesh.size)

        def shard(index: tuple[slice, ...] | None) -> np.ndarray:
            own, buffer = self.x[index], host_buffer((height, columns), dtype)
            host_rescale(own, unit, centre, buffer[: len(own)])
            buffer[len(own) :] = 0
            return buffer

        sharding = NamedSharding(self.mesh, _SPLIT)
        values = jax.make_array_from_callback((height * self.mesh.size, columns), sharding, shard)
        return _Sharded(values, dtype=dtype, mesh=self.mesh, rows=rows), unit


@pytree
class _Sharded(DeviceMatrix):
    mesh: Mesh = static(kw_only=True)
    rows: int = static(kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.values.shape[1]

    def sum(self, signs: Signs, powers: Powers, first_row: Index = 0) -> Summary:
        @self._on_shards((_WHOLE,), (_SPLIT, _WHOLE))
        def summed(own: DeviceMatrix, start: Index, signs: Signs) -> Summary:
            middle, sums = own.sum(signs, powers, start)
            return middle, lax.psum(sums, "rows")

        return summed(signs)

    def fold(
        self,
        signs: Signs,
        middle: jax.Array | None,
        column: Index,
        width: int,
        first_row: Index = 0,
    ) -> jax.Array:
        @self._on_shards((_WHOLE, _SPLIT, _WHOLE), _WHOLE)
        def summed(
            own: DeviceMatrix, start: Index, signs: Signs, middle: jax.Array | None, column: Index
        ) -> jax.Array:
            return lax.psum(own.fold(signs, middle, column, width, start), "rows")

        return summed(signs, middle, column)

    def _on_shards[T](
        self, given: tuple[PartitionSpec, ...], found: PyTree
    ) -> Callable[[Callable[..., T]], Callable[..., T]]:
        """Makes a function of a shard, its first row and more into one of just that more."""

        def wrap(work: Callable[..., T]) -> Callable[..., T]:
            def each(values: jax.Array, *more: PyTree) -> T:
                start = lax.axis_index("rows") * len(values)
                return work(DeviceMatrix(values, dtype=self.dtype), start, *more)

            mapped = jax.shard_map(
                each, mesh=self.mesh, in_specs=(_SPLIT, *given), out_specs=found, check_vma=False
            )
            return functools.partial(mapped, self.values)

        return wrap

    def survey[T](
        self, visit: Visit[T], factors: Array | None = None, packed: bool = False
    ) -> list[T]:
        return [jax.device_get(_visit(visit, self, factors))]


@compiled
def _visit[T](visit: Visit[T], matrix: _Sharded, factors: Array | None) -> T:
    found = visit(matrix.values[: matrix.rows], factors)
    return lax.with_sharding_constraint(found, NamedSharding(matrix.mesh, _WHOLE))
