"""Signs that the caller spelled out."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrc._core.device import tile_elements
from jaxrc._core.numerics import matmul
from jaxrc._core.pytree import pytree
from jaxrc._signs.operator import Signs


@pytree
class Given(Signs):
    """Blocks of one draw, read from `values` of shape (lanes, rows)."""

    values: jax.Array

    def base(self, rows: jax.Array) -> jax.Array:
        return self.values.at[:, rows].get(mode="clip")

    def chunk_rows(self, width: int) -> int:
        return self.rows if self.rows * width <= 2 * tile_elements() else super().chunk_rows(width)

    def fold(self, chunk: jax.Array, start: Any = 0) -> jax.Array:
        if len(chunk) != self.rows or not isinstance(start, int):
            return super().fold(chunk, start)
        # The signs are in memory already, and gathering them would cost more than the product.
        weighted = chunk * self.weight(jnp.arange(self.rows)).astype(chunk.dtype)[:, None]
        return matmul(self.values.astype(chunk.dtype), weighted)[None]
