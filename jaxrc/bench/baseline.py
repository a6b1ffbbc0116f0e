"""The baseline: independent signs in NumPy, as fast as we can make them."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxrc._core.types import ArrayLike
from jaxrc._data.matrix import Powers
from jaxrc._signs import Given
from jaxrc.bench.suite import Workload
from jaxrc.classes._exact.controls import ORDERS, Tails

type Contender = Callable[[int, int], tuple[float, float]]
"""Maps (seed, draws) to (value, standard error). A peer is a function of (workload, x, back end)
that returns one, or None where it does not apply. One that rounds the table gives its relative
error as an attribute, `rounding`."""

DRAWS, ROWS = 1024, 4096
EXACT = ("finite", "linear", "kernel")


def tuned_numpy(
    workload: Workload, x: np.ndarray, backend: str, reduced: bool = False
) -> Contender | None:
    """Bits unpacked from random bytes, and float32 BLAS products in tiles that suit the cache.

    If `reduced`, it also uses antithetic pairs, and jaxrc's control variates.
    """
    if backend != "cpu" or workload.cls not in EXACT:
        return None

    def root(squares: np.ndarray, mean: float) -> np.ndarray:
        squares = squares.astype(np.float64)
        return np.sqrt(squares) - ((squares - mean) / (2 * mean**0.5) if reduced else 0)

    def tile(rng: np.random.Generator, rows: int) -> np.ndarray:
        bits = np.unpackbits(np.frombuffer(rng.bytes(DRAWS * rows // 8), np.uint8)).view(np.int8)
        bits += bits
        bits -= 1
        return bits.reshape(DRAWS, rows).astype(np.float32)

    def suprema(rng: np.random.Generator, energy: float) -> np.ndarray:
        if workload.cls == "kernel":
            signs = tile(rng, len(x))
            return root(np.einsum("ij,ij->i", signs @ x, signs), energy)
        sums = tile(rng, len(x[:ROWS])) @ x[:ROWS]
        for start in range(ROWS, len(x), ROWS):
            chunk = x[start : start + ROWS]
            sums += tile(rng, len(chunk)) @ chunk
        if tails is not None:
            return _peaks(sums, tails, workload.cls == "finite")
        if workload.cls == "finite":
            return sums.max(1)
        if workload.norm == 2:
            return root(np.einsum("ij,ij->i", sums, sums), energy)
        return np.linalg.norm(sums, dual(float(workload.norm)), axis=1)

    x, tails = controlled(workload, x) if reduced else (x, None)
    squares = x.diagonal() if workload.cls == "kernel" else np.einsum("ij,ij->i", x, x)
    energy = float(squares.sum(dtype=np.float64))

    def run(seed: int, draws: int) -> tuple[float, float]:
        rng = np.random.default_rng(seed)
        found = [suprema(rng, energy) for _ in range(math.ceil(draws / DRAWS))]
        return summary(np.concatenate(found), len(x))

    return run


def controlled(workload: Workload, x: np.ndarray) -> tuple[np.ndarray, list[float] | None]:
    """The table and the polynomial in z² of jaxrc's control for a largest sum, if it has one.

    The constant is for a whole draw, and the slope is fitted beforehand. No peer is timed on this.
    """
    finite = workload.cls == "finite"
    if not (finite or (workload.cls == "linear" and workload.norm == 1)):
        return x, None
    x = x - x.mean(1, keepdims=True) if finite else x
    signs = Given.of(np.random.default_rng(0).choice(np.array([-1, 1], "f4"), (256, len(x))))
    found = Tails.of(signs, Powers(ORDERS).of(signs, jnp.asarray(x), 0))
    weights = np.float64(found.weights) / float(found.variance) ** np.arange(1, ORDERS + 1)
    terms, sums = np.append(-float(found.mean), weights), np.asarray(signs.values) @ x
    plain = _peaks(sums, [0.0] * len(terms), finite)
    control = plain - _peaks(sums, terms.tolist(), finite)
    return x, (terms * np.cov(plain, control)[0, 1] / (control.var(ddof=1) or 1)).tolist()


def _peaks(sums: np.ndarray, tails: list[float], finite: bool) -> np.ndarray:
    """The antithetic suprema less that control, in pieces that stay in the cache."""
    found = []
    for part in np.array_split(sums, min(len(sums), math.ceil(sums.size / 2**16))):
        square = part * part
        peak = (part.max(1) - part.min(1)) / 2 if finite else np.sqrt(square.max(1))
        rest = square * tails[-1]
        for weight in tails[-2:1:-1]:
            rest += weight
            rest *= square
        rest += tails[1]
        found.append(peak - np.vecdot(rest, square) - tails[0])
    return np.concatenate(found)


def dual(norm: float) -> float:
    """The exponent q with 1/p + 1/q = 1."""
    return math.inf if norm == 1 else 1 / (1 - 1 / norm)


def summary(suprema: ArrayLike, rows: int) -> tuple[float, float]:
    """The mean of independent suprema and its standard error, each divided by `rows`."""
    values = np.asarray(suprema, np.float64) / rows
    return float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values)))
