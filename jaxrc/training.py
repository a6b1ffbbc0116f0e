"""For training loops: the complexity of a model or its head, and a way to stay inside a class."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key, key_words
from jaxrc._core.numerics import norm
from jaxrc._core.results import Estimate
from jaxrc._core.tracing import divisor
from jaxrc._core.types import Array, ArrayLike, PyTree, Scalar
from jaxrc._engine.bind import make_sample
from jaxrc._engine.estimate import estimate
from jaxrc.classes._exact.linear import Linear
from jaxrc.classes._networks.penalty import forward_and_value
from jaxrc.classes._networks.tangent import Tangent
from jaxrc.sets import Layout

__all__ = [
    "keep_inside",
    "monitor",
    "penalty",
    "scores_and_penalty",
    "tangent_monitor",
    "tangent_penalty",
]


def scores_and_penalty(
    apply: Callable[[PyTree, jax.Array], PyTree],
    params: PyTree,
    x: ArrayLike,
    *,
    key: Key,
    draws: int = 1,
    mask: ArrayLike | None = None,
    constraint: PyTree = None,
) -> tuple[PyTree, jax.Array]:
    """`apply(params, x)`, and the complexity of `Tangent(apply, params, constraint)` on `x`.

    By default that is Σ ‖w‖ · E‖Σ_i σ_i ∇_w apply(params, x_i)‖ / n over the arrays w of `params`,
    and gradients reach them through both factors. It is a regulariser, and no certificate. A loss
    of these scores shares a forward and a backward pass with it.

    Args:
        apply: As for `Tangent`, but it may use dropout and batch statistics, and may give a tuple
            of the scores and its new state. The model keeps its own dtypes and precision.
        params, constraint: As for `Tangent`. A Flax NNX module's state is updated, as by a call.
        x: The batch.
        key: Give each step a new one.
        draws: One is enough to train with. Time and memory grow in proportion.
        mask: True for the rows that count. The others get the scores of the first that does.

    Example:
        >>> w, x = jnp.array([3.0, 4.0]), jnp.eye(2)
        >>> scores, penalty = jaxrc.training.scores_and_penalty(lambda w, x: x @ w, w, x, key=0)
        >>> print(scores, f"{penalty:.3f}")  # ‖w‖ √2 / 2
        [3. 4.] 3.536
    """
    cls = Tangent(apply, params, constraint)
    scores, (rest, changed, value) = _forward(cls, x, key, mask, draws, shared=True)
    _update(params, changed)
    return scores if rest is None else (scores, *rest), value


def tangent_penalty(
    apply: Callable[[PyTree, jax.Array], PyTree],
    params: PyTree,
    x: ArrayLike,
    *,
    key: Key,
    draws: int = 1,
    mask: ArrayLike | None = None,
    constraint: PyTree = None,
) -> jax.Array:
    """The penalty of `scores_and_penalty` alone, for a loss that runs the model in another way.

    It changes no state. Batch normalisation has to be in training mode.

    Example:
        >>> w, x = jnp.array([3.0, 4.0]), jnp.eye(2)
        >>> print(f"{jaxrc.training.tangent_penalty(lambda w, x: x @ w, w, x, key=0):.3f}")
        3.536
    """
    _, (*_, value) = _forward(Tangent(apply, params, constraint), x, key, mask, draws, shared=False)
    return value


def tangent_monitor(
    apply: Callable[[PyTree, jax.Array], jax.Array],
    params: PyTree,
    x: ArrayLike,
    *,
    key: Key,
    draws: int = 32,
    mask: ArrayLike | None = None,
    constraint: PyTree = None,
) -> Estimate:
    """The estimate for `Tangent(apply, params, constraint)`, with each layer's part of it.

    `details` maps the path of each array of `params` to its part, and the parts add up to `value`.
    Arrays that share a set of `constraint` share a part. The arguments and, for the same key and
    draws, the value are those of `tangent_penalty`.

    Example:
        >>> params, x = {"w": jnp.array([3.0, 4.0])}, jnp.eye(2)
        >>> found = jaxrc.training.tangent_monitor(lambda p, x: x @ p["w"], params, x, key=0)
        >>> print(f"{found.details['w']:.3f}")  # ‖w‖ √2 / 2
        3.536
    """

    def measure(cls: Tangent, x: ArrayLike, key: Key, mask: ArrayLike | None) -> Estimate:
        return estimate(cls, x, key=key, draws=draws, signs="iid", mask=mask)

    found = _on_any_mesh(measure, Tangent(apply, params, constraint).itemised(), x, key, mask)
    total = divisor(sum(found.details.values()))
    parts = {name: found.value * (part / total) for name, part in found.details.items()}
    return dataclasses.replace(found, details=parts)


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

    Example:
        >>> features, weights = jnp.eye(2), jnp.array([3.0, 4.0])
        >>> round(jaxrc.training.monitor(features, weights, key=0).value, 3)  # ‖w‖ √2 / 2
        3.536
    """
    if callable(features):
        raise InputError("for a whole model, use training.tangent_penalty or tangent_monitor")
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
    """The value of `monitor`, to add to a loss. Gradients reach the features and the head.

    Example:
        >>> features, weights = jnp.eye(2), jnp.array([3.0, 4.0])
        >>> print(f"{jaxrc.training.penalty(features, weights, key=0):.3f}")  # ‖w‖ √2 / 2
        3.536
    """
    return monitor(features, weights, bias, key=key, draws=draws, mask=mask).value


