"""A SciPy sparse table. Its bucket sums take time in proportion to the entries stored."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import ceil_pow2
from jaxrc._core.types import Array, Index, PyTree
from jaxrc._data.matrix import Matrix, Measure, Powers, Source, Visit, tile_width
from jaxrc._data.resident import DeviceMatrix
from jaxrc._data.scaling import unit_for, working_dtype
from jaxrc._signs import Signs


class Sparse(Source):
    """A sparse matrix or array in any of SciPy's formats."""

    def __init__(self, matrix: scipy.sparse.sparray) -> None:
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype

    def contents(self) -> Iterator[np.ndarray]:
        matrix = self.matrix.tocsr()
        return iter([matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data])

    def open(self, centre: bool) -> tuple[Matrix, float]:
        matrix = scipy.sparse.csr_array(self.matrix, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        stored = np.diff(matrix.indptr)
        if len(bad := np.flatnonzero(~np.isfinite(matrix.data))):
            row = np.searchsorted(matrix.indptr, bad[0], "right") - 1
            raise InputError(f"x holds NaN or infinity at row {row} (counting from 0)")
        if centre and matrix.nnz:  # a row with any zero has no offset worth removing
            first = matrix.data[np.minimum(matrix.indptr[:-1], matrix.nnz - 1)]
            matrix.data -= np.repeat(np.where(stored == self.shape[1], first, 0), stored)
        unit = unit_for(float(np.abs(matrix.data).max(initial=0)))
        matrix.data /= unit
        return _SparseMatrix(matrix.astype(working_dtype(self.dtype)).tocsc()), unit


@dataclasses.dataclass(frozen=True)
class _SparseMatrix(Matrix):
    matrix: scipy.sparse.sparray
    on_host: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def batch(self, size: int, outputs: int) -> int:
        return profile().sparse_batch(self.shape[0], size, outputs)

    def measure[T](self, signs: Signs, measure: Measure[T], split: bool, powers: Powers) -> T:
        (rows, columns), matrix = self.shape, self.matrix
        buckets, first, factors = map(np.asarray, _spread(signs))
        first = first.astype(matrix.dtype, copy=False)
        # Centring would fill the table, so the rows' means get signed sums of their own.
        middle = matrix.mean(1, np.float64) if powers.centre else np.zeros(rows)
        scatter = scipy.sparse.coo_array((middle, (buckets, np.arange(rows))), (signs.size, rows))
        shift = (scatter @ first).astype(matrix.dtype) if powers.centre else None
        summed = self._powers(powers.orders, middle, factors).astype(matrix.dtype)
        digest = _digest(signs, summed, powers=powers)
        step = tile_width(signs, columns, split)
        found: list[T] = []
        for column in range(0, columns, step):
            ends = matrix.indptr[column : column + step + 1]
            width, entries = len(ends) - 1, slice(ends[0], ends[-1])
            row, value = matrix.indices[entries], matrix.data[entries]
            cell = np.repeat(np.arange(width) * signs.size, np.diff(ends)) + buckets[row]
            scatter = scipy.sparse.coo_array((value, (cell, row)), (width * signs.size, rows))
            sums = (scatter @ first).reshape(width, signs.size, -1)
            jax.block_until_ready(found[-1:])
            found.append(_measure(measure, signs, sums, shift, digest, column))
        return jax.tree.map(lambda *tiles: np.stack(tiles), *found)

    def _powers(self, orders: int, middle: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """`Powers.of`: the sums for a table of zeros, and what each stored entry changes."""
        matrix, row = self.matrix, self.matrix.indices
        column = np.repeat(np.arange(self.shape[1]), np.diff(matrix.indptr))
        blank, stored = (middle * factors) ** 2, ((matrix.data - middle[row]) * factors[row]) ** 2
        found, blanks, entries = np.empty((orders, self.shape[1])), blank, stored
        for sums in found:
            sums[:] = blanks.sum() + np.bincount(column, entries - blanks[row], len(sums))
            blanks, entries = blanks * blank, entries * stored
        return found

    def survey[T](
        self, visit: Visit[T], factors: Array | None = None, packed: bool = False
    ) -> list[T]:
        matrix = self.matrix.tocsr()
        if packed:  # push each row's entries to the left, and keep one zero if it has any
            stored = np.diff(matrix.indptr)
            places = np.arange(matrix.nnz) - np.repeat(matrix.indptr[:-1], stored)
            shape = (self.shape[0], min(self.shape[1], ceil_pow2(int(stored.max()) + 1)))
            matrix = scipy.sparse.csr_array((matrix.data, places, matrix.indptr), shape)
        step, found = profile().rows(matrix.shape), []
        for rows in (slice(start, start + step) for start in range(0, self.shape[0], step)):
            table = DeviceMatrix(jnp.asarray(matrix[rows].toarray()), dtype=matrix.dtype)
            part = None if factors is None else factors[rows]
            found += jax.block_until_ready(table.survey(visit, part))
        return found

    def squares(self, factors: Array | None, centre: bool) -> tuple[jax.Array, jax.Array]:
        squares = self.matrix.astype(np.float64).power(2)
        factors = np.ones(self.shape[0]) if factors is None else np.square(factors)
        return jnp.asarray(factors @ squares), jnp.asarray((factors * squares.sum(1)).max())


@compiled
def _spread(signs: Signs) -> tuple[jax.Array, ...]:
    return *signs.spread(), signs.factor(jnp.arange(signs.rows))


@compiled
def _digest(signs: Signs, sums: Array, *, powers: Powers) -> PyTree:
    return powers.digest(signs, jnp.asarray(sums))


@compiled
def _measure[T](
    measure: Measure[T],
    signs: Signs,
    sums: jax.Array,
    shift: jax.Array | None,
    digest: PyTree,
    column: Index,
) -> T:
    sums = jnp.moveaxis(sums if shift is None else sums - shift[None], 0, 2)
    return measure(signs, signs.from_buckets(sums), digest, column)
