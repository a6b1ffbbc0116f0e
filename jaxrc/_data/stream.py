"""A table that stays off the device and passes through it in chunks of rows."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.checks import count
from jaxrc._core.compiling import compiled
from jaxrc._core.device import host_buffer, profile
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import fold_pieces, map_pieces
from jaxrc._core.types import Array, ArrayLike, Index
from jaxrc._data.matrix import Matrix, Measure, Powers, Source, Visit, less, tile_width
from jaxrc._data.resident import DeviceMatrix
from jaxrc._data.sample import as_array, column_names
from jaxrc._data.scaling import host_peak, host_rescale, unit_for, working_dtype
from jaxrc._signs import Signs

_PIECE = 2**20  # entries to take from an array at a time


class Stream(Source):
    """Rows that arrive in chunks, as `x` for Finite and Linear. No chunk is kept.

    Args:
        chunks: Tables of any heights and one width. A list, or a function that returns a fresh
            iterator, can be read many times. A plain iterator allows one pass, which must hold all
            draws × columns signed sums: at most 2**29.
        rows: The number of rows in all.

    Example:
        >>> stream = jaxrc.Stream([[[3.0, 0.0]], [[0.0, 4.0]]], rows=2)  # two chunks of one row
        >>> round(jaxrc.estimate(jaxrc.Linear(), stream, key=0).value, 3)
        2.5
    """

    def __init__(
        self, chunks: Iterable[ArrayLike] | Callable[[], Iterable[ArrayLike]], rows: int
    ) -> None:
        if not (callable(chunks) or isinstance(chunks, Iterable)):
            raise InputError("chunks must be an iterable of tables, or a function that gives one")
        self.repeatable = not isinstance(chunks, Iterator)
        self._restart = chunks if callable(chunks) else lambda: chunks
        unread = iter(self._restart())
        given: Any = next(unread, [])
        first, self.columns = as_array("the stream", given), column_names(given)
        if first.ndim != 2:
            raise InputError(f"a chunk must have shape (rows, columns), got {first.shape}")
        self._unread: Iterator[Any] | None = itertools.chain([first], unread)
        self.shape, self.dtype = (count("rows", rows), first.shape[1]), first.dtype

    @classmethod
    def of_array(cls, x: Array) -> "Stream":
        """The rows of an array, which may be memory-mapped."""
        step = max(1, _PIECE // x.shape[1])
        return cls(lambda: (x[start : start + step] for start in range(0, len(x), step)), len(x))

    def __iter__(self) -> Iterator[np.ndarray]:
        """One pass over the chunks, checked against the declared shape."""
        unread, self._unread = self._unread, None
        if unread is None and not self.repeatable:
            raise InputError(
                "this job needs another pass over the stream, but an iterator gives only one: "
                "pass a function that returns a fresh iterator"
            )
        seen, (rows, columns) = 0, self.shape
        for chunk in unread or self._restart():
            if isinstance(chunk, Sized) and not len(chunk):
                continue
            if column_names(chunk) not in (None, self.columns):
                raise InputError("a chunk's columns differ from the first chunk's in name or order")
            chunk = np.asarray(as_array("the stream", chunk))
            if chunk.shape[1:] != (columns,):
                raise InputError(f"a chunk has shape {chunk.shape}, not {columns} columns")
            if (seen := seen + len(chunk)) > rows:
                raise InputError(f"the stream holds more than the {rows:,} rows declared")
            yield chunk
        if seen < rows:
            raise InputError(f"the stream ended after {seen:,} of the {rows:,} rows declared")

    def contents(self) -> Iterator[np.ndarray]:
        if not self.repeatable:
            raise InputError(
                "a checkpoint or several processes need to read the stream twice: pass a function "
                "that returns a fresh iterator"
            )
        return iter(self)

    def open(self, centre: bool) -> tuple[Matrix, float]:
        """The unit comes from the first rows that are not all zero, to spare a pass."""
        unread, skipped, peak = iter(self), 0, 0.0
        for chunk in unread:
            if peak := host_peak(chunk, centre, skipped):
                unread = itertools.chain([chunk], unread)
                break
            skipped += len(chunk)
        zeros = np.broadcast_to(np.zeros((), self.dtype), (skipped, self.shape[1]))
        self._unread = None if self.repeatable else itertools.chain([zeros], unread)
        return _Streamed(self, unit_for(peak), centre), unit_for(peak)


def worth_streaming(x: object) -> bool:
    """Whether `x` is better read in chunks than copied to the device whole."""
    return isinstance(x, np.ndarray) and 4 * x.size > profile().resident


class _Shares(NamedTuple):
    """What adds up over chunks of rows: `Signs.fold` and `Powers.of`."""

    sums: jax.Array
    powers: jax.Array


@dataclasses.dataclass(frozen=True)
class _Streamed(Matrix):
    """Each batch of blocks takes one pass."""

    stream: Stream
    unit: float
    centre: bool
    on_host: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stream.shape

    @property
    def repeatable(self) -> bool:
        return self.stream.repeatable

    def batch(self, size: int, outputs: int) -> int:
        return profile().stream_batch(self.shape[1], size, outputs, self.repeatable)

    def measure[T](self, signs: Signs, measure: Measure[T], split: bool, powers: Powers) -> T:
        columns = self.shape[1]
        height = signs.chunk_rows(tile_width(signs, columns, True))
        height = min(height, signs.size * max(1, 4 * profile().tile // signs.size // columns))
        powers = powers._replace(orders=max(powers.orders, 1))  # the squares check the values
        shapes = (signs.size, signs.lanes, columns), (powers.orders, columns)
        shares = _Shares(*(jnp.zeros(shape, working_dtype(self.stream.dtype)) for shape in shapes))
        for start, _, buffer in self._buffers(height):
            self._check(shares)
            shares = _add(shares, signs, buffer, start, powers=powers)
        self._check(shares)
        return _finish(measure, signs, shares, split=split, powers=powers)

    def survey[T](
        self, visit: Visit[T], factors: Array | None = None, packed: bool = False
    ) -> list[T]:
        found: list[T] = []
        for start, used, buffer in self._buffers(profile().rows(self.shape)):
            jax.block_until_ready(found[-1:])
            part = None if factors is None else factors[start : start + used]
            table = DeviceMatrix(jax.device_put(buffer[:used]), dtype=buffer.dtype)
            found += table.survey(visit, part)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found)):
            self._refuse()
        return found

    def _buffers(self, height: int) -> Iterator[tuple[int, int, np.ndarray]]:
        """(first row, rows used, rescaled rows padded with zeros).

        The host fills one buffer while the device reads the other. So the device must be done with
        a buffer before the caller asks for the one after next.
        """
        dtype = working_dtype(self.stream.dtype)
        buffer, spare = (host_buffer((height, self.shape[1]), dtype) for _ in range(2))
        start = used = 0
        for chunk in self.stream:
            while len(chunk):
                taken, chunk = chunk[: height - used], chunk[height - used :]
                host_rescale(taken, self.unit, self.centre, buffer[used : used + len(taken)])
                if (used := used + len(taken)) == height:
                    yield start, used, buffer
                    start, used, buffer, spare = start + height, 0, spare, buffer
        if used:
            buffer[used:] = 0
            yield start, used, buffer

    def _check(self, shares: _Shares) -> None:
        """Wait for the device. The sum of squares shows any NaN, infinity or overflow for free."""
        if not np.asarray(shares.powers)[0].sum(dtype=float) < np.finfo(shares.powers.dtype).max:
            self._refuse()

    def _refuse(self) -> None:
        row = 0
        for chunk in self.stream if self.stream.repeatable else ():
            host_peak(chunk, first_row=row)
            row += len(chunk)
        causes = "" if self.stream.repeatable else "NaN, infinity, or "
        raise InputError(
            f"x holds {causes}rows over 1e15 times as large as its first ones, which set the scale "
            "of a streamed table"
        )


@functools.partial(compiled, donate=(0,))
def _add(shares: _Shares, signs: Signs, rows: Array, start: Index, *, powers: Powers) -> _Shares:
    chunk = jnp.asarray(rows)
    chunk = less(chunk, powers.middle(chunk))

    def add(sums: jax.Array, column: Index, width: int) -> jax.Array:
        part = signs.fold(lax.dynamic_slice_in_dim(chunk, column, width, 1), start)
        part += lax.dynamic_slice_in_dim(sums, column, width, 2)
        return lax.dynamic_update_slice_in_dim(sums, part, column, 2)

    columns = chunk.shape[1]
    sums = fold_pieces(columns, tile_width(signs, columns, True), add, shares.sums)
    return _Shares(sums, shares.powers + powers.of(signs, chunk, start))


@compiled
def _finish[T](
    measure: Measure[T], signs: Signs, shares: _Shares, *, split: bool, powers: Powers
) -> T:
    digest = powers.digest(signs, shares.powers)

    def tile(column: Index, width: int) -> T:
        sums = lax.dynamic_slice_in_dim(shares.sums, column, width, 2)
        return measure(signs, sums, digest, column)

    columns = shares.sums.shape[2]
    return map_pieces(columns, tile_width(signs, columns, split), tile)
