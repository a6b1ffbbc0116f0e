"""The simplex."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.checks import nonnegative
from jaxrc._core.pytree import pytree, settle
from jaxrc._core.tracing import imported_optax
from jaxrc._core.types import Scalar
from jaxrc.sets._base import Set
from jaxrc.sets._norms import Norms


@pytree
class Simplex(Set):
    """{w : w ≥ 0, Σ w = radius}: mixtures, or long-only portfolios.

    Example:
        >>> print(jaxrc.sets.Simplex().support(jnp.array([3.0, -4.0])))  # at w = (1, 0)
        3.0
    """

    radius: Scalar = 1.0

    def __post_init__(self) -> None:
        settle(self, radius=nonnegative("radius", self.radius))

    def support(self, z: jax.Array) -> jax.Array:
        return self.radius * jnp.max(z)

    def support_point(self, z: jax.Array) -> jax.Array:
        top = (z == jnp.max(z)).astype(z.dtype)
        return top * (self.radius / top.sum())

    def project(self, w: jax.Array) -> jax.Array:
        projection_simplex = imported_optax().projections.projection_simplex
        # A shift changes nothing, and keeps the largest entries' digits when the radius is small.
        unit = (w - jnp.max(w)) / (self.radius + (self.radius == 0))
        return self.radius * projection_simplex(jnp.maximum(unit, -1))

    def wrap(self, v: jax.Array) -> jax.Array:
        squares = (1 + v * (math.sqrt(v.size) / 2 / self.radius)) ** 2
        return squares * (self.radius / squares.sum())

    def support_of_negative(self, z: jax.Array) -> jax.Array:
        return -self.radius * jnp.min(z)

    def bounds(self, spread: jax.Array, symmetrized: bool) -> dict[str, Scalar]:
        corners = spread.size * (2 if symmetrized else 1)
        return {"massart": math.sqrt(2 * math.log(corners)) * self.support(spread)}

    def norms(self, shape: tuple[int, ...], index: np.ndarray) -> Norms:
        return Norms(rows_l1=self.radius)

    @property
    def peaked(self) -> bool:
        return True

    @property
    def fixed_sum(self) -> bool:
        return True

    def unit(self) -> tuple[Set, Scalar]:
        return Simplex(), nonnegative("radius", self.radius)

    @property
    def join(self) -> Callable[[jax.Array], jax.Array]:
        return lambda pieces: pieces.max(0)
