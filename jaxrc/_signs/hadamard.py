"""Hadamard blocks: K draws for little more than the price of one."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxrc._core.device import profile, shortened
from jaxrc._core.keys import BUCKETS, random_words
from jaxrc._core.numerics import ceil_div, ceil_pow2, floor_pow2, matmul
from jaxrc._core.pytree import pytree, static
from jaxrc._core.types import Index
from jaxrc._signs.independent import Independent
from jaxrc._signs.operator import Gram, fold_upper_tiles, from_bits

_ROUNDS = (0x9E37_79B1, 0x85EB_CA6B, 0xC2B2_AE35, 0x27D4_EB2F)


@pytree
class Hadamard(Independent):
    """Blocks of K = `buckets` draws: draw k is σ_i = s_i · (−1)^popcount(k & a_i).

    Each run of K rows is shuffled over K *slots*, and a row's bucket a_i is its slot mod K. The
    shuffle is shared by all blocks, and s is a block's own vector of independent signs, one for
    each slot. So every draw is exactly uniform, and given the shuffle, blocks are independent.
    If s is Gaussian, so is every draw, since a Gaussian does not notice a change of sign.
    The K signed sums are the Walsh-Hadamard transform of the bucket sums Σ_{a_i = j} s_i x_i.
    """

    buckets: int = static()

    @property
    def size(self) -> int:
        return self.buckets

    def slot(self, rows: jax.Array) -> jax.Array:
        """The slot of each row."""
        return self._shuffle(rows, rows // self.size, range(len(_ROUNDS)))

    def spell(self, rows: jax.Array | None = None) -> jax.Array:
        rows = jnp.arange(self.rows) if rows is None else rows
        slots = self.slot(rows)
        characters = _characters(jnp.arange(self.size), slots)
        return characters[:, None] * (self.base(slots) * self.factor(rows)[None])[None]

    def chunk_rows(self, width: int) -> int:
        each = max(self.lanes * self._inner, width)
        return profile().step(self.rows, each, 16 * self.size, self.size)

    def arranged(self, table: jax.Array) -> jax.Array:
        return table.at[self._layout(0, ceil_div(len(table), self.size))[1]].get(mode="clip")

    def fold_arranged(self, chunk: jax.Array, start: Index) -> jax.Array:
        rows = chunk.reshape(-1, self.size // self._inner, self._inner, chunk.shape[1])
        return self._fold(lambda _: rows.swapaxes(0, 1), len(chunk), start)

    def fold(self, chunk: jax.Array, start: Index = 0) -> jax.Array:
        return self._fold(lambda rows: chunk.at[rows].get(mode="clip"), len(chunk), start)

    def _fold(self, take: Callable[[jax.Array], jax.Array], height: int, start: Index) -> jax.Array:
        """`fold` for `height` rows, which `take` gives by their places in the chunk."""
        inner, outer, runs = self._inner, self.size // self._inner, ceil_div(height, self.size)
        # Rows of one outer bucket side by side: (outer, runs, inner).
        slots, rows = (
            part.reshape(runs, outer, inner).swapaxes(0, 1) for part in self._layout(start, runs)
        )
        local = rows - start
        live = jnp.where(local < height, self.factor(rows), 0)
        signs = self.base(slots.ravel()).reshape(self.lanes, *slots.shape) * live[None]
        factor = _matrix(inner)[None, :, None, None, :]
        signs = (signs.swapaxes(0, 1)[:, None] * factor).reshape(outer, -1, runs * inner)
        taken = take(local.reshape(outer, -1)).reshape(outer, runs * inner, -1)
        return matmul(signs.astype(taken.dtype), taken).reshape(self.size, self.lanes, -1)

    def unfold(self, shares: jax.Array) -> jax.Array:
        return transform(shares, self.size // self._inner)

    def spread(self) -> tuple[jax.Array, jax.Array]:
        rows = jnp.arange(self.rows)
        slots = self.slot(rows)
        return slots % self.size, (self.base(slots) * self.factor(rows)[None]).T

    def from_buckets(self, sums: jax.Array) -> jax.Array:
        runs = sums.reshape(self.size // self._inner, self._inner, -1)
        return jax.vmap(lambda run: transform(run, self._inner))(runs).reshape(sums.shape)

    def quadratic(self, gram: Gram, dtype: DTypeLike) -> jax.Array:
        """All K forms are the transform of c_m = Σ_{a_i ⊕ a_j = m} s_i s_j G_ij."""
        if self.size <= profile().dense_order:
            return super().quadratic(gram, dtype)
        side = min(self.size, floor_pow2(math.sqrt(profile().tile / self.lanes)))
        slots, rows = self._layout(0, ceil_div(self.rows, self.size))
        signs = (self.base(slots) * self.factor(rows)[None]).T.reshape(-1, side, self.lanes)
        signs, tiles = signs.astype(dtype), jnp.minimum(rows, self.rows - 1).reshape(-1, side)
        partner = jnp.arange(side)[:, None] ^ jnp.arange(side)[None]

        def add(total: jax.Array, i: Index, j: Index, times: Index) -> jax.Array:
            skewed = jnp.take_along_axis(gram(tiles[i], tiles[j]), partner, 1, mode="clip")
            terms = skewed[:, :, None] * signs[i][:, None] * signs[j][partner]
            return total.at[(i ^ j) % len(total)].add(times * shortened(terms).sum(0))

        total = jnp.zeros((self.size // side, side, self.lanes), dtype)
        total = fold_upper_tiles(len(tiles), add, total)
        return transform(total.reshape(self.size, self.lanes), self.size)

    @property
    def _inner(self) -> int:
        """The factor of the transform that is spelled out and merged into the bucket sums.

        With few rows to a bucket, that product would otherwise be too thin to run at full rate.
        Where the factor is K the block is evaluated by one dense product, with the same signs.
        """
        depth, order = ceil_pow2(ceil_div(self.rows, self.size)), profile().dense_order
        return 1 if 2 * depth >= order else min(self.size, order // depth)

    def _layout(self, start: Index, runs: int) -> tuple[jax.Array, jax.Array]:
        """The slots of `runs` runs from `start`, and the row in each; both are flat."""
        slots = start + jnp.arange(runs * self.size).reshape(runs, self.size)
        rows = self._shuffle(slots, slots[:, :1] // self.size, range(len(_ROUNDS))[::-1])
        return slots.ravel(), rows.ravel()

    def _shuffle(self, index: jax.Array, run: jax.Array, rounds: range) -> jax.Array:
        """A Feistel permutation of each run of K indices. Reversed `rounds` undo it.

        Rows taken in order would let strided data line up with the Walsh functions. The mean is
        unbiased under any permutation, so this one needs to be fast, not strong.
        """
        bits = self.size.bit_length() - 1
        low = (1 << bits // 2) - 1
        halves = (np.uint32(low), np.uint32(self.size - 1 - low))
        salt, pepper = random_words(self.key, BUCKETS, run)
        word = jnp.uint32(index)
        for turn in rounds:
            odd = np.uint32(_ROUNDS[turn])
            mixed = ((word & halves[turn % 2]) + salt) * odd
            mixed = (mixed ^ (mixed >> 15) ^ pepper) * odd
            word ^= (mixed >> 16) & halves[1 - turn % 2]
        return word.astype(index.dtype)


def transform(values: jax.Array, order: int) -> jax.Array:
    """Multiply `values`, seen as `order` rows, by the Hadamard matrix of that order.

    The matrix is a Kronecker product of small ones, each applied as a matrix product.
    """
    bits, shape, done = order.bit_length() - 1, values.shape, 1
    for left in range(ceil_div(bits, profile().dense_order.bit_length()), 0, -1):
        factor = 1 << bits // left
        matrix = jnp.broadcast_to(_matrix(factor).astype(values.dtype), (done, factor, factor))
        values = matmul(matrix, values.reshape(done, factor, -1))
        bits, done = bits - bits // left, done * factor
    return values.reshape(shape)


def _characters(draws: jax.Array, buckets: jax.Array) -> jax.Array:
    return from_bits(lax.population_count(jnp.uint32(draws[:, None] & buckets[None])), 0)


def _matrix(order: int) -> np.ndarray:
    index = np.arange(order)
    return 1 - 2 * (np.bitwise_count(index[:, None] & index) % 2).astype(np.float32)
