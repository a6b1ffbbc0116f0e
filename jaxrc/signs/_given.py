"""Signs that the caller spelled out."""

import jax

from jaxrc._pytree import pytree
from jaxrc.signs._operator import Signs


@pytree
class Given(Signs):
    """Blocks of one draw, read from `values` of shape (lanes, rows)."""

    values: jax.Array

    def base(self, rows: jax.Array) -> jax.Array:
        return self.values.at[:, rows].get(mode="clip")
