"""A SciPy sparse table. Its bucket sums take time in proportion to the entries stored."""

import dataclasses
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jaxrc._core.device import rows_in_tile
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import ceil_pow2, floor_pow2
from jaxrc._data.resident import DeviceTable
from jaxrc._data.scaling import unit_for, working_dtype
from jaxrc._data.table import Measure, Shares, Source, Table, Visit, tile_width
from jaxrc._signs import Signs

T = TypeVar("T")

_SIGNS = 2**26  # the most signs held at once


class Sparse(Source):
    """A sparse matrix or array in any of SciPy's formats."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype

    def open(self, centre: bool) -> tuple[Table, float]:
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
        return _SparseTable(matrix.astype(working_dtype(self.dtype)).tocsc()), unit


@dataclasses.dataclass(frozen=True)
class _SparseTable(Table):
    matrix: Any
    on_host: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def batch(self, size: int, outputs: int) -> int:
        return floor_pow2(min(_SIGNS / self.shape[0], max(32, 128 / size)) / outputs)

    def measure(self, signs: Signs, measure: Measure[T], split: bool) -> T:
        (rows, columns), matrix = self.shape, self.matrix
        buckets, factors = map(np.asarray, _spread(signs))
        factors, weights = factors.astype(matrix.dtype, copy=False), np.abs(factors[:, 0])
        step = tile_width(signs, columns, split)
        found: list[T] = []
        for column in range(0, columns, step):
            ends = matrix.indptr[column : column + step + 1]
            width, entries = len(ends) - 1, slice(ends[0], ends[-1])
            row, value = matrix.indices[entries], matrix.data[entries]
            cell = np.repeat(np.arange(width) * signs.size, np.diff(ends)) + buckets[row]
            scatter = scipy.sparse.coo_array((value, (cell, row)), (width * signs.size, rows))
            sums = (scatter @ factors).reshape(width, signs.size, -1)
            energy = np.square(value * weights[row]).sum()
            jax.block_until_ready(found[-1:])
            found.append(_measure(measure, signs, sums, energy, column))
        return jax.tree.map(lambda *tiles: np.stack(tiles), *found)

    def survey(self, visit: Visit[T], weights: Any = None, packed: bool = False) -> list[T]:
        matrix = self.matrix.tocsr()
        if packed:  # push each row's entries to the left, and keep one zero if it has any
            stored = np.diff(matrix.indptr)
            places = np.arange(matrix.nnz) - np.repeat(matrix.indptr[:-1], stored)
            shape = (self.shape[0], min(self.shape[1], ceil_pow2(int(stored.max()) + 1)))
            matrix = scipy.sparse.csr_array((matrix.data, places, matrix.indptr), shape)
        step, found = rows_in_tile(matrix), []
        for rows in (slice(start, start + step) for start in range(0, self.shape[0], step)):
            table = DeviceTable(jnp.asarray(matrix[rows].toarray()), dtype=matrix.dtype)
            part = None if weights is None else weights[rows]
            found += jax.block_until_ready(table.survey(visit, part))
        return found

    def squares(self, weights: Any, centre: bool) -> tuple[jax.Array, jax.Array]:
        squares = self.matrix.astype(np.float64).power(2)
        weights = np.ones(self.shape[0]) if weights is None else np.square(weights)
        return jnp.asarray(weights @ squares), jnp.asarray((weights * squares.sum(1)).max())


@jax.jit
def _spread(signs: Signs) -> tuple[jax.Array, jax.Array]:
    return signs.spread()


@jax.jit
def _measure(measure: Measure[T], signs: Signs, sums: Any, energy: Any, column: Any) -> T:
    return measure(signs, Shares(signs.from_buckets(jnp.moveaxis(sums, 0, 2)), energy), column)
