"""For training loops: the complexity of a linear head, and a way to stay inside a class."""

import jax
import jax.numpy as jnp
import optax

from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key
from jaxrc._core.numerics import norm
from jaxrc._core.results import Estimate
from jaxrc._core.types import Array, ArrayLike, PyTree, Scalar
from jaxrc._engine.estimate import estimate
from jaxrc.classes._exact.linear import Linear
from jaxrc.sets import Layout

__all__ = ["keep_inside", "monitor", "penalty"]


def monitor(
    features: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    key: Key,
    draws: int = 32,
    mask: ArrayLike | None = None,
) -> Estimate:
    """The complexity of one output of the heads whose norms are at most this head's.

    That is (‖weights‖ · E‖Σ σ_i features_i‖ + ‖bias‖ · E|Σ σ_i|) / n, with Euclidean norms over
    all entries. It does not change when the features shrink and the head grows to match. Features
    that were learned on the sample are not a class fixed beforehand, so it is no certificate.

    Args:
        features: (n, d), the input of the head.
        weights: The head's weights, in any layout.
        bias: The head's bias, if it has one.
        key, draws, mask: As for `estimate`.
    """
    if jnp.shape(features)[-1] not in jnp.shape(weights):
        shapes = f"{jnp.shape(weights)} cannot act on features of shape {jnp.shape(features)}"
        raise InputError(f"weights of shape {shapes}")
    radius = _length(weights)
    intercept = 0.0 if bias is None else _length(bias)
    return estimate(
        Linear(radius, intercept=intercept), features, key=key, draws=draws, signs="iid", mask=mask
    )


def penalty(
    features: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    key: Key,
    draws: int = 32,
    mask: ArrayLike | None = None,
) -> Scalar:
    """The value of `monitor`, to add to a loss. Gradients reach the features and the head."""
    return monitor(features, weights, bias, key=key, draws=draws, mask=mask).value


def keep_inside(constraint: PyTree) -> optax.GradientTransformation:
    """Change each update so that it lands on the nearest parameters that meet `constraint`.

    Put it last in `optax.chain`. `constraint` is as for `Parametric`; frozen leaves do not move.
    """

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        if params is None:
            raise InputError("keep_inside needs the parameters: call update(grads, state, params)")
        layout = Layout.of(constraint, params)
        moved = layout.gather(optax.apply_updates(params, updates))
        nearest = [each.project(array) for each, array in zip(layout.sets, moved, strict=True)]
        return optax.tree.sub(layout.scatter(nearest, params), params), state

    return optax.GradientTransformation(lambda params: optax.EmptyState(), update)


def _length(values: Array) -> jax.Array:
    values = jnp.asarray(values)
    return norm(values.astype(jnp.promote_types(values.dtype, jnp.float32)), 2)
