"""Flax NNX: the tangent penalty on a model with dropout, and each layer's part of it."""

import jax
import numpy as np
import optax
from flax import nnx
from noisy_digits import test_x, test_y, x, y

import jaxrc


def evaluate(model: nnx.Module, inputs: jax.Array) -> jax.Array:
    """The scores without dropout. The monitor passes a copy, and leaves the model alone."""
    model.eval()
    return model(inputs)


@nnx.jit
def step(
    model: nnx.Module, optimizer: nnx.Optimizer, inputs: jax.Array, labels: jax.Array, key: int
) -> None:
    """One update. The loss and the penalty share one forward pass, with dropout."""

    def objective(model: nnx.Module) -> jax.Array:
        scores, penalty = jaxrc.training.scores_and_penalty(
            lambda model, inputs: model(inputs), model, inputs, key=key
        )
        fit = optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()
        return fit + 0.04 * penalty

    optimizer.update(model, nnx.grad(objective)(model))


rngs, rng = nnx.Rngs(0), np.random.default_rng(0)
model = nnx.Sequential(
    nnx.Linear(64, 64, rngs=rngs),
    nnx.relu,
    nnx.Dropout(0.1, rngs=rngs),
    nnx.Linear(64, 10, rngs=rngs),
)
optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
for number in range(300):
    rows = rng.integers(len(x), size=128)
    step(model, optimizer, x[rows], y[rows], number)

found = jaxrc.training.tangent_monitor(evaluate, model, x, key=0)
error = (evaluate(nnx.clone(model), test_x).argmax(1) != test_y).mean()
print(f"test error {error:.1%}; complexity of the linearised model {found}")
for path, part in found.details.items():
    print(f"  {path:24}{part:.3f}")
