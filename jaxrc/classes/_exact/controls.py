"""Control variates for a linear class: Σ_j P(Z_j) over its signed sums, for an even polynomial P.

The mean follows exactly from each column's power sums. docs/mathematics.md has the derivation.
"""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.device import shortened
from jaxrc._core.numerics import matmul
from jaxrc._core.types import Scalar
from jaxrc._signs import Signs

ORDERS = 5
_CUMULANTS = (1, -2, 16, -272, 7936)  # of one sign, from the second to the tenth
_CANCELLING = 128  # terms this many times their sum would leave more than rounding in the mean
_POWERS = (1e-24, 1e36)  # the range in which float32 holds sums of tenth powers


class Squares(NamedTuple):
    """P(z) = z², and the mean of its sum."""

    mean: jax.Array

    @classmethod
    def of(cls, signs: Signs, powers: Annotated[jax.Array, "1 columns"]) -> "Squares":
        """From each column's sum of squares."""
        return cls(signs.outputs * powers.sum())

    def at(self, sums: jax.Array) -> jax.Array:
        """P of each entry."""
        return sums * sums


class Tails(NamedTuple):
    """For the largest of the sums: P(z) = Σ_k weights[k] (z² / variance)^(k + 1).

    Where the mean of its sum cannot be had to rounding error, P is only a square, or else 0.
    """

    weights: Annotated[jax.Array, "5"]
    variance: jax.Array
    mean: jax.Array

    @classmethod
    def of(cls, signs: Signs, powers: Annotated[jax.Array, "5 columns"]) -> "Tails":
        """From the sums over rows of each column's even powers, from the 2nd to the 10th."""
        largest, *_, size = powers.max(1)
        held = (_POWERS[0] < size) & (size < _POWERS[1])
        largest = jnp.where(held, largest, 1)
        gain = 1 / largest  # its fifth power alone could vanish
        powers = jnp.where(held, powers, 1)
        rows = [math.prod([row, *[gain] * k]) for k, row in enumerate(powers, 1)]
        means = _moments([k * row for k, row in zip(_CUMULANTS, rows, strict=True)])
        terms = _moments([abs(k) * row for k, row in zip(_CUMULANTS, rows, strict=True)])[-1]
        # One sum for them all, since each would be a kernel to compile.
        sums = jnp.stack([*means, terms, *(rows[0] ** k for k in (2, 3, 4))]).sum(1)
        terms, fourth, sixth, eighth = sums[ORDERS:]
        # The columns that compete for the maximum: their usual variance, and their number.
        usual, rivals = eighth / sixth, signs.outputs * fourth**2 / eighth
        fit, below = (np.asarray(part, powers.dtype) for part in _gaussian_model())
        weights = matmul(fit, jnp.exp(jnp.maximum(rivals - 1, 1) * below))
        orders = np.arange(1, ORDERS + 1, dtype=powers.dtype)
        square = np.eye(ORDERS, dtype=powers.dtype)[0] / sums[0]
        weights = jnp.where(terms < _CANCELLING * sums[ORDERS - 1], weights, square)
        weights = jnp.where(held, weights * jnp.sqrt(largest * usual) / usual**orders, 0)
        return cls(weights, largest, signs.outputs * jnp.sum(weights * sums[:ORDERS]))

    def at(self, sums: jax.Array) -> jax.Array:
        """P of each entry."""
        square = sums * sums * (1 / self.variance)
        *rest, last = self.weights
        return square * functools.reduce(lambda p, weight: weight + square * p, rest[::-1], last)


def totals(
    control: Squares | Tails, sums: Annotated[jax.Array, "size blocks entries"]
) -> jax.Array:
    """Σ P(z) for each draw, or the mean of that over a few draws of its block."""
    found = shortened(control.at(sums)).sum(2)
    few = len(sums) // len(found)
    return jnp.tile(found / few, (few, 1))


def _moments(cumulants: Sequence[Scalar]) -> list[jax.Array]:
    """The even moments of a symmetric law from its even cumulants."""
    found: list[Scalar] = [1]
    for order in range(1, ORDERS + 1):
        pairs = enumerate(zip(cumulants, found[::-1], strict=False))
        found.append(sum(math.comb(2 * order - 1, 2 * j + 1) * k * m for j, (k, m) in pairs))
    return list(map(jnp.asarray, found[1:]))


@functools.cache
def _gaussian_model() -> tuple[np.ndarray, np.ndarray]:
    """M and ln Φ on a grid, so that M Φ^(k−1) is P for k independent standard normal sums.

    Given one of them at z, the mean of their maximum rises with slope Φ(z)^(k−1). P is the least
    squares fit to that curve, on each side of 0, and is halved as the antithetic mean is.
    """
    z, step = np.linspace(0, 7, 57, retstep=True)
    below = np.log1p([-math.erfc(at / math.sqrt(2)) / 2 for at in z])
    root_density = np.exp(-z * z / 4)[:, None]
    fit = np.linalg.pinv(np.vander(z * z, ORDERS + 1, increasing=True) * root_density)
    integral = step * (np.tri(len(z)) - np.eye(len(z)) / 2)
    return (fit @ (root_density * integral))[1:] / 2, below
