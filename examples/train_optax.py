"""A complexity penalty in a plain optax loop, beside weight decay and no regulariser.

The features are learned on the sample, so the penalty is a regulariser and no certificate.
"""

import jax
import jax.numpy as jnp
import optax
from noisy_digits import test_x, test_y, x, y

import jaxrc

Params = dict[str, jax.Array]


def features(params: Params, inputs: jax.Array) -> jax.Array:
    """The hidden layer."""
    return jax.nn.relu(inputs @ params["hidden"])


@jax.jit
def train(strength: float, decay: float) -> jax.Array:
    """The test error after 1,500 steps on all of the training set."""
    first, second, signs = jax.random.split(jax.random.key(0), 3)
    params = {
        "hidden": jax.random.normal(first, (64, 128)) / 8,
        "head": jax.random.normal(second, (128, 10)) / 11,
    }
    optimizer = optax.chain(optax.add_decayed_weights(decay), optax.adam(1e-2))

    def objective(params: Params, key: jax.Array) -> jax.Array:
        hidden = features(params, x)
        fit = optax.softmax_cross_entropy_with_integer_labels(hidden @ params["head"], y).mean()
        return fit + strength * jaxrc.training.penalty(hidden, params["head"], key=key)

    def step(state: tuple, key: jax.Array) -> tuple[tuple, None]:
        params, moments = state
        updates, moments = optimizer.update(jax.grad(objective)(params, key), moments, params)
        return (optax.apply_updates(params, updates), moments), None

    (params, _), _ = jax.lax.scan(
        step, (params, optimizer.init(params)), jax.random.split(signs, 1500)
    )
    return jnp.mean((features(params, test_x) @ params["head"]).argmax(1) != test_y)


errors = {
    "nothing": train(0.0, 0.0),
    "complexity penalty": train(1e-2, 0.0),
    "weight decay": train(0.0, 1e-2),
}
for name, error in errors.items():
    print(f"{name:20}test error {error:.1%}")
