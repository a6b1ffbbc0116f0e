"""From a Flax convolutional network to a bracket on its complexity, and a certificate."""

import jax
import numpy as np
from flax import nnx

import jaxrc
from jaxrc.sets import Ball, PerLeaf


class Net(nnx.Module):
    """A convolution, ReLU, average pooling and a dense layer."""

    def __init__(self, key: jax.Array) -> None:
        rngs = nnx.Rngs(key)
        self.conv = nnx.Conv(1, 4, (3, 3), padding="VALID", use_bias=False, rngs=rngs)
        self.head = nnx.Linear(3 * 3 * 4, 1, use_bias=False, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = nnx.avg_pool(nnx.relu(self.conv(x)), (2, 2), (2, 2))
        return self.head(x.reshape(len(x), -1))


# Noisy 8 × 8 images of a bar, which lies flat or stands upright.
rng = np.random.default_rng(0)
y = rng.choice([-1, 1], 20_000)
bar = np.zeros((8, 8))
bar[3:5] = 1
x = np.where(y[:, None, None] > 0, bar, bar.T) + rng.normal(0, 0.2, (len(y), 8, 8))
x = np.float32(x[..., None])

networks = jaxrc.Parametric(lambda model, x: model(x), Net, PerLeaf(Ball(1.0)))
found = jaxrc.bracket(networks, x[:256], key=0, draws=16)
print(f"On 256 images the complexity is between {found.lower} and {found.upper}")

# The certificate needs the upper side alone, which takes no search.
ramp = jaxrc.compose(jaxrc.losses.ramp(), networks)
certificate = jaxrc.certify(ramp, x, y, key=0, loss_range=(0, 1))
print(certificate)
