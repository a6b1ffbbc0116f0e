"""A model on a few rows at a time, so that memory does not grow with the sample."""

import functools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxrc._ascent.model import Model, Point
from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.numerics import ceil_div
from jaxrc._core.products import roughly
from jaxrc._core.types import Index, PyTree

type SignRows = Annotated[jax.Array, "outputs rows"]


class Footprint(NamedTuple):
    """What one gradient of a model needs.

    Attributes:
        kept: The numbers that the scores of all the rows keep for it.
        size: The numbers in a point.
    """

    rows: int
    outputs: int
    kept: int
    size: int
    additive: bool

    @classmethod
    def of(cls, model: Model, rows: int | None = None) -> "Footprint":
        """Read it from the shapes, with no array made; for another number of `rows`, if given."""
        if rows not in (None, model.rows):
            like = jax.tree.map(
                lambda a: jax.ShapeDtypeStruct((rows, *a.shape[1:]), a.dtype), model.x
            )
            model = model.on(like)
        scores, residuals = jax.eval_shape(_linearised, model)
        # Copies of the data are among the residuals, but all runs share them.
        shared = {leaf.shape[::way] for leaf in jax.tree.leaves(model.x) for way in (1, -1)}
        kept = sum(part.size for part in residuals if part.shape not in shared) + 2 * scores.size
        rows, outputs = scores.shape
        return cls(rows, outputs, kept, model.size, model.additive)

    @property
    def work(self) -> int:
        """About the multiplications in the scores."""
        return max(self.rows * (self.size + 16), 4 * (self.kept + 6 * self.size))

    def step(self, runs: int) -> int:
        """The rows to take at once, when so many runs go side by side."""
        each = self.kept / self.rows
        return profile().search_rows(self.rows, each, self.size, runs, self.additive)

    def held(self, runs: int, points: int = 6) -> int:
        """The numbers that so many runs hold together, if each keeps so many points."""
        return runs * (self.kept * self.step(runs) // self.rows + points * self.size)


@compiled
def _linearised(model: Model) -> tuple[jax.Array, list[jax.Array]]:
    scores, pullback = jax.vjp(lambda point: model.scores(point, 0), model.anchor)
    return scores, jax.tree.leaves(pullback)


def sum_rows(
    term: Callable[..., PyTree], model: Model, step: int, signs: SignRows, *more: PyTree
) -> PyTree:
    """The sum of `term(model, signs, *more)` over pieces of `step` rows.

    The arrays of `more` have their rows last, as `signs` has. So that one program serves every
    piece, the last overlaps the one before, with signs of 0 that `term` must not count.
    """
    if step >= model.rows:
        return term(model, signs, *more)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def piece(index: Index) -> PyTree:
        start = jnp.minimum(index * step, model.rows - step)
        own, *rest = _cut((signs, *more), start, step, -1)
        own = jnp.where(start + jnp.arange(step)[None] >= index * step, own, 0)
        return term(model.on(_cut(model.x, start, step, 0)), own, *rest)

    def add(total: PyTree, index: jax.Array) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, once(index)), None

    once = jax.jit(piece)  # traced once, for the shapes and for the loop
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(once, jnp.int32(0)))
    return lax.scan(add, nothing, jnp.arange(ceil_div(model.rows, step), dtype=jnp.int32))[0]


def map_rows(function: Callable[[Model], PyTree], model: Model, step: int) -> PyTree:
    """`function(model)`, whose arrays have their rows first, worked out `step` rows at a time."""
    if step >= model.rows:
        return function(model)
    pieces = ceil_div(model.rows, step)
    starts = jnp.minimum(step * jnp.arange(pieces), model.rows - step)
    found = lax.map(lambda start: function(model.on(_cut(model.x, start, step, 0))), starts)

    def join(parts: jax.Array) -> jax.Array:
        whole = parts[:-1].reshape(-1, *parts.shape[2:])
        return jnp.concatenate([whole, parts[-1, pieces * step - model.rows :]])

    return jax.tree.map(join, found)


def each_row(function: Callable[[Model], PyTree], model: Model) -> PyTree:
    """`function` of the model on each row alone, stacked."""
    return jax.vmap(lambda row: function(model.on(jax.tree.map(lambda a: a[None], row))))(model.x)


def all_scores(model: Model, point: Point, variant: Index, step: int) -> jax.Array:
    """`model.scores`, worked out `step` rows at a time."""
    return map_rows(lambda piece: piece.scores(point, variant), model, step)


def correlation(
    model: Model, point: Point, variant: Index, signs: SignRows, step: int
) -> jax.Array:
    """Σ σ_i f(x_i), worked out `step` rows at a time."""
    sums = sum_rows(lambda piece, own: piece.sums(point, variant, own), model, step, signs)
    return model.total(sums)


def with_gradient(
    model: Model, point: Point, variant: Index, signs: SignRows, step: int, rough: bool = False
) -> tuple[jax.Array, Point]:
    """`correlation` and its gradient, in one pass over the rows if the model is additive.

    A `rough` gradient only steers a search, so three digits will do. The value keeps all of its.
    """

    def term(piece: Model, own: SignRows) -> tuple[jax.Array, Point]:
        value, pull = jax.vjp(lambda at: correlation(piece, at, variant, own, step), point)
        one = jnp.ones_like(value)
        return value, (roughly(pull, one) if rough else pull(one))[0]

    return sum_rows(term, model, step, signs) if model.additive else term(model, signs)


def _cut(arrays: PyTree, start: Index, size: int, axis: int) -> PyTree:
    return jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size, axis % a.ndim), arrays)
