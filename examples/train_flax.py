"""Flax NNX: a complexity penalty in the loss, and a monitor beside it."""

import jax
import optax
from flax import nnx
from noisy_digits import test_x, test_y, x, y

import jaxrc


class Classifier(nnx.Module):
    """Learned features under a linear head."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.body = nnx.Sequential(nnx.Linear(64, 64, rngs=rngs), nnx.relu)
        self.head = nnx.Linear(64, 10, rngs=rngs)


def objective(model: Classifier, key: jax.Array) -> tuple[jax.Array, jaxrc.Estimate]:
    """The penalised loss, and the complexity of the head."""
    features = model.body(x)
    fit = optax.softmax_cross_entropy_with_integer_labels(model.head(features), y).mean()
    head = jaxrc.training.monitor(features, model.head.kernel[...], model.head.bias[...], key=key)
    return fit + 0.5 * head.value, head


@nnx.jit
def step(model: Classifier, optimizer: nnx.Optimizer, key: jax.Array) -> jaxrc.Estimate:
    """One update."""
    grads, head = nnx.grad(objective, has_aux=True)(model, key)
    optimizer.update(model, grads)
    return head


model = Classifier(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
for key in jax.random.split(jax.random.key(0), 200):
    head = step(model, optimizer, key)

error = (model.head(model.body(test_x)).argmax(1) != test_y).mean()
print(f"test error {error:.1%}; complexity of the head {head}")
