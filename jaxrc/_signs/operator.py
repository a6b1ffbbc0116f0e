"""What every batch of signs can do, and how it does so when nothing is cheaper than a product."""

import abc
import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxrc._core.device import profile
from jaxrc._core.numerics import ceil_div, even_step, matmul
from jaxrc._core.products import signs_times
from jaxrc._core.pytree import pytree, static
from jaxrc._core.types import Array, Index
from jaxrc._signs.law import RADEMACHER, Law

type Gram = Callable[[jax.Array, jax.Array], jax.Array]
"""Gives the entries of a symmetric matrix at some rows (a,) and columns (b,), as (a, b)."""


@pytree
class Signs(abc.ABC):
    """A batch of `blocks` independent blocks, each of `size` draws.

    A draw holds one sign for each example and output. A *lane* is one output of one block, and
    results have shape (size, lanes, ...), with the outputs of a block in adjacent lanes.

    Attributes:
        first: The index of the first block: a multiple of 32, or else of `blocks`, which then
            divides 32.
        factors: One for each example's signs, of shape (rows,), or None.
        law: That of the multipliers. They are called signs here even if they are Gaussian.
        stop: How many blocks the whole job has, if known. Results from there on are not used.
        controlled: Whether a control variate will be used, so that it is worth working out.
        long: Whether the job is long enough for a control that is slow to compile.
    """

    first: Index
    factors: Array | None
    rows: int = static()
    outputs: int = static()
    blocks: int = static()
    law: Law = static(default=RADEMACHER, kw_only=True)
    stop: Index | None = dataclasses.field(default=None, kw_only=True)
    controlled: bool = static(default=True, kw_only=True)
    long: bool = static(default=False, kw_only=True)

    @property
    def size(self) -> int:
        """The draws in one block."""
        return 1

    @property
    def enumerated(self) -> bool:
        """Whether the draws are half of all sign vectors, and leave the other half to −σ."""
        return False

    @property
    def lanes(self) -> int:
        """Blocks times outputs."""
        return self.blocks * self.outputs

    @property
    def indices(self) -> jax.Array:
        """The index of each block, of shape (blocks,)."""
        return self.first + jnp.arange(self.blocks, dtype=jnp.int32)

    @abc.abstractmethod
    def base(self, rows: jax.Array) -> jax.Array:
        """The first draw of each block at `rows` (r,), unweighted, of shape (lanes, r)."""

    def factor(self, rows: jax.Array) -> jax.Array:
        """The factor on each of `rows`. Rows past the end are padding and get 0."""
        if self.factors is None:
            return (rows < self.rows).astype(jnp.float32)
        return jnp.asarray(self.factors).at[rows].get(mode="fill", fill_value=0)

    def spell(self, rows: jax.Array | None = None) -> jax.Array:
        """The weighted signs at `rows` (r,), or at all of them: shape (size, lanes, r)."""
        rows = jnp.arange(self.rows) if rows is None else rows
        return (self.base(rows) * self.factor(rows)[None])[None]

    def chunk_rows(self, width: int) -> int:
        """How many rows of `width` columns to `fold` at once."""
        return profile().step(self.rows, max(self.lanes, width), 256)

    def arranged(self, table: jax.Array) -> jax.Array | None:
        """The rows in an order that `fold_arranged` reads faster, in every batch; or None."""
        return None

    def fold_arranged(self, chunk: jax.Array, start: Index) -> jax.Array:
        """`fold` for a chunk of an `arranged` table."""
        return self.fold(chunk, start)

    def fold(self, chunk: jax.Array, start: Index = 0) -> jax.Array:
        """The share of the product that comes from the table's rows `start` onward.

        Shares of disjoint chunks add up. `start` must be a multiple of `size`.
        Shapes: (r, d) -> (size, lanes, d).
        """
        rows = start + jnp.arange(len(chunk))
        return self._product(self.base(rows), chunk, rows)[None]

    def _product(self, signs: jax.Array, chunk: jax.Array, rows: jax.Array) -> jax.Array:
        """Unweighted `signs` times a `chunk` of these `rows`, which takes the factors."""
        chunk = chunk * self.factor(rows).astype(chunk.dtype)[:, None]
        if self.law == RADEMACHER:
            return signs_times(signs, chunk)
        return matmul(signs.astype(chunk.dtype), chunk)

    def unfold(self, shares: jax.Array) -> jax.Array:
        """Turn the sum of all shares into the signed sums Σ σ_i x_i, of the same shape."""
        return shares

    def spread(self) -> tuple[jax.Array, jax.Array]:
        """Each row's bucket (rows,) and weighted signs (rows, lanes), for sums made elsewhere."""
        return jnp.zeros(self.rows, jnp.int32), self.spell()[0].T

    def from_buckets(self, sums: jax.Array) -> jax.Array:
        """Turn the signed sum of each bucket into shares, of the same shape as from `fold`."""
        return sums

    def times(self, table: jax.Array) -> jax.Array:
        """Σ σ_i x_i for every draw, in one piece. Shapes: (rows, d) -> (size, lanes, d)."""
        return self.unfold(self.fold(table))

    def quadratic(self, gram: Gram, dtype: DTypeLike) -> jax.Array:
        """σᵀGσ for every draw, of shape (size, lanes), holding one tile of G at a time."""
        side = even_step(self.rows, math.isqrt(profile().tile // 8), 16)
        tiles = jnp.arange(ceil_div(self.rows, side) * side).reshape(-1, side)
        bare = dataclasses.replace(self, factors=None)
        signs = jax.vmap(bare.spell)(tiles).reshape(len(tiles), -1, side)

        def add(total: jax.Array, i: Index, j: Index, times: Index) -> jax.Array:
            tile = gram(*(jnp.minimum(tiles[k], self.rows - 1) for k in (i, j)))
            tile = tile * self.factor(tiles[j]).astype(dtype)[None]
            halves = self._product(signs[i], tile, tiles[i])
            return total + times * jnp.sum(halves * signs[j].astype(dtype), 1)

        total = fold_upper_tiles(len(tiles), add, jnp.zeros(signs.shape[1], dtype))
        return total.reshape(self.size, self.lanes)


def fold_upper_tiles(count: int, add: Callable[..., jax.Array], total: jax.Array) -> jax.Array:
    """Apply `add(total, i, j, times)` for i ≤ j < count; a tile off the diagonal counts twice."""
    if count == 1:
        return add(total, 0, 0, 1)

    @jax.checkpoint
    def step(state: tuple[jax.Array, ...], _: None) -> tuple[tuple[jax.Array, ...], None]:
        total, lost, i, j = state
        # Compensated summation: there can be millions of tiles.
        term = add(-lost, i, j, jnp.where(i == j, 1, 2).astype(total.dtype))
        grown = total + term
        i = jnp.where(j + 1 == count, i + 1, i)
        return (grown, (grown - total) - term, i, jnp.where(j + 1 == count, i, j + 1)), None

    start = (total, jnp.zeros_like(total), np.int32(0), np.int32(0))
    return lax.scan(step, start, length=count * (count + 1) // 2)[0][0]


def from_bits(words: jax.Array, positions: Index) -> jax.Array:
    """+1 where the bit of `words` at `positions` is 0 and -1 where it is 1; the two broadcast."""
    top = (words << (31 - jnp.uint32(positions))) & jnp.uint32(0x8000_0000)
    return lax.bitcast_convert_type(top | jnp.uint32(0x3F80_0000), jnp.float32)
