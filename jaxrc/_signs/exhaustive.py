"""Every sign vector, in order."""

import jax
import jax.numpy as jnp

from jaxrc._core.pytree import pytree
from jaxrc._signs.operator import Signs, from_bits


@pytree
class Exhaustive(Signs):
    """Block b is the one draw whose signs are the binary digits of b.

    The first half of the blocks is enough, since each draw is also used negated.
    """

    @property
    def enumerated(self) -> bool:
        return True

    def base(self, rows: jax.Array) -> jax.Array:
        cells = rows[None, :] * self.outputs + jnp.arange(self.outputs)[:, None]
        signs = from_bits(jnp.uint32(self.indices)[:, None, None], cells[None])
        return signs.reshape(self.lanes, len(rows))
