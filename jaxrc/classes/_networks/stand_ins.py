"""Refusing a model that mixes its rows, even while JAX is tracing it.

Dropout and batch statistics belong to the program, whatever its inputs. So the program is run on
made-up numbers when it is traced: a training step raises at once, and pays nothing when it runs.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct as Like
from jax import lax

from jaxrc._ascent import Point
from jaxrc._core.compiling import KEPT, quick_options
from jaxrc._core.errors import InputError
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Array
from jaxrc.classes._networks.applying import MIXES_ROWS, faster, recorded, rows_apart

_ROWS = 16


def check_rows(
    scores: Callable[[Point, jax.Array], jax.Array], arrays: tuple[Array, ...], x: Array
) -> None:
    """Refuse `scores(arrays, x)` if its rows depend on anything but their own examples."""
    shapes, row = tuple(map(_like, arrays)), Like(x.shape[1:], x.dtype)
    some = row.update(shape=(min(max(len(x), 2), _ROWS), *row.shape))
    one = recorded(lambda arrays, row: scores(arrays, row[None])[0], shapes, row, slopes=False)
    whole = faster(recorded(scores, shapes, some, slopes=False))
    # Where the model reads a value that is being traced, that gets a stand-in too.
    leaves, tree = jax.tree.flatten((one, whole))
    unknown = tuple(_like(leaf) if is_traced(leaf) else None for leaf in leaves)
    known = [None if is_traced(leaf) else leaf for leaf in leaves]
    # Only a program that is compiled ahead of time can run inside a trace.
    given = known, np.uint32(1)
    if not np.asarray(_program(tree, unknown, shapes, some).lower(*given).compile()(*given)):
        raise InputError(MIXES_ROWS)


def _like(array: Array) -> Like:
    return Like(array.shape, array.dtype)


@functools.lru_cache(KEPT)
def _program(
    tree: jax.tree_util.PyTreeDef,
    unknown: tuple[Like | None, ...],
    shapes: tuple[Like, ...],
    some: Like,
) -> jax.stages.Wrapped:
    """The check for a `tree` of two recordings, some of whose constants are `unknown`."""

    def draw(key: jax.Array) -> Point:
        first = jax.random.key_data(key)[0]
        return tuple(_stand_in(like, first + k) for k, like in enumerate(shapes))

    # `seed` is an argument so that the compiler does not work out the stand-ins itself.
    def apart(known: list[Array | None], seed: Array) -> jax.Array:
        pairs = zip(known, unknown, strict=True)
        leaves = [leaf if like is None else _stand_in(like, seed) for leaf, like in pairs]
        one, whole = jax.tree.unflatten(tree, leaves)
        return rows_apart(one, whole, draw, _stand_in(some, seed, data=True))

    return jax.jit(apart, compiler_options=quick_options())


def _stand_in(like: Like, seed: Array, data: bool = False) -> jax.Array:
    """Numbers on which most models are finite, and which carry a signal through many layers.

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
