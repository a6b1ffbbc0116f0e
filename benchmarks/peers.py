"""Peers for `jaxrc bench`, each written as well as its own users could. None is a dependency.

A peer takes (workload, float32 table, back end) and returns a function of (seed, draws) that gives
(value, standard error), or None where it does not apply.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc.bench.baseline import (
    DRAWS,
    EXACT,
    ROWS,
    Contender,
    controlled,
    dual,
    summary,
    tuned_numpy,
)
from jaxrc.bench.suite import Workload


def numpy_reduced(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """Tuned NumPy with jaxrc's own antithetic pairs and control variate: all but its blocks."""
    return tuned_numpy(workload, x, backend, reduced=True)


def jax_rademacher(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """`jax.random.rademacher` and a product, compiled, on data that is already on the device."""
    chunks = [jnp.asarray(x[start : start + 8 * ROWS]) for start in range(0, len(x), 8 * ROWS)]

    @jax.jit
    def product(key: jax.Array, chunk: jax.Array) -> jax.Array:
        signs = jax.random.rademacher(key, (DRAWS, len(chunk)), jnp.float32)
        sums = jnp.matmul(signs, chunk, precision="highest")
        return jnp.sum(sums * signs, 1) if workload.cls == "kernel" else sums

    @jax.jit
    def supremum(sums: jax.Array) -> jax.Array:
        if workload.cls == "linear":
            return jnp.linalg.norm(sums, dual(float(workload.norm)), axis=1)
        return jnp.sqrt(sums) if workload.cls == "kernel" else sums.max(1)

    def run(seed: int, draws: int) -> tuple[float, float]:
        keys = jax.random.split(jax.random.key(seed), (math.ceil(draws / DRAWS), len(chunks)))
        found = [supremum(functools.reduce(jnp.add, map(product, row, chunks))) for row in keys]
        return summary(np.concatenate(found), len(x))

    whole = workload.cls != "kernel" or len(chunks) == 1
    return run if workload.cls in EXACT and whole else None


def torch_float32(
    workload: Workload,
    x: np.ndarray,
    backend: str,
    precision: str = "highest",
    reduced: bool = False,
) -> Contender | None:
    """Bytes looked up as eight signs each, and products, on data that is already on the device."""
    import torch

    device = "cuda" if backend == "gpu" else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise ImportError("this PyTorch has no CUDA")
    x, tails = controlled(workload, x) if reduced else (x, None)
    energy = float(x.trace() if workload.cls == "kernel" else np.square(x).sum(dtype=float))
    table = torch.from_numpy(x).to(device)
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    octets = torch.from_numpy(2 * bits.astype(np.float32) - 1).to(device)
    tile = DRAWS * (16 if device == "cuda" else 1)

    def signs(rows: int, size: int) -> "torch.Tensor":
        index = torch.randint(256, (size * rows // 8,), device=device, dtype=torch.int32)
        return octets.index_select(0, index).view(size, rows)

    def root(squares: "torch.Tensor") -> "torch.Tensor":
        squares = squares.double()
        return squares.sqrt() - ((squares - energy) / (2 * energy**0.5) if reduced else 0)

    def peaks(sums: "torch.Tensor") -> "torch.Tensor":
        least, most = sums.aminmax(dim=1)
        peak = (most - least) / 2 if workload.cls == "finite" else torch.maximum(most, -least)
        square = sums.square_()
        rest = square * tails[-1]
        for weight in tails[-2:0:-1]:
            rest.add_(weight).mul_(square)
        return peak - tails[0] - rest.sum(1)

    def suprema(size: int) -> "torch.Tensor":
        if workload.cls == "kernel":
            drawn = signs(len(table), size)
            return root(((drawn @ table) * drawn).sum(1))
        sums = sum(signs(len(chunk), size) @ chunk for chunk in table.split(ROWS))
        if tails is not None:
            return peaks(sums)
        if workload.cls == "finite":
            return sums.amax(1)
        if workload.norm == 2:
            return root(sums.square_().sum(1))
        return torch.linalg.vector_norm(sums, dual(float(workload.norm)), dim=1)

    def run(seed: int, draws: int) -> tuple[float, float]:
        torch.manual_seed(seed)
        torch.set_float32_matmul_precision(precision)
        size = min(tile, 8 * math.ceil(draws / 8))
        found = torch.cat([suprema(size) for _ in range(math.ceil(draws / size))])
        return summary(found.cpu().numpy(), len(x))

    return run if workload.cls in EXACT else None


def torch_tf32(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """The same on a GPU's tensor cores, which round each entry of the table to 11 bits."""
    return torch_float32(workload, x, backend, "high") if backend == "gpu" else None


def torch_reduced(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """`torch_tf32` with jaxrc's own antithetic pairs and control variates: all but its blocks."""
    return torch_float32(workload, x, backend, "high", True) if backend == "gpu" else None


def ml4t(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """ml4t-diagnostic's function. It gives no error bar, so NumPy's is worked out beforehand."""
    if workload.cls != "finite":
        return None
    from ml4t.diagnostic.evaluation.stats import rademacher_complexity

    spread = tuned_numpy(workload, x, backend)(0, 8 * DRAWS)[1] * math.sqrt(8 * DRAWS)

    def run(seed: int, draws: int) -> tuple[float, float]:
        return rademacher_complexity(x, draws, seed), spread / math.sqrt(draws)

    return run
