"""Decision stumps, by one walk along each sorted column."""

import dataclasses
import math
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxrc._core.compiling import compiled
from jaxrc._core.device import host_buffer, profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.numerics import ceil_div, floor_pow2, fold_pieces, map_pieces, norm
from jaxrc._core.pytree import pytree
from jaxrc._core.tracing import arrays_for, is_traced
from jaxrc._core.types import Array, Index, Scalar
from jaxrc._data.sample import Sample
from jaxrc._signs import RADEMACHER, Signs
from jaxrc.classes.base import FunctionClass, Problem, Solver, Suprema, product_of

MAX_ENTRIES = 2**31 - 1
_USUAL_WORK = 2**35  # entries times draws, for the default number of draws


@pytree
class Stumps(FunctionClass):
    """{x ↦ ±sign(x_j − t)} over every column j and threshold t, with values ±1.

    Rows that tie stay on one side, and a threshold beyond the data gives the two constants. Only
    the order within each column matters. A convex hull has the complexity of its corners, so this
    is also that of boosted stumps whose weights add up to 1 in magnitude.

    Example:
        Stumps can give two distinct points any labels.

        >>> jaxrc.estimate(jaxrc.Stumps(), [[3.0, 0.0], [0.0, 4.0]], key=0)
        Estimate(1, unbiased, 4 exhaustive draws)
    """

    two_values = (-1.0, 1.0)
    symmetric = needs_loss = pads = any_law = True

    def bind(self, sample: Sample) -> Problem:
        x = sample.table
        if x.size > MAX_ENTRIES:
            raise InputError(f"Stumps takes up to {MAX_ENTRIES:,} entries, got shape {x.shape}")
        order = _ranked(x.T) if is_traced(x) else _ranked_on_host(np.asarray(x), sample.height)
        usual = min(max(floor_pow2(_USUAL_WORK / x.size), 256), 8192)
        return Problem(_Walks(order, sample.live), "unbiased", usual_draws=usual)

    def witness(self, sample: Sample) -> list[str | Array]:
        return ["Stumps"]


def _ranked(columns: Annotated[Array, "columns rows"]) -> Array:
    """Each column's rows in ascending order. Row i is written ~i if it ties with the next."""
    xp = arrays_for(columns)
    order = xp.argsort(columns, axis=1).astype(np.int32)
    values = xp.take_along_axis(columns, order, 1)
    tied = xp.pad(values[:, :-1] == values[:, 1:], ((0, 0), (0, 1)))
    return xp.where(tied, ~order, order)


def _ranked_on_host(x: np.ndarray, height: int) -> jax.Array:
    """Rows of padding come last, as ties, so they make no threshold."""
    rows, columns = x.shape
    order, step = host_buffer((columns, height), np.dtype(np.int32)), profile().step(columns, rows)
    for some in (slice(start, start + step) for start in range(0, columns, step)):
        order[some, :rows] = _ranked(np.ascontiguousarray(x[:, some].T))
    order[:, rows:] = ~np.arange(rows, height)
    return jax.device_put(order)


@pytree
class _Walks(Solver):
    """With T the sum of all signs and Q that above a threshold, a stump's sum is ±(2Q − T)."""

    order: Annotated[Array, "columns rows"]
    live: Array | None

    def solve(self, signs: Signs, key: Words) -> Suprema:
        plain = signs.factors is None
        signs = dataclasses.replace(signs, factors=self._times(signs.factors))
        if signs.law == RADEMACHER and not plain:
            found = _quickest(self.order, signs)
        else:
            found = _suprema(self.order, signs, whole=signs.law == RADEMACHER)
        return Suprema(found, found)

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        (columns, rows), factors = self.order.shape, self._times(factors)
        count = 2 * (_cuts(self.order) - columns + 1).astype(np.float32)
        length = math.sqrt(rows) if factors is None else norm(jnp.asarray(factors), 2)
        return {"massart": jnp.sqrt(2 * jnp.log(count)).astype(jnp.result_type(length)) * length}

    def leap(self, factors: Array | None) -> Scalar:
        return 2.0 if factors is None else 2 * jnp.abs(factors).max()

    def batch(self, size: int) -> int:
        return ceil_div(profile().walk_batch(self.order.shape[1]), floor_pow2(size))

    def seconds(self, size: int) -> float:
        return profile().walk_seconds(*self.order.shape) * size

    def _times(self, factors: Array | None) -> Array | None:
        return factors if self.live is None else product_of(self.live, factors)


