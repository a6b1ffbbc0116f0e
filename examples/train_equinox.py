"""Equinox: the tangent penalty, while staying inside a class whose bounds then hold the model."""

import equinox as eqx
import jax
import numpy as np
import optax
from noisy_digits import test_x, test_y, x, y

import jaxrc

RADIUS = 5.0
optimizer = optax.chain(
    optax.adam(1e-2), jaxrc.training.keep_inside(jaxrc.sets.PerLeaf(jaxrc.sets.Ball(RADIUS)))
)


def apply(model: eqx.nn.MLP, inputs: jax.Array) -> jax.Array:
    """An Equinox model takes one example."""
    return jax.vmap(model)(inputs)


def objective(model: eqx.nn.MLP, inputs: jax.Array, labels: jax.Array, key: jax.Array) -> jax.Array:
    """The mean cross-entropy, with the penalty."""
    scores, complexity = jaxrc.training.scores_and_penalty(apply, model, inputs, key=key)
    return (
        optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean() + 0.01 * complexity
    )


@eqx.filter_jit
def step(
    model: eqx.nn.MLP, state: optax.OptState, *batch: jax.Array
) -> tuple[eqx.nn.MLP, optax.OptState]:
    """One update, which lands inside the class."""
    grads = eqx.filter_grad(objective)(model, *batch)
    updates, state = optimizer.update(grads, state, eqx.filter(model, eqx.is_array))
    return eqx.apply_updates(model, updates), state


model = eqx.nn.MLP(64, 10, 64, 1, use_bias=False, use_final_bias=False, key=jax.random.key(0))
state, rng = optimizer.init(eqx.filter(model, eqx.is_array)), np.random.default_rng(0)
for key in jax.random.split(jax.random.key(0), 200):
    rows = rng.integers(len(x), size=128)
    model, state = step(model, state, x[rows], y[rows], key)

error = (apply(model, test_x).argmax(1) != test_y).mean()
upper = jaxrc.estimate(jaxrc.MLP(64, RADIUS, outputs=10).upper(), x, key=0)
print(f"test error {error:.1%}; complexity of the class that holds the model {upper}")
