"""The tangent penalty in a plain optax loop, on a network with layer normalisation.

The parameters are fitted on the sample, so the penalty is a regulariser and no certificate.
"""

import jax
import jax.numpy as jnp
import optax
from noisy_digits import test_x, test_y, x, y

import jaxrc

Params = dict[str, jax.Array]


def apply(params: Params, inputs: jax.Array) -> jax.Array:
    """Ten scores for each image."""
    return jax.nn.relu(jax.nn.standardize(inputs @ params["hidden"])) @ params["head"]


@jax.jit
def train(strength: float, decay: float) -> jax.Array:
    """The test error after 1,000 steps on batches of 128."""
    first, second, rest = jax.random.split(jax.random.key(0), 3)
    params = {
        "hidden": jax.random.normal(first, (64, 64)) / 8,
        "head": jax.random.normal(second, (64, 10)) / 8,
    }
    optimizer = optax.chain(optax.add_decayed_weights(decay), optax.adam(3e-3))

    def objective(params: Params, key: jax.Array) -> jax.Array:
        rows = jax.random.randint(key, (128,), 0, len(x))
        inputs, labels = jnp.asarray(x)[rows], jnp.asarray(y)[rows]
        scores, complexity = jaxrc.training.scores_and_penalty(apply, params, inputs, key=key)
        fit = optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()
        return fit + strength * complexity

    def step(state: tuple, key: jax.Array) -> tuple[tuple, None]:
        params, moments = state
        updates, moments = optimizer.update(jax.grad(objective)(params, key), moments, params)
        return (optax.apply_updates(params, updates), moments), None

    start = params, optimizer.init(params)
    (params, _), _ = jax.lax.scan(step, start, jax.random.split(rest, 1000))
    return jnp.mean(apply(params, test_x).argmax(1) != test_y)


errors = {
    "nothing": train(0.0, 0.0),
    "weight decay": train(0.0, 0.02),
    "tangent penalty": train(0.04, 0.0),
}
for name, error in errors.items():
    print(f"{name:20}test error {error:.1%}")
