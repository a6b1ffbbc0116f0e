"""Independent multipliers: 32 signs from each random word, or one Gaussian."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxrc._core.keys import NORMALS, SIGNS, Words, random_words
from jaxrc._core.numerics import ceil_div
from jaxrc._core.pytree import pytree
from jaxrc._signs.law import GAUSSIAN
from jaxrc._signs.operator import Signs, from_bits


@pytree
class Independent(Signs):
    """Blocks of one draw. Block b takes bit b mod 32 of a word keyed by (b // 32, row, output).

    Packing along blocks lets any range of rows be read alone, which streaming relies on. A Gaussian
    block takes word b mod 2 of the pair keyed by (b // 2, row, output).
    """

    key: Words

    def base(self, rows: jax.Array) -> jax.Array:
        first = jnp.uint32(self.first)
        cells = (
            jnp.uint32(rows)[None] * self.outputs
            + jnp.arange(self.outputs, dtype=jnp.uint32)[:, None]
        )
        values = (self._normals if self.law == GAUSSIAN else self._signs)(first, cells)
        return values.reshape(-1, len(rows))[: self.lanes]

    def _signs(self, first: jax.Array, cells: jax.Array) -> jax.Array:
        packs = first // 32 + jnp.arange(ceil_div(self.blocks, 32), dtype=jnp.uint32)
        words, _ = random_words(self.key, jnp.uint32(SIGNS) + packs[:, None, None], cells)
        bits = first % 32 + jnp.arange(min(self.blocks, 32), dtype=jnp.uint32)
        return from_bits(words[:, None], bits[None, :, None, None])

    def _normals(self, first: jax.Array, cells: jax.Array) -> jax.Array:
        packs = first // 2 + jnp.arange(ceil_div(self.blocks, 2), dtype=jnp.uint32)
        pair = random_words(self.key, jnp.uint32(NORMALS) + packs[:, None, None], cells)
        words = jnp.stack(pair, 1) if self.blocks > 1 else jnp.where(first % 2 == 0, *pair)
        # The midpoints of 2²⁴ equal steps across (−1, 1), which float32 holds exactly.
        odd = (lax.bitcast_convert_type(words, jnp.int32) >> 7) | 1
        return math.sqrt(2) * lax.erf_inv(odd.astype(jnp.float32) * 2.0**-24)
