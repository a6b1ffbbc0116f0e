"""Control variates for a linear class: Σ_j P(Z_j) over its signed sums, for an even polynomial P.

The mean follows exactly from each column's power sums. docs/mathematics.md has the derivation.
"""

import functools
import math
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.numerics import matmul
from jaxrc._signs import GAUSSIAN, Signs

ORDERS = 4
_CANCELLING = 64  # terms this many times their sum would leave more than rounding in the mean
_POWERS = (1e-24, 1e36)  # the range in which float32 holds sums of eighth powers


class Squares(NamedTuple):
    """P(z) = z², and the mean of its sum."""

    mean: jax.Array

    @classmethod
    def of(cls, signs: Signs, powers: Annotated[jax.Array, "1 columns"]) -> "Squares":
        """From each column's sum of squares."""
        return cls(signs.outputs * powers.sum())

    def total(self, sums: jax.Array) -> jax.Array:
        """Σ P(z) over the entries of `sums`."""
        return jnp.sum(sums * sums)


class Tails(NamedTuple):
    """For the largest of the sums: P(z) = Σ_k weights[k] (z² / variance)^(k + 1).

    Where the mean of its sum cannot be had to rounding error, P is only a square, or else 0.
    """

    weights: Annotated[jax.Array, "4"]
    variance: jax.Array
    mean: jax.Array

    @classmethod
    def of(cls, signs: Signs, powers: Annotated[jax.Array, "4 columns"]) -> "Tails":
        """From the sums over rows of each column's 2nd, 4th, 6th and 8th powers."""
        largest, *_, size = powers.max(1)
        held = (_POWERS[0] < size) & (size < _POWERS[1])
        largest = jnp.where(held, largest, 1)
        gain = 1 / largest  # its fourth power alone could vanish
        powers = jnp.where(held, powers, 1)
        a, b, c, d = (math.prod([row, *[gain] * k]) for k, row in enumerate(powers, 1))
        if signs.law == GAUSSIAN:  # its cumulants past the second are 0
            b = c = d = 0 * a
        added, taken = 105 * a**4 + 140 * b**2 + 448 * a * c, 420 * a**2 * b + 272 * d
        means = [a, 3 * a**2 - 2 * b, 15 * a**3 + 16 * c - 30 * a * b, added - taken]
        # One sum for them all, since each would be a kernel to compile.
        sums = jnp.stack([*means, added + taken, a**2, a**3, a**4]).sum(1)
        terms, fourth, sixth, eighth = sums[4:]
        # The columns that compete for the maximum: their usual variance, and their number.
        usual, rivals = eighth / sixth, signs.outputs * fourth**2 / eighth
        fit, below = (np.asarray(part, powers.dtype) for part in _gaussian_model())
        weights = matmul(fit, jnp.exp(jnp.maximum(rivals - 1, 1) * below))
        orders = np.arange(1, ORDERS + 1, dtype=powers.dtype)
        square = np.eye(ORDERS, dtype=powers.dtype)[0] / sums[0]
        weights = jnp.where(terms < _CANCELLING * sums[3], weights, square)
        weights = jnp.where(held, weights * jnp.sqrt(largest * usual) / usual**orders, 0)
        return cls(weights, largest, signs.outputs * jnp.sum(weights * sums[:ORDERS]))

    def total(self, sums: jax.Array) -> jax.Array:
        """Σ P(z) over the entries of `sums`."""
        square, (a, b, c, d) = sums * sums * (1 / self.variance), self.weights
        return jnp.sum(square * (a + square * (b + square * (c + square * d))))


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
