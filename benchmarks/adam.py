"""The usual recipe for a network's suprema: Adam, a projection after each step, many draws at once.

It gets the best of three learning rates, and is charged only for the time of that one.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from jaxrc.bench.baseline import Contender, summary
from jaxrc.bench.suite import Workload
from jaxrc.bench.workloads import layer_shapes, relu_network

STEPS = 300
RATES = (0.01, 0.1, 1.0)
GPU_BATCH = 1024

Climb = Callable[[list[np.ndarray], np.ndarray, float], Any]
"""Maps starting weights and signs, both stacked over draws, and a rate to the best sums seen."""


def adam_jax(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """With optax, under `vmap` and `scan`."""

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(None, 0, 0, None))
    def climb(x: jax.Array, weights: Any, signs: jax.Array, rate: float) -> jax.Array:
        adam = optax.adam(rate)

        def step(carry: Any, _: None) -> tuple[Any, jax.Array]:
            weights, state = carry
            cost, grad = jax.value_and_grad(lambda w: -signs @ relu_network(w, x))(weights)
            updates, state = adam.update(grad, state)
            moved = optax.apply_updates(weights, updates)
            return ([optax.projections.projection_l2_ball(w) for w in moved], state), -cost

        return jax.lax.scan(step, (weights, adam.init(weights)), length=STEPS)[1].max()

    # On a CPU a few draws at once stay in the cache, which was twice as fast as 32.
    batch = GPU_BATCH if backend == "gpu" else 4
    return _tuned(functools.partial(climb, x), workload, len(x), batch)


def adam_torch(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """With PyTorch's fused Adam, and batched products."""
    import torch

    device = "cuda" if backend == "gpu" else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        return None
    tensor = functools.partial(torch.tensor, device=device)

    def climb(starts: list[np.ndarray], given: np.ndarray, rate: float) -> np.ndarray:
        weights = [tensor(start, requires_grad=True) for start in starts]
        table, signs, best = tensor(x), tensor(given), tensor(np.zeros(len(given), np.float32))
        adam = torch.optim.Adam(weights, rate, maximize=True, fused=True)
        for _ in range(STEPS):
            values = table.expand(len(signs), -1, -1)
            for layer in weights[:-1]:
                values = torch.bmm(values, layer).relu_()
            sums = (torch.bmm(signs[:, None], values) @ weights[-1]).ravel()
            adam.zero_grad()
            sums.sum().backward()
            adam.step()
            with torch.no_grad():
                best = torch.maximum(best, sums)
                for layer in weights:
                    layer /= layer.norm(dim=(1, 2), keepdim=True).clamp(min=1)
        return best.cpu().numpy()

    return _tuned(climb, workload, len(x), GPU_BATCH if backend == "gpu" else 16)


def _tuned(climb: Climb, workload: Workload, rows: int, batch: int) -> Contender | None:
    if not workload.by_ascent:
        return None
    batch = min(batch, workload.draws)

    def run(seed: int, draws: int, rate: float) -> tuple[float, float]:
        rng, found = np.random.default_rng(seed), []
        for _ in range(-(-draws // batch)):
            starts = [rng.standard_normal((batch, *s), np.float32) for s in layer_shapes(workload)]
            starts = [w / np.linalg.norm(w, axis=(1, 2), keepdims=True) for w in starts]
            found.append(climb(starts, rng.choice(np.float32([-1, 1]), (batch, rows)), rate))
        return summary(np.concatenate(found), rows)

    return functools.partial(run, rate=max(RATES, key=lambda rate: run(0, 16, rate)[0]))
