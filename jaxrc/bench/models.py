"""The models of the workloads that are searched, in plain JAX as a user would write them."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc.bench.suite import Workload


def weight_shapes(workload: Workload) -> list[tuple[int, ...]]:
    """The shape of each array of weights, with its inputs first."""
    side = math.isqrt(workload.columns)
    if workload.cls == "attention":
        return [*[(side, side)] * 4, (workload.columns, 1)]
    if workload.cls == "convolution":
        channels = (1, *workload.hidden)
        features = (side >> len(workload.hidden)) ** 2 * channels[-1]
        return [*((3, 3, *pair) for pair in itertools.pairwise(channels)), (features, 1)]
    hidden = () if workload.cls == "ramp" else workload.hidden
    return list(itertools.pairwise((workload.columns, *hidden, 1)))


def labels(rows: int) -> np.ndarray:
    """−1 and +1 in turn."""
    return np.resize(np.array([-1, 1], np.float32), rows)


def relu_network(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    """A perceptron with no biases."""
    for layer in weights[:-1]:
        x = jax.nn.relu(x @ layer)
    return x @ weights[-1][:, 0]


def ramp_loss(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    """The ramp loss of linear scores."""
    return jnp.clip(1 - labels(len(x)) * (x @ weights[0][:, 0]), 0, 1)


def convolutional_network(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    """Layers of a 3 × 3 convolution, ReLU and 2 × 2 max pooling; then a linear one."""
    side, window = math.isqrt(x.shape[1]), (1, 2, 2, 1)
    x = x.reshape(-1, side, side, 1)
    for kernel in weights[:-1]:
        x = lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )
        x = lax.reduce_window(jax.nn.relu(x), -np.inf, lax.max, window, window, "VALID")
    return x.reshape(len(x), -1) @ weights[-1][:, 0]


def attention_block(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    """Residual self-attention with two heads over the lines of an image; then a linear layer."""
    side = math.isqrt(x.shape[1])
    tokens = x.reshape(-1, side, side)
    heads = ((tokens @ w).reshape(-1, side, 2, side // 2) for w in weights[:3])
    mixed = jax.nn.dot_product_attention(*heads).reshape(tokens.shape)
    return (tokens + mixed @ weights[3]).reshape(x.shape) @ weights[4][:, 0]


MODELS = {
    "mlp": relu_network,
    "black_box": relu_network,
    "ramp": ramp_loss,
    "convolution": convolutional_network,
    "attention": attention_block,
}
