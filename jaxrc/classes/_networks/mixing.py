"""Refusing a model that mixes its rows, even while JAX is tracing it."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import ShapeDtypeStruct as Like
from jax import lax

from jaxrc._ascent import Point
from jaxrc._core.apart import mixed, some_rows, stand_in
from jaxrc._core.compiling import KEPT, quick_options
from jaxrc._core.jaxprs import equations, shape_of
from jaxrc._core.recording import Recording
from jaxrc._core.tracing import held, is_traced, require
from jaxrc._core.types import Array, PyTree, Scalar
from jaxrc.classes._networks.applying import faster, recorded

_ROWS, _NUMBERS = 32, 2**20  # the least to check, and what more rows may come to
MIXES_ROWS = (
    "the model's scores for an example depend on the other examples, on its position or on random "
    "state, as with batch normalisation or dropout in training mode. Switch it to evaluation: "
    "model.eval() in Flax NNX, eqx.nn.inference_mode(model) in Equinox"
)


def rows_apart(
    one: Recording, whole: Recording, draw: Callable[[jax.Array], Point], x: Array
) -> jax.Array:
    """Whether the rows of `x` score together as they do alone, at parameters `draw(key)`."""

    def differs(key: jax.Array) -> Array:
        point = draw(key)
        return mixed(jax.vmap(faster(one), (None, 0))(point, x), whole(point, x), whole.slack)

    # Rounding can tip a score over a step at one point, but hardly the same score at two.
    return (lax.map(differs, jax.random.split(jax.random.key(2), 4)).sum(0) < 2).all()


def check_rows(
    scores: Callable[[Point, jax.Array], jax.Array], arrays: tuple[Array, ...], x: Array
) -> Scalar:
    """Refuse `scores(arrays, x)` if its rows depend on anything but their own examples.

    Dropout and batch statistics show on any rows, so what is traced gets stand-ins, and a training
    step raises at once. The factor is NaN if only the real rows show it, when that step runs.
    """
    shapes = tuple(map(_like, arrays))

    def alone(row: Array | Like) -> Recording:
        return recorded(lambda arrays, row: scores(arrays, row[None])[0], shapes, row, slopes=False)

    def together(rows: Array | Like) -> Recording:
        return faster(recorded(scores, shapes, rows, slopes=False))

    one = alone(Like(x.shape[1:], x.dtype))
    each = sum(shape_of(var).size for eqn in equations(one.code.jaxpr) for var in eqn.outvars)
    some = some_rows(held(x), _ROWS if is_traced(x) else max(_ROWS, _NUMBERS // max(each, 1)))
    leaves, tree = jax.tree.flatten((one, together(_like(some)), some))
    unknown = tuple(_like(leaf) if is_traced(leaf) else None for leaf in leaves)
    given = [None if is_traced(leaf) else leaf for leaf in leaves], np.uint32(1)
    # Only a program that is compiled ahead of time can run inside a trace.
    program = _program(tree, unknown, shapes).lower(*given).compile()
    require(np.asarray(program(*given)), MIXES_ROWS)
    if not is_traced(leaves):
        return 1.0
    real = held((alone(some[0]), together(some), some))  # under shard_map their types differ
    return require(_apart(*real, lax.optimization_barrier(given[1]), shapes), MIXES_ROWS)


def _like(array: Array) -> Like:
    return Like(array.shape, array.dtype)


def _apart(
    one: Recording, whole: Recording, x: Array, seed: Array, shapes: tuple[Like, ...]
) -> jax.Array:
    """The check at made-up weights. With a constant `seed`, the compiler would work those out."""

    def draw(key: jax.Array) -> Point:
        first = jax.random.key_data(key)[0] + seed
        return tuple(stand_in(like, first + k) for k, like in enumerate(shapes))

    return rows_apart(one, whole, draw, x)


@functools.lru_cache(KEPT)
def _program(
    tree: PyTree, unknown: tuple[Like | None, ...], shapes: tuple[Like, ...]
) -> jax.stages.Wrapped:
    def apart(known: list[Array], seed: Array) -> jax.Array:
        leaves = [
            leaf if like is None else stand_in(like, seed, data=place == len(known))
            for place, (leaf, like) in enumerate(zip(known, unknown, strict=True), 1)
        ]
        one, whole, x = jax.tree.unflatten(tree, leaves)
        return _apart(one, whole, x, seed, shapes)

    return jax.jit(apart, compiler_options=quick_options())
