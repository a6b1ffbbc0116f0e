"""The one check that a model, a kernel or a loss treats its rows apart.

jaxrc gives a user's function one row at a time, which would silently turn `x - x.mean(0)` into 0.
So the function is also run on a batch, of the real rows where there are any, and the two must
agree.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.numerics import ceil_div
from jaxrc._core.tracing import arrays_for
from jaxrc._core.types import Array


def some_rows(x: Array, most: int) -> Array:
    """About `most` rows, evenly spread, and those that hold the least and the greatest value."""
    xp = arrays_for(x)
    x = xp.asarray(x)
    if len(x) <= most:
        return x
    ends = xp.stack([x.argmin(), x.argmax()]) // (x.size // len(x))
    return xp.concatenate([x[:: ceil_div(len(x), most)], x[ends]])


def mixed(alone: Array, together: Array, share: float) -> Array:
    """Where a function's values on a batch differ from those on each row by more than rounding.

    That is `share` of the largest. One number for them all has to be a plain reduction, such as
    their mean, with no further term.
    """
    xp = arrays_for(alone, together)
    alone, together = xp.asarray(alone), xp.asarray(together)
    sizes = xp.nan_to_num(xp.abs(alone), posinf=0)
    if together.size == 1 < alone.size:
        length, soft = xp.linalg.norm(alone), xp.logaddexp.reduce(alone.ravel())
        usual = [alone.sum(), alone.max(), alone.min(), length, soft]
        usual += [alone.mean(), length / math.sqrt(alone.size), soft - math.log(alone.size)]
        return ~xp.isclose(together, xp.stack(usual), share, share * sizes.mean(), True).any()
    if together.size != alone.size:
        return xp.array(True)
    return ~xp.isclose(alone, together.reshape(alone.shape), 0, share * sizes.max(), True)


def stand_in(like: Array | jax.ShapeDtypeStruct, seed: Array, data: bool = False) -> jax.Array:
    """For a traced value: numbers on which most models are finite, and which carry a signal far.

    Matrices are of about an initialiser's size. Vectors and data are positive, as a variance or a
    logarithm's argument has to be. Integers may be indices, and are 0 or 1.
    """
    if jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key):
        return jnp.zeros(like.shape, like.dtype)
    # A plain hash compiles much faster than `jax.random`, which matters with hundreds of leaves.
    size = math.prod(like.shape)
    bits = lax.iota(np.uint32, size).reshape(like.shape) + seed * np.uint32(0x9E37_79B9)
    for odd in (0x85EB_CA6B, 0xC2B2_AE35):
        bits = (bits ^ (bits >> 15)) * np.uint32(odd)
    uniform = (bits >> 8).astype(np.float32) / 2**24
    if not jnp.issubdtype(like.dtype, jnp.floating):
        return (uniform < 0.5).astype(like.dtype)
    if data or len(like.shape) < 2:
        return (0.05 + uniform / 2).astype(like.dtype)
    return ((4 * uniform - 2) / max(size, 1) ** 0.25).astype(like.dtype)