def _suprema(order: Array, signs: Signs, whole: bool = False) -> jax.Array:
    """Of shape (size, blocks). If the multipliers are `whole`, short integers are twice as fast."""
    (columns, rows), real = order.shape, jax.eval_shape(signs.spell).dtype
    table = _spelled(signs, np.int8 if whole else real)
    dtype = (np.int16 if rows < 2**15 else np.int32) if whole else real
    width, height = profile().walk_tile(columns, rows, table.shape[1] * table.dtype.itemsize)

    def tile(column: Index, width: int) -> tuple[jax.Array, ...]:
        def walk(ends: tuple[jax.Array, ...], row: Index, height: int) -> tuple[jax.Array, ...]:
            part = lax.dynamic_slice(order, (jnp.int32(column), jnp.int32(row)), (width, height)).T
            steps = table.at[jnp.maximum(part, ~part)].get(mode="promise_in_bounds")
            # No sum is below −rows, or −inf, so inside a tie the restart never wins.
            floors = jnp.where(part < 0, -rows if whole else -jnp.inf, 0).astype(dtype)
            return lax.scan(_extend, ends, (steps, floors))[0]

        start: tuple[jax.Array, ...] = (jnp.zeros((width, table.shape[1]), dtype),) * 2
        return tuple(end.max(0) for end in fold_pieces(rows, height, walk, start))

    most, least = (end.max(0).astype(real) for end in map_pieces(columns, width, tile))
    total = table.sum(0, dtype).astype(real)
    return jnp.maximum(2 * most - total, 2 * least + total).reshape(signs.size, signs.blocks)


@jax.custom_jvp
def _quickest(order: Array, signs: Signs) -> jax.Array:
    """In integers if all factors that are not 0 have one size, as for masks and the 0-1 loss."""
    factors = signs.factor(jnp.arange(signs.rows))
    size, units = jnp.abs(factors).max(), dataclasses.replace(signs, factors=jnp.sign(factors))
    return lax.cond(
        ((factors == 0) | (jnp.abs(factors) == size)).all(),
        lambda: size * _suprema(order, units, whole=True),
        lambda: _suprema(order, signs),
    )


_quickest.defjvp(lambda given, changes: jax.jvp(_suprema, given, changes))


def _extend(
    ends: tuple[jax.Array, ...], row: tuple[jax.Array, jax.Array]
) -> tuple[tuple[jax.Array, ...], None]:
    """The largest Q and the largest −Q so far: each takes in one more row, or restarts at 0."""
    step, floor = row[0].astype(ends[0].dtype), row[1][:, None]
    return (jnp.maximum(ends[0] + step, floor), jnp.maximum(ends[1] - step, floor)), None


def _spelled(signs: Signs, dtype: DTypeLike) -> Annotated[jax.Array, "rows draws"]:
    """The signs of each row side by side, and then some rows of zeros."""
    draws = signs.size * signs.blocks
    step = min(profile().step(signs.rows, 16 * draws), ceil_div(signs.rows, 2))
    rows = jnp.arange(ceil_div(signs.rows, step) * step).reshape(-1, step)
    # The loop keeps the spelling out of the transposition, where it would take ten times as long.
    parts = lax.map(lambda some: signs.spell(some).reshape(draws, step).astype(dtype), rows)
    return parts.swapaxes(1, 2).reshape(-1, draws)


@compiled
def _cuts(order: Array) -> jax.Array:
    """The distinct values in all the columns. One column at a time, which bounds the memory."""
    return lax.map(lambda column: jnp.sum(column >= 0), order).sum()