def keep_inside(constraint: PyTree) -> optax.GradientTransformation:
    """Change each update so that it lands on the nearest parameters that meet `constraint`.

    Put it last in `optax.chain`. `constraint` is as for `Parametric`; frozen leaves do not move.

    Example:
        >>> ball = jaxrc.sets.Ball(2.5)
        >>> optimizer = optax.chain(optax.sgd(1.0), jaxrc.training.keep_inside(ball))
        >>> w, gradient = jnp.zeros(2), jnp.array([-3.0, -4.0])
        >>> updates, state = optimizer.update(gradient, optimizer.init(w), w)
        >>> print(optax.apply_updates(w, updates))
        [1.5 2. ]
    """

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        if params is None:
            raise InputError("keep_inside needs the parameters: call update(grads, state, params)")
        layout = Layout.of(constraint, params)
        moved = layout.gather(optax.apply_updates(params, updates))
        nearest = [each.project(array) for each, array in zip(layout.sets, moved, strict=True)]
        return optax.tree.sub(layout.scatter(nearest, params), params), state

    return optax.GradientTransformation(lambda params: optax.EmptyState(), update)


def _forward(
    cls: Tangent, x: ArrayLike, key: Key, mask: ArrayLike | None, draws: int, shared: bool
) -> PyTree:
    def both(cls: Tangent, x: ArrayLike, key: Key, mask: ArrayLike | None) -> PyTree:
        return forward_and_value(cls, *make_sample(cls, x, None, key, mask), draws, shared)

    return _on_any_mesh(both, cls, x, key, mask, like_x=True)


def _update(params: PyTree, changed: dict[int, Array]) -> None:
    """Do to `params` what `apply` did to its copy, such as counting a random key's uses."""
    holders = jax.tree.leaves(params, lambda node: hasattr(node, "set_value"))
    owners = [holder for holder in holders for _ in jax.tree.leaves(holder)]
    for number, value in changed.items():
        if not hasattr(owners[number], "set_value"):
            raise InputError(
                "apply changes params in place: return (scores, state) from it instead"
            )
        owners[number].set_value(value)


def _on_any_mesh(
    function: Callable[..., PyTree],
    cls: Tangent,
    x: ArrayLike,
    key: Key,
    mask: ArrayLike | None,
    like_x: bool = False,
) -> PyTree:
    """Leave the sharding inside `function` to the compiler, even on a mesh with explicit axes.

    The result is replicated, except that its first part has the rows of `x` if `like_x`.
    """
    if not (isinstance(x, jax.Array) and (sharding := jax.typeof(x).sharding).mesh.explicit_axes):
        return function(cls, x, key, mask)
    shared = sharding.update(spec=jax.P())
    placed = (sharding.update(spec=jax.P(sharding.spec[0])), shared) if like_x else shared
    return jax.sharding.auto_axes(function, out_sharding=placed)(cls, x, key_words(key), mask)


def _length(values: Array) -> jax.Array:
    values = jnp.asarray(values)
    return norm(values.astype(jnp.promote_types(values.dtype, jnp.float32)), 2)
