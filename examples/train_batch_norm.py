"""Flax Linen: the tangent penalty through batch normalisation, with its running statistics."""

import jax
import numpy as np
import optax
from flax import linen as nn
from noisy_digits import test_x, test_y, x, y

import jaxrc


class Network(nn.Module):
    @nn.compact
    def __call__(self, inputs: jax.Array, training: bool) -> jax.Array:
        for _ in range(2):
            inputs = nn.relu(nn.BatchNorm(not training)(nn.Dense(48)(inputs)))
        return nn.Dense(10)(inputs)


model, optimizer = Network(), optax.adam(3e-3)


@jax.jit
def step(carry: tuple, inputs: jax.Array, labels: jax.Array, key: int, strength: float) -> tuple:
    """One update. The loss and the penalty share one forward pass, in training mode."""
    params, state, moments = carry

    def apply(params: dict, inputs: jax.Array) -> tuple[jax.Array, dict]:
        return model.apply(state | {"params": params}, inputs, True, mutable="batch_stats")

    def objective(params: dict) -> tuple[jax.Array, dict]:
        (scores, new), penalty = jaxrc.training.scores_and_penalty(apply, params, inputs, key=key)
        fit = optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()
        return fit + strength * penalty, new

    grads, state = jax.grad(objective, has_aux=True)(params)
    updates, moments = optimizer.update(grads, moments)
    return optax.apply_updates(params, updates), state, moments


def error(strength: float, seed: int = 0) -> float:
    """On the test rows, in evaluation mode."""
    rng, state = np.random.default_rng(seed), model.init(jax.random.key(seed), x[:2], True)
    carry = (params := state.pop("params")), state, optimizer.init(params)
    for number in range(2000):
        rows = rng.integers(len(x), size=128)
        carry = step(carry, x[rows], y[rows], number, strength)
    scores = model.apply(carry[1] | {"params": carry[0]}, test_x, False)
    return float((scores.argmax(1) != test_y).mean())


errors = {"nothing": error(0.0), "tangent penalty": error(0.08)}
for name, each in errors.items():
    print(f"{name:16} test error {each:.1%}")
