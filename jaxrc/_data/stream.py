"""A table that stays on the host and passes through the device in chunks of rows."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np

from jaxrc._data.scaling import host_peak, host_rescale, unit_for, working_dtype
from jaxrc._data.table import DeviceTable, Shares, Table
from jaxrc._device import accelerator_bytes, host_buffer, tile_elements
from jaxrc._numerics import floor_pow2
from jaxrc.signs import Signs

T = TypeVar("T")

_SUMS = 2**25  # the most signed sums held during a pass


@dataclasses.dataclass(frozen=True)
class StreamedTable(Table):
    """Rows of `x`, rescaled as they are read. Each batch of blocks takes one pass."""

    x: np.ndarray
    unit: float
    centre: bool
    on_host: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape

    def batch(self, size: int, outputs: int) -> int:
        fits = floor_pow2(max(_SUMS, tile_elements()) / (size * outputs * self.shape[1]))
        return min(fits, max(32, 1024 // size))

    def measure(self, signs: Signs, measure: Callable[[Signs, Shares, Any], T], split: bool) -> T:
        columns = self.shape[1]
        shares = Shares.zero(signs, columns, working_dtype(self.x.dtype))
        for start, chunk in self._chunks(signs.chunk_rows(columns)):
            shares = _add(jax.block_until_ready(shares), signs, chunk, start)
        return _finish(measure, signs, shares)

    def survey(self, visit: Callable[[jax.Array, Any], T], weights: Any = None) -> list[T]:
        found: list[T] = []
        for start, chunk in self._chunks(max(1, tile_elements() // self.shape[1])):
            jax.block_until_ready(found[-1:])
            part = None if weights is None else weights[start : start + len(chunk)]
            found += DeviceTable(jax.device_put(chunk), dtype=chunk.dtype).survey(visit, part)
        return jax.block_until_ready(found)

    def _chunks(self, height: int) -> Iterator[tuple[int, np.ndarray]]:
        """Rescaled chunks with their first rows. Each is overwritten two turns later."""
        rows, columns = self.shape
        # The host fills one buffer while the device reads the other.
        buffers = [host_buffer((height, columns), working_dtype(self.x.dtype)) for _ in range(2)]
        for turn, start in enumerate(range(0, rows, height)):
            chunk = self.x[start : start + height]
            buffer = buffers[turn % 2][: len(chunk)]
            host_rescale(chunk, self.unit, self.centre, buffer)
            yield start, buffer


def worth_streaming(x: Any) -> bool:
    """Whether `x` is better read in chunks than copied to the device whole."""
    if not isinstance(x, np.ndarray):
        return False
    if accelerator_bytes():
        return 4 * x.size > accelerator_bytes() / 4
    tall = x.shape[0] >= 256 * x.shape[1]
    return x.size > (2**24 if tall else 2**27)


def stream(x: np.ndarray, centre: bool) -> tuple[StreamedTable, float]:
    """Check `x` and leave it where it is. Returns the table and the unit of its entries."""
    unit = unit_for(host_peak(x, centre))
    return StreamedTable(x, unit, centre), unit


_add = jax.jit(Shares.add, donate_argnums=0)


@jax.jit
def _finish(measure: Callable[[Signs, Shares, Any], T], signs: Signs, shares: Shares) -> T:
    return jax.tree.map(lambda leaf: leaf[None], measure(signs, shares, 0))
