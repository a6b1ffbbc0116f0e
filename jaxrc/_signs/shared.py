"""Signs shared by groups of consecutive rows."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from jaxrc._core.device import profile
from jaxrc._core.numerics import ceil_div, even_step
from jaxrc._core.pytree import pytree, static
from jaxrc._core.types import Index
from jaxrc._signs.operator import Gram, Signs


@pytree
class Shared(Signs):
    """Row i takes the sign that `inner` gives to *group* i // `group_rows`.

    The last group may be short. Σ σ_i x_i is the signed sum of the groups' sums, so a table is
    pooled first and `inner` multiplies it at its own speed. `inner` carries no factors.
    """

    inner: Signs
    group_rows: int = static()

    @property
    def size(self) -> int:
        return self.inner.size

    @property
    def enumerated(self) -> bool:
        return self.inner.enumerated

    def base(self, rows: jax.Array) -> jax.Array:
        return self.inner.spell(rows // self.group_rows)[0]

    def spell(self, rows: jax.Array | None = None) -> jax.Array:
        rows = jnp.arange(self.rows) if rows is None else rows
        return self.inner.spell(rows // self.group_rows) * self.factor(rows)[None, None]

    def chunk_rows(self, width: int) -> int:
        groups = self.inner.chunk_rows(width)
        most = min(groups * self.group_rows, max(groups, 8 * profile().tile // width))
        return even_step(self.rows, most, self.size)

    def fold(self, chunk: jax.Array, start: Index = 0) -> jax.Array:
        # Shares add up, so a chunk may begin or end inside a group. It then touches one more run.
        run = self.size * self.group_rows
        runs = min(ceil_div(len(chunk), run) + 1, ceil_div(self.rows, run))
        first = start // self.group_rows // self.size * self.size
        rows = start + jnp.arange(len(chunk))
        weighted = chunk * self.factor(rows).astype(chunk.dtype)[:, None]
        # Shifted so that groups end at multiples of `span`, the rows pool by a plain sum.
        span, columns = min(self.group_rows, len(chunk)), chunk.shape[1]
        shift = span - jnp.minimum(span, self.group_rows - start % self.group_rows)
        groups = ceil_div(len(chunk), span) + 1
        sums = _placed(weighted, shift, groups * span).reshape(groups, span, columns).sum(1)
        place = start // self.group_rows - first
        pooled = _placed(sums, place, runs * self.size + groups)[: runs * self.size]
        return self.inner.fold(pooled, first)

    def unfold(self, shares: jax.Array) -> jax.Array:
        return self.inner.unfold(shares)

    def spread(self) -> tuple[jax.Array, jax.Array]:
        rows = jnp.arange(self.rows)
        buckets, signs = (part[rows // self.group_rows] for part in self.inner.spread())
        return buckets, signs * self.factor(rows)[:, None]

    def from_buckets(self, sums: jax.Array) -> jax.Array:
        return self.inner.from_buckets(sums)

    def quadratic(self, gram: Gram, dtype: DTypeLike) -> jax.Array:
        """The forms of `inner` on the matrix of the sums of G over pairs of groups."""

        def pooled(left: jax.Array, right: jax.Array) -> jax.Array:
            step = even_step(self.group_rows, max(1, math.isqrt(profile().tile) // len(left)))
            steps = ceil_div(self.group_rows, step)

            @jax.checkpoint
            def add(pair: Index, total: jax.Array) -> jax.Array:
                i, u = self._members(left, pair // steps * step + jnp.arange(step))
                j, v = self._members(right, pair % steps * step + jnp.arange(step))
                tile = gram(i, j) * (u[:, None] * v[None]).astype(dtype)
                return total + tile.reshape(step, len(left), step, len(right)).sum(0).sum(1)

            return lax.fori_loop(0, steps**2, add, jnp.zeros((len(left), len(right)), dtype))

        return self.inner.quadratic(pooled, dtype)

    def _members(self, groups: jax.Array, places: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The rows at `places` in each of `groups`, flat, with factors that are 0 for padding."""
        rows = groups[None] * self.group_rows + places[:, None]
        factors = jnp.where((places < self.group_rows)[:, None], self.factor(rows), 0)
        return jnp.minimum(rows, self.rows - 1).ravel(), factors.ravel()


def _placed(rows: jax.Array, first: Index, height: int) -> jax.Array:
    """`rows` from row `first` on, in a table of zeros."""
    blank = jnp.zeros((height, rows.shape[1]), rows.dtype)
    return lax.dynamic_update_slice_in_dim(blank, rows, first, 0)
