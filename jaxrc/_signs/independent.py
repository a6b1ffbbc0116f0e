"""Independent signs, 32 from each random word."""

import jax
import jax.numpy as jnp

from jaxrc._core.keys import SIGNS, Words, random_words
from jaxrc._core.numerics import ceil_div
from jaxrc._core.pytree import pytree
from jaxrc._signs.operator import Signs, from_bits


@pytree
class Independent(Signs):
    """Blocks of one draw. Block b takes bit b mod 32 of a word keyed by (b // 32, row, output).

    Packing along blocks lets any range of rows be read alone, which streaming relies on.
    """

    key: Words

    def base(self, rows: jax.Array) -> jax.Array:
        first = jnp.uint32(self.first)
        packs = first // 32 + jnp.arange(ceil_div(self.blocks, 32), dtype=jnp.uint32)
        cells = (
            jnp.uint32(rows)[None] * self.outputs
            + jnp.arange(self.outputs, dtype=jnp.uint32)[:, None]
        )
        words, _ = random_words(self.key, jnp.uint32(SIGNS) + packs[:, None, None], cells)
        bits = first % 32 + jnp.arange(min(self.blocks, 32), dtype=jnp.uint32)
        signs = from_bits(words[:, None], bits[None, :, None, None])
        return signs.reshape(-1, len(rows))[: self.lanes]
