"""Signs that the caller spelled out."""

from typing import Annotated

import jax
import jax.numpy as jnp

from jaxrc._core.device import profile
from jaxrc._core.pytree import pytree
from jaxrc._core.types import Array, Index
from jaxrc._signs.law import RADEMACHER, Law
from jaxrc._signs.operator import Signs


@pytree
class Given(Signs):
    """Blocks of one draw, read from `values` of shape (lanes, rows)."""

    values: jax.Array

    @classmethod
    def of(
        cls, signs: Annotated[Array, "draws rows ..."], first: Index = 0, law: Law = RADEMACHER
    ) -> "Given":
        """The draws numbered from `first`. A third axis counts the outputs."""
        blocks, rows = signs.shape[:2]
        values = jnp.asarray(signs, jnp.float32).reshape(blocks, rows, -1).swapaxes(1, 2)
        return cls(first, None, rows, values.shape[1], blocks, values.reshape(-1, rows), law=law)

    def base(self, rows: jax.Array) -> jax.Array:
        return self.values.at[:, rows].get(mode="clip")

    def chunk_rows(self, width: int) -> int:
        return self.rows if self.rows * width <= 2 * profile().tile else super().chunk_rows(width)

    def fold(self, chunk: jax.Array, start: Index = 0) -> jax.Array:
        if len(chunk) != self.rows or not isinstance(start, int):
            return super().fold(chunk, start)
        # The signs are in memory already, and gathering them would cost more than the product.
        return self._product(self.values, chunk, jnp.arange(self.rows))[None]
