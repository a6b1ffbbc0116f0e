"""Equinox: train inside a class, so that the class's bounds apply to the trained model."""

import equinox as eqx
import jax
import optax
from noisy_digits import test_x, test_y, x, y

import jaxrc

RADIUS = 5.0
optimizer = optax.chain(
    optax.adam(1e-2), jaxrc.training.keep_inside(jaxrc.sets.PerLeaf(jaxrc.sets.Ball(RADIUS)))
)


def objective(model: eqx.nn.MLP) -> jax.Array:
    """The mean cross-entropy."""
    return optax.softmax_cross_entropy_with_integer_labels(jax.vmap(model)(x), y).mean()


@eqx.filter_jit
def step(model: eqx.nn.MLP, state: optax.OptState) -> tuple[eqx.nn.MLP, optax.OptState]:
    """One update, which lands inside the class."""
    grads = eqx.filter_grad(objective)(model)
    updates, state = optimizer.update(grads, state, eqx.filter(model, eqx.is_array))
    return eqx.apply_updates(model, updates), state


model = eqx.nn.MLP(64, 10, 64, 1, use_bias=False, use_final_bias=False, key=jax.random.key(0))
state = optimizer.init(eqx.filter(model, eqx.is_array))
for _ in range(200):
    model, state = step(model, state)

error = (jax.vmap(model)(test_x).argmax(1) != test_y).mean()
upper = jaxrc.estimate(jaxrc.MLP(64, RADIUS, outputs=10).upper(), x, key=0)
print(f"test error {error:.1%}; complexity of the class that holds the model {upper}")
