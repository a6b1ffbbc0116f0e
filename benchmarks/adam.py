"""The usual recipe for a network's suprema: Adam, a projection after each step, many draws at once.

It gets the best of four learning rates, and is charged only for the time of that one.
"""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
import optax

from benchmarks import peers
from jaxrc._core.numerics import even_step
from jaxrc._core.types import PyTree
from jaxrc.bench.baseline import Contender, summary
from jaxrc.bench.models import MODELS, labels, weight_shapes
from jaxrc.bench.suite import Workload

STEPS = 300
RATES = (0.001, 0.01, 0.1, 1.0)

type Climb = Callable[[list[np.ndarray], np.ndarray, float], PyTree]
"""Maps starting weights and signs, both stacked over draws, and a rate to the best sums seen."""


def adam_jax(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """With optax, under `vmap` and `scan`."""
    if not workload.by_ascent:
        return None
    if workload.cls == "convolution" and backend == "cpu":
        return None  # XLA's convolution is so slow there that this would be no fair peer

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(None, 0, 0, None))
    def climb(x: jax.Array, weights: PyTree, signs: jax.Array, rate: float) -> jax.Array:
        adam = optax.adam(rate)

        def step(carry: PyTree, _: None) -> tuple[PyTree, jax.Array]:
            weights, state = carry
            cost, grad = jax.value_and_grad(lambda w: -signs @ MODELS[workload.cls](w, x))(weights)
            updates, state = adam.update(grad, state)
            moved = optax.apply_updates(weights, updates)
            return (
                [optax.projections.projection_l2_ball(w, workload.radius) for w in moved],
                state,
            ), -cost

        return jax.lax.scan(step, (weights, adam.init(weights)), length=STEPS)[1].max()

    # On a CPU a few draws at once stay in the cache, which was twice as fast as 32.
    batch = _card_batch(workload, x) if backend == "gpu" else 4
    return _tuned(functools.partial(climb, jax.device_put(x)), workload, len(x), batch)


def adam_torch(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """With PyTorch's fused Adam, and batched products."""
    if not workload.by_ascent:
        return None
    on_cpu = 1 if workload.cls == "convolution" else 16
    batch = _card_batch(workload, x) if backend == "gpu" else on_cpu
    return _tuned(torch_climb(workload, x, backend), workload, len(x), batch)


def torch_climb(workload: Workload, x: np.ndarray, backend: str, steps: int = STEPS) -> Climb:
    """The search of `adam_torch`."""
    import torch
    from torch.nn import functional

    tensor = functools.partial(torch.tensor, device=peers.torch_device(backend))
    side, table, margins = math.isqrt(x.shape[1]), tensor(x), tensor(labels(len(x)))

    def perceptron(
        weights: list[torch.Tensor], table: torch.Tensor, signs: torch.Tensor
    ) -> torch.Tensor:
        values = table.expand(len(signs), -1, -1)
        for layer in weights[:-1]:
            values = torch.bmm(values, layer).relu_()
        return (torch.bmm(signs[:, None], values) @ weights[-1]).ravel()

    def ramp(weights: list[torch.Tensor], table: torch.Tensor, signs: torch.Tensor) -> torch.Tensor:
        return ((1 - weights[0][..., 0] @ table.T * margins).clamp(0, 1) * signs).sum(1)

    def convolution(
        weights: list[torch.Tensor], table: torch.Tensor, signs: torch.Tensor
    ) -> torch.Tensor:
        values = table.view(-1, side, side, 1).permute(0, 3, 1, 2)  # channels last in memory
        count = len(signs)
        for depth, kernel in enumerate(weights[:-1]):  # each draw has a group of channels
            kernel = kernel.permute(0, 4, 3, 1, 2).flatten(0, 1)
            kernel = kernel.contiguous(memory_format=torch.channels_last)
            values = functional.conv2d(values, kernel, padding=1, groups=count if depth else 1)
            values = functional.max_pool2d(values, 2).relu_()
        features = values.unflatten(1, (count, -1)).permute(1, 0, 3, 4, 2).flatten(2)
        return (torch.bmm(signs[:, None], features) @ weights[-1]).ravel()

    def attention(
        weights: list[torch.Tensor], table: torch.Tensor, signs: torch.Tensor
    ) -> torch.Tensor:
        tokens, count = table.view(-1, side), len(signs)
        heads = ((tokens @ w).view(-1, side, 2, side // 2).transpose(1, 2) for w in weights[:3])
        mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2)
        values = (tokens + mixed.reshape(count, -1, side) @ weights[3]).view(count, len(table), -1)
        return (torch.bmm(signs[:, None], values) @ weights[4]).ravel()

    model = {"ramp": ramp, "convolution": convolution, "attention": attention}.get(
        workload.cls, perceptron
    )
    # On a CPU, convolutions are fastest on about as many pixels as 64 images of 28 × 28 have.
    rows = (
        max(1, 50_176 // x.shape[1])
        if (workload.cls, backend) == ("convolution", "cpu")
        else len(x)
    )

    def climb(starts: list[np.ndarray], given: np.ndarray, rate: float) -> np.ndarray:
        weights = [tensor(start, requires_grad=True) for start in starts]
        signs = tensor(given)
        best = tensor(np.full(len(given), -np.inf, np.float32))
        adam = torch.optim.Adam(weights, rate, maximize=True, fused=True)
        for _ in range(steps):
            adam.zero_grad()
            total = 0
            for piece in zip(table.split(rows), signs.split(rows, 1), strict=True):
                sums = model(weights, *piece)
                sums.sum().backward()
                total = total + sums.detach()
            adam.step()
            with torch.no_grad():
                best = torch.maximum(best, total)
                for layer in weights:
                    lengths = layer.flatten(1).norm(dim=1).view(-1, *[1] * (layer.ndim - 1))
                    layer /= (lengths / workload.radius).clamp(min=1)
        return best.cpu().numpy()

    return climb


def random_starts(workload: Workload, rng: np.random.Generator, count: int) -> list[np.ndarray]:
    """Weights on the boundary of each ball, or small ones for a loss that would be flat there."""
    size = 0.01 if workload.cls == "ramp" else workload.radius
    starts = [rng.standard_normal((count, *s), np.float32) for s in weight_shapes(workload)]
    return [
        size * w / np.sqrt(np.sum(w * w, tuple(range(1, w.ndim)), keepdims=True)) for w in starts
    ]


def _card_batch(workload: Workload, x: np.ndarray) -> int:
    """A backward pass keeps several arrays of activations, and Adam several of weights."""
    units = max(workload.hidden, default=1)
    widths = {"convolution": x.shape[1] * units, "attention": 4 * x.shape[1]}
    weights = sum(map(math.prod, weight_shapes(workload)))
    return peers.card_batch(2 * (len(x) * widths.get(workload.cls, units) + weights))


def _tuned(climb: Climb, workload: Workload, rows: int, batch: int) -> Contender:
    def run(seed: int, draws: int, rate: float) -> tuple[float, float]:
        rng, found = np.random.default_rng(seed), []
        size = even_step(draws, min(batch, workload.draws))
        for _ in range(-(-draws // size)):
            starts = random_starts(workload, rng, size)
            found.append(climb(starts, rng.choice(np.float32([-1, 1]), (size, rows)), rate))
        return summary(np.concatenate(found), rows)

    trials = 2 if batch == 1 else 16
    return functools.partial(run, rate=max(RATES, key=lambda rate: run(0, trials, rate)[0]))
