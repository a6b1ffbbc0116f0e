"""The sizes of a layer that depends on the example alone, measured on the sample."""

import functools
import math
from typing import Annotated

import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxrc._core.numerics import even_step, matmul
from jaxrc._core.tracing import arrays_for
from jaxrc._core.types import Array
from jaxrc.classes._networks.proof.rules import Measured, Pass, Sizes, total

ORDERS = np.array([2, 4, 6, 8, 12, 16, 24, 32, 48])
GAUSSIAN = np.array([math.prod(range(1, p, 2)) ** (1 / p) for p in ORDERS.tolist()])
"""(E |g|^p)^(1/p) for each order, which by Khintchine's inequality bounds that of a signed sum."""

# Multiplications and numbers for the Gram matrices of one layer. They decide a bound, so they are
# counts and not the device's to tune.
_WORK, _HELD = 2**33, 2**22


def entries(
    layer: Measured, array: Annotated[Array, "rows ..."], dtype: DTypeLike | None = float
) -> Annotated[Array, "positions channels rows"]:
    """The layer's values for some examples."""
    xp = arrays_for(array)
    columns = xp.asarray(array.reshape(len(array), -1).T, dtype)
    return xp.concatenate([columns, xp.zeros_like(columns[:1])])[layer.index]


def gram(values: Array, rows: int) -> Annotated[Array, "positions blocks width width"]:
    """The share that some examples' `entries` have in the Gram matrices of a sample of `rows`.

    There is one for each block of each position's channels, and a block is as wide as can be
    afforded. With one channel in each, the moments are Khintchine's.
    """
    xp, (positions, channels, _) = arrays_for(values), values.shape
    size = positions * channels
    most = min(_WORK / size / rows, _HELD / size, math.sqrt(_WORK / size / 8))
    width = even_step(channels, max(1, int(most)))
    if spare := -channels % width:
        values = xp.pad(values, ((0, 0), (0, spare), (0, 0)))
    blocks = values.reshape(positions, -1, width, values.shape[2])
    return (np.matmul if xp is np else matmul)(blocks, blocks.swapaxes(2, 3))


def sizes(run: Pass, gram: Array, channels: int) -> Sizes:
    """The sizes for each of `ORDERS`, from the Gram matrices of the whole sample."""
    squares = run.xp.diagonal(gram, 0, 2, 3)
    lengths = run.xp.where(squares > 0, run.xp.where(squares > 0, squares, 1) ** 0.5, 0)
    norm = total(total(lengths[..., None], 2, 2) * _quadratic(gram, squares.sum(2)), 2, 1)
    lengths = lengths.reshape(len(lengths), -1, 1) * GAUSSIAN[None, None]
    shared = channels ** (1 / ORDERS[None]) * total(lengths, 2, 1)
    return run.tight(channels, norm, total(lengths, ORDERS[None], 1), shared)


def _quadratic(gram: Array, trace: Array) -> Annotated[Array, "positions blocks orders"]:
    """(E ‖G‖^p)^(1/p) over √trace, for a Gaussian vector G with this covariance."""
    xp = arrays_for(gram)
    if gram.shape[-1] == 1:
        return GAUSSIAN[None, None]
    # Eigenvalues are raised by more than their error, so that each is an upper bound.
    values = xp.linalg.eigvalsh(gram / xp.where(trace > 0, trace, 1)[..., None, None])
    values = xp.clip(values + 64 * xp.finfo(values.dtype).eps, 1e-30, 1)
    most = int(ORDERS[-1]) // 2
    sums = xp.sum(values[..., None] ** np.arange(2.0, most + 1)[None, None, None], 2)
    sums = xp.concatenate([xp.ones_like(sums[..., :1]), sums], 2)
    # The k-th moment of ‖G‖² follows from its cumulants 2^(j−1) (j − 1)! Σλ^j.
    ways = np.array([[2.0**j * math.perm(k, j) for j in range(most)] for k in range(most)])

    def step(latest: Array, ways: Array) -> tuple[Array, None]:
        moment = xp.sum(ways[None, None] * sums * latest, 2, keepdims=True)
        return xp.concatenate([moment, latest[..., :-1]], 2), None

    latest = xp.zeros_like(sums) + np.eye(most)[:1, None]
    if xp is np:
        latest = functools.reduce(lambda latest, row: step(latest, row)[0], ways, latest)
    else:
        latest = lax.scan(step, latest, xp.asarray(ways, sums.dtype))[0]
    return latest[..., most - ORDERS // 2] ** (1 / ORDERS[None, None])
