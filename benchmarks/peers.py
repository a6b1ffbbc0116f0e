"""Peers for `jaxrc bench`, each written as well as its own users could. None is a dependency.

A peer takes (workload, float32 table, back end) and returns a function of (seed, draws) that gives
(value, standard error), or None where it does not apply.
"""

import functools
import math
import timeit

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.device import profile
from jaxrc._core.numerics import even_step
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

CARD_ROWS = 2**15
TF32 = 2.0**-10


def card_batch(numbers: int) -> int:
    """The draws that a GPU takes at once, if each puts so many numbers in the largest array.

    That array gets a sixteenth of the memory that JAX may use, and under 2³¹ entries.
    """
    return max(1, min(profile().memory // 64, 2**30) // numbers)


def torch_device(backend: str) -> str:
    """PyTorch's name for the back end."""
    import torch

    if backend == "gpu" and not torch.cuda.is_available():
        raise ImportError("this PyTorch has no CUDA")
    return "cuda" if backend == "gpu" else "cpu"


def _batch(backend: str, draws: int, width: int) -> int:
    """Batches of one size, a multiple of 8, that overshoot `draws` by little."""
    most = max(8, card_batch(width) // 8 * 8) if backend == "gpu" else DRAWS
    return 8 * even_step(math.ceil(draws / 8), most // 8)


def numpy_reduced(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """Tuned NumPy with jaxrc's own antithetic pairs and control variate: all but its blocks."""
    return tuned_numpy(workload, x, backend, reduced=True)


def jax_rademacher(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """`jax.random.rademacher` and a product, compiled, on data that is already on the device."""
    if workload.cls not in EXACT:
        return None
    rows = len(x) if workload.cls == "kernel" else min(len(x), CARD_ROWS)
    chunks = [jnp.asarray(x[start : start + rows]) for start in range(0, len(x), rows)]

    @functools.partial(jax.jit, static_argnums=0)
    def product(size: int, key: jax.Array, chunk: jax.Array) -> jax.Array:
        signs = jax.random.rademacher(key, (size, len(chunk)), jnp.float32)
        sums = jnp.matmul(signs, chunk, precision="highest")
        return jnp.sum(sums * signs, 1) if workload.cls == "kernel" else sums

    @jax.jit
    def supremum(sums: jax.Array) -> jax.Array:
        if workload.cls == "linear":
            return jnp.linalg.norm(sums, dual(float(workload.norm)), axis=1)
        return jnp.sqrt(sums) if workload.cls == "kernel" else sums.max(1)

    def run(seed: int, draws: int) -> tuple[float, float]:
        size = _batch(backend, draws, max(chunks[0].shape))
        keys = jax.random.split(jax.random.key(seed), (math.ceil(draws / size), len(chunks)))
        sized = functools.partial(product, size)
        found = [supremum(functools.reduce(jnp.add, map(sized, row, chunks))) for row in keys]
        return summary(np.concatenate(found), len(x))

    return run


def torch_float32(
    workload: Workload,
    x: np.ndarray,
    backend: str,
    precision: str = "highest",
    reduced: bool = False,
) -> Contender | None:
    """Random signs and products, on data that is already on the device."""
    if workload.cls not in EXACT:
        return None
    import torch

    device = torch_device(backend)
    x, tails = controlled(workload, x) if reduced else (x, None)
    table = torch.from_numpy(x).to(device)
    chunks = table.split(CARD_ROWS if backend == "gpu" else ROWS)
    squares = table.diagonal() if workload.cls == "kernel" else table.square().sum(1)
    energy = float(squares.double().sum())
    width = max((table if workload.cls == "kernel" else chunks[0]).shape)
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    octets = torch.from_numpy(2 * bits.astype(np.float32) - 1).to(device)

    def looked_up(rows: int, size: int) -> "torch.Tensor":
        index = torch.randint(256, (size * rows // 8,), device=device, dtype=torch.int32)
        return octets.index_select(0, index).view(size, rows)

    def tossed(rows: int, size: int) -> "torch.Tensor":
        coins = torch.empty(size, rows, dtype=torch.bool, device=device).bernoulli_()
        return torch.where(coins, 1.0, -1.0)

    signs = looked_up
    if backend == "gpu":  # which is faster depends on the card and on PyTorch's kernels
        size = _batch(backend, min(workload.draws, 2**26 // width + 1), width)
        signs = min(
            (looked_up, tossed),
            key=lambda way: min(timeit.repeat(lambda: way(width, size)[-1, -1].item(), number=1)),
        )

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
        sums = sum(signs(len(chunk), size) @ chunk for chunk in chunks)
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
        size = _batch(backend, draws, width)
        found = torch.cat([suprema(size) for _ in range(math.ceil(draws / size))])
        if backend == "cpu":
            return summary(found.numpy(), len(x))
        spread, mean = torch.std_mean(found.double() / len(x))  # the host would take longer
        return mean.item(), spread.item() / math.sqrt(len(found))

    run.rounding = 0.0 if precision == "highest" else TF32
    return run


def torch_tf32(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """The same on a GPU's tensor cores, which round each entry of the table to 11 bits."""
    return torch_float32(workload, x, backend, "high") if backend == "gpu" else None


def torch_reduced(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """`torch_tf32` with jaxrc's own antithetic pairs and control variates: all but its blocks."""
    return torch_float32(workload, x, backend, "high", True) if backend == "gpu" else None


def ml4t(workload: Workload, x: np.ndarray, backend: str) -> Contender | None:
    """ml4t-diagnostic's function. It gives no error bar, so NumPy's is worked out beforehand."""
    if workload.cls != "finite" or backend != "cpu":
        return None
    from ml4t.diagnostic.evaluation.stats import rademacher_complexity

    spread = tuned_numpy(workload, x, backend)(0, 8 * DRAWS)[1] * math.sqrt(8 * DRAWS)

    def run(seed: int, draws: int) -> tuple[float, float]:
        return rademacher_complexity(x, draws, seed), spread / math.sqrt(draws)

    return run
