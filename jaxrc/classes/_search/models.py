"""Exact classes as models, which ascent needs once a loss stands between them and the signs."""

import math

import jax
import jax.numpy as jnp

from jaxrc._ascent import Effort, Model, Point
from jaxrc._core.numerics import common_unit, matmul
from jaxrc._core.pytree import pytree, static
from jaxrc._core.types import Index, PyTree, Scalar
from jaxrc.classes.base import Modelled
from jaxrc.sets import Ball, Set


@pytree
class _Affine(Model):
    x: jax.Array
    sets: tuple[Set, ...]
    anchor: Point
    centre: jax.Array
    scale: jax.Array
    shift: jax.Array
    outputs: int = static()

    def scores(self, point: Point, variant: Index) -> jax.Array:
        weights = rescaled(point[0], self.centre, self.scale).reshape(self.outputs, -1)
        return (matmul(weights, self.x.T) + self.shift * point[1][:, None]).T


def affine(
    x: jax.Array, unit: Scalar, weights: Set, shape: tuple[int, ...], intercept: Scalar = 0.0
) -> Modelled:
    """⟨w, x⟩ + b for w of `shape` in `weights` and |b| ≤ `intercept`, on a table in `unit`s."""
    weights.check_shape(shape)
    weights, radius = weights.unit()
    weights, centre, scale = weights.frame()
    unit, slope, shift = common_unit(radius * unit, intercept)
    outputs = math.prod(shape[:-1])
    anchor = (weights.support_point(jnp.zeros(shape, x.dtype)), jnp.zeros(outputs, x.dtype))
    centre, scale, shift = (jnp.asarray(v, x.dtype) for v in (slope * centre, slope * scale, shift))
    sets = (weights, Ball(1.0, math.inf))
    return Modelled(_Affine(x, sets, anchor, centre, scale, shift, outputs), unit)


def rescaled(w: jax.Array, centre: jax.Array, scale: jax.Array) -> jax.Array:
    """The point of a set that `w` stands for, given the centre and scale of the set's frame."""
    return jnp.broadcast_to(centre, w.shape) + jnp.broadcast_to(scale, w.shape) * w


@pytree
class _EitherSign(Model):
    x: PyTree
    sets: tuple[Set, ...]
    anchor: Point
    inner: Model

    def scores(self, point: Point, variant: Index) -> jax.Array:
        scores = self.inner.on(self.x).scores(point, variant // 2)
        return jnp.where(variant % 2, -scores, scores)

    @property
    def effort(self) -> Effort:
        return self.inner.effort

    @property
    def variants(self) -> int:
        return 2 * self.inner.variants

    @property
    def symmetric(self) -> bool:
        return True


def either_sign(model: Model) -> Model:
    """The model of F ∪ −F."""
    if model.symmetric:
        return model
    return _EitherSign(model.x, model.sets, model.anchor, model.on(None))
