"""Bounds for many score ranges at once: prove on a grid, then look each range up in constant time.

The look-up is the same for NumPy arrays and for tracers. Only the grid differs: it fits the ranges
where they are known, and otherwise covers the whole line.
"""

from dataclasses import dataclass
from types import ModuleType

import jax.numpy as jnp
import numpy as np

from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Array
from jaxrc._lipschitz.interval import Interval, point
from jaxrc._lipschitz.program import Program
from jaxrc._lipschitz.rules import NoRuleError
from jaxrc._lipschitz.subdivide import bound

_CELLS = 16384
_FEW_LABELS = 32  # up to this many distinct labels are kept exact
_LABEL_CELLS = 128
_CHUNK = 16384  # rows whose temporaries stay in cache


@dataclass(frozen=True)
class Grid:
    """Cells of 2**shift floats each, so of even relative width; those nearest 0 are merged."""

    dtype: type[np.floating]
    shift: int
    merged: int  # cells on each side of 0 that count as one
    first: int
    last: int
    lo: float
    hi: float

    @staticmethod
    def fit(
        lo: float, hi: float, floor: float, top: float, cells: int, dtype: type[np.floating]
    ) -> "Grid":
        """At most about `cells` cells over [lo, hi], fine for magnitudes from `floor` to `top`."""
        ends = _ordinals(np, np.array([max(lo, -top), min(hi, top), floor], dtype))
        start, stop, inner = (int(end) for end in ends)
        span = (
            stop - start - (min(stop, inner) - max(start, -inner) if start < inner > -stop else 0)
        )
        shift = (max(span, 0) // cells).bit_length()
        first, last = _cells(np, ends[:2], shift, inner >> shift)
        return Grid(dtype, shift, inner >> shift, int(first), int(max(first, last)), lo, hi)

    def edges(self) -> np.ndarray:
        """The ends of the cells, in float64."""
        inner = np.arange(self.first + 1, self.last + 1)
        bits = (np.abs(inner) + self.merged * (inner != 0)) << self.shift
        sizes = bits.astype(f"i{np.dtype(self.dtype).itemsize}").view(self.dtype)
        return np.clip([self.lo, *(np.sign(inner) * sizes).tolist(), self.hi], self.lo, self.hi)

    def index(self, xp: ModuleType, values: Array, *, upper: bool = False) -> Array:
        """The cell that holds each value; on an edge, the one inside a range that ends there."""
        cells = _cells(xp, _ordinals(xp, values) - int(upper), self.shift, self.merged)
        return xp.clip(cells, self.first, self.last) - self.first


def _ordinals(xp: ModuleType, values: Array) -> Array:
    bits = values.view(f"i{values.dtype.itemsize}")
    sign = bits >> (8 * values.dtype.itemsize - 1)
    return ((bits & xp.iinfo(bits.dtype).max) ^ sign) - sign


def _cells(xp: ModuleType, ordinals: Array, shift: int, merged: int) -> Array:
    cells = ordinals >> shift
    return cells - xp.clip(cells, -merged - 1, merged) + (cells >> (8 * cells.dtype.itemsize - 1))


def outward(values: Array, direction: int) -> Array:
    """Move past a few float32 roundings; for bounds that are computed or stored under a trace."""
    return values * (1 + direction * 2.0**-21 * jnp.sign(values))


def _label_rows(labels: Array) -> tuple[list[Interval], Array]:
    """Exact labels and intervals of labels, and which of them, in order, holds each label."""
    if is_traced(labels):
        exact = np.arange(-1.0, 15.0)
        grid = Grid.fit(-np.inf, np.inf, 2.0**-4, 2.0**11, _LABEL_CELLS, np.float32)
        edges = Interval(grid.edges()[:-1], grid.edges()[1:]).through(np.positive, 2.0**-22)
        labels = labels.astype(float)
        is_exact = (labels == jnp.floor(labels)) & (labels >= exact[0]) & (labels <= exact[-1])
        elsewhere = len(exact) + grid.index(jnp, labels.astype(np.float32))
        return [point(exact), edges], jnp.where(is_exact, labels.astype(np.int32) + 1, elsewhere)
    labels = np.asarray(labels)
    sample = np.unique(labels[:: max(len(labels) // 4096, 1)])
    if len(sample) <= _FEW_LABELS:
        rows = sum((labels > label for label in sample[:-1]), np.zeros(len(labels), np.int8))
        if np.array_equal(sample[rows], labels):
            return [point(sample)], rows.astype(np.intp)
    distinct = np.unique(labels).astype(np.float64)
    if len(distinct) <= _LABEL_CELLS:
        return [point(distinct)], np.searchsorted(distinct, labels)
    # Half the edges follow the labels' density; the other half keep the cells in the tails narrow.
    steps = np.linspace(0, 1, _LABEL_CELLS // 2 + 1)
    even = distinct[0] * (1 - steps) + distinct[-1] * steps
    ends = np.unique([*distinct[(steps * (len(distinct) - 1)).astype(int)], *even])
    return [Interval(ends[:-1], ends[1:])], np.searchsorted(ends[1:-1], labels)


def _fitted_grid(lo: Array, hi: Array, cells: int) -> Grid:
    sizes = np.maximum(hi, -lo)
    least, most = float(lo.min()), float(hi.max())
    top = max(most, -least)
    if top == np.inf:
        top = max(2.0**20, np.abs([lo, hi]).max(where=np.isfinite([lo, hi]), initial=0.0))
    smallest = sizes.min() or sizes.min(where=sizes > 0, initial=top)
    floor = max(min(smallest, 1.0) / 16, min(top, 1.0) * 2.0**-64)
    return Grid.fit(least, most, floor, top, cells, np.float64)


def _tabulate(program: Program, edges: np.ndarray, labels: Interval) -> np.ndarray:
    """Columns whose maxima are wanted: slope, −lo and hi."""
    exact = np.array_equal(labels.lo, labels.hi)
    edges = np.broadcast_to(edges, (len(labels.lo), len(edges)))
    try:
        # Splitting the scores cannot win back what an interval of labels loses.
        found = bound(program, edges, labels, table=True, rounds=24 if exact else 1)
    except NoRuleError:
        if exact:
            raise
        return np.full((edges[:, 1:].size, 3), np.inf)
    return np.stack([found.slope, -found.lo, found.hi], axis=1)


@np.errstate(over="ignore", invalid="ignore")
def look_up(program: Program, lo: Array, hi: Array, labels: Array | None, *, traced: bool) -> Array:
    """Rows of slope bound, lowest value and highest value, of shape (3, n); infinite if unproved.

    Raises NoRuleError where the interpreter does.
    """
    xp: ModuleType = jnp if traced else np
    label_cells, rows = [point([0.0])], None
    if program.of_residual:
        targets = xp.asarray(labels, float)
        lo, hi = lo - targets, hi - targets
    elif labels is not None:
        label_cells, rows = _label_rows(labels)
    cells = max(_CELLS * (1 + (rows is not None)) // sum(len(y.lo) for y in label_cells), 512)
    if traced:
        floor, top = (2.0**-23, 2.0**40) if cells >= _CELLS else (2.0**-8, 2.0**20)
        grid = Grid.fit(-np.inf, np.inf, floor, top, max(cells, 1024), np.float32)
        if program.of_residual or jnp.result_type(lo, hi) != np.float32:
            lo, hi = outward(lo, -1), outward(hi, 1)
        lo, hi = jnp.asarray(lo, np.float32), jnp.asarray(hi, np.float32)
    else:
        if program.of_residual:
            lo, hi = lo - np.abs(lo) * 2.0**-52, hi + np.abs(hi) * 2.0**-52
        grid = _fitted_grid(lo, hi, cells)

    edges = grid.edges()
    level: Array = np.concatenate([_tabulate(program, edges, y) for y in label_cells])
    if traced:
        padded = point(level).through(np.positive, 2.0**-22).hi
        tiny = np.finfo(np.float32).tiny  # XLA flushes smaller numbers to 0
        padded = np.where(level > 0, np.maximum(padded, tiny), np.minimum(padded, 0.0))
        level = jnp.asarray(np.maximum(padded, -3e38).astype(np.float32))

    # Level k holds the maximum of the 2**k cells from each one on; two such runs cover any range.
    width, size, levels = len(edges) - 1, len(level), [level]
    for k in range(width.bit_length() - 1):
        levels.append(xp.maximum(levels[-1], xp.roll(levels[-1], -(2**k), axis=0)))
    maxima = xp.concatenate(levels)
    depths = xp.asarray(np.frexp(np.arange(1, width + 1))[1].astype(np.intp) - 1)

    def query(part: slice) -> Array:
        start = grid.index(xp, lo[part])
        extra = xp.maximum(grid.index(xp, hi[part], upper=True) - start, 0)
        depth = xp.take(depths, extra)
        start = start + depth * size + (0 if rows is None else rows[part] * width)
        second = start + extra + 1 - (1 << depth)
        return xp.maximum(xp.take(maxima, start, axis=0), xp.take(maxima, second, axis=0)).T

    if traced:
        return query(slice(None)) * jnp.array([[1], [-1], [1]], np.float32)
    result = np.empty((3, len(lo)))
    for at in range(0, len(lo), _CHUNK):
        result[:, at : at + _CHUNK] = query(slice(at, at + _CHUNK))
    result[1] *= -1
    return result
