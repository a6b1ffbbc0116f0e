"""Lp balls."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.checks import nonnegative, number
from jaxrc._core.compiling import compiled
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import norm
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.tracing import divisor, held
from jaxrc._core.types import Scalar
from jaxrc.sets._base import Set, by_peak
from jaxrc.sets._norms import Norms
from jaxrc.sets._simplex import Simplex


@pytree
class Ball(Set):
    """{w : ‖w‖_p ≤ radius} for p = `norm` in [1, inf], over all entries of w together.

    Example:
        >>> print(jaxrc.sets.Ball(2.0, norm=1).support(jnp.array([3.0, -4.0])))  # at w = (0, −2)
        8.0
    """

    radius: Scalar = 1.0
    norm: float = static(default=2)

    def __post_init__(self) -> None:
        order = math.inf if self.norm == "inf" else number("norm", self.norm)
        if order < 1:
            raise InputError(f"norm must be at least 1, got {order:g}: below 1 it is not a norm")
        settle(self, radius=nonnegative("radius", self.radius), norm=order)

    @property
    def dual(self) -> float:
        """The exponent q with 1/p + 1/q = 1."""
        return math.inf if self.norm == 1 else 1 / (1 - 1 / self.norm)

    def support(self, z: jax.Array) -> jax.Array:
        return self.radius * norm(z, self.dual)

    def support_point(self, z: jax.Array) -> jax.Array:
        if self.norm == math.inf:
            return self.radius * jnp.sign(z)
        z = by_peak(z)
        if self.norm == 1:
            z = jnp.where(jnp.abs(z) == jnp.max(jnp.abs(z)), z, 0)
        elif self.norm != 2:
            z = jnp.sign(z) * jnp.abs(z) ** (self.dual - 1)
        length = norm(z, self.norm)
        return z * (self.radius / jnp.where(length > 0, length, 1))

    def project(self, w: jax.Array) -> jax.Array:
        if self.norm == math.inf:
            return jnp.clip(w, -self.radius, self.radius)
        unit = w / (self.radius + (self.radius == 0))
        length = jnp.max(jnp.abs(unit)) * norm(by_peak(unit), self.norm)
        if self.norm == 2:
            nearest = Ball().support_point(unit)
        elif self.norm == 1:
            nearest = jnp.sign(unit) * Simplex().project(jnp.abs(unit))
        else:
            nearest = jnp.sign(unit) * _shrink(jnp.abs(unit), self.norm)
        return self.radius * jnp.where(length <= 1, unit, nearest)

    def gauge(self, w: jax.Array) -> jax.Array:
        return norm(w, self.norm) / self.radius

    def wrap(self, v: jax.Array) -> jax.Array | None:
        if self.norm == math.inf:  # each entry has a ball of its own
            return v / (1 + (v / self.radius) ** 2 / 4)
        return super().wrap(v)

    def bounds(self, spread: jax.Array, symmetrized: bool) -> dict[str, Scalar]:
        if self.dual <= 2:  # E|z|^q is then at most spread^q
            return {"jensen": self.support(spread)}
        found = Simplex(self.radius).bounds(spread, symmetrized=True) if self.norm == 1 else {}
        return found | {"khintchine": self.radius * _khintchine(spread, dual=self.dual)}

    def norms(self, shape: tuple[int, ...], index: np.ndarray) -> Norms:
        units, inputs = index.shape
        more, sums = max(0.0, 1 / 2 - 1 / self.norm), inputs ** (1 - 1 / self.norm)
        lengths = (inputs**more, math.inf, (units * inputs) ** more)
        return (
            Norms(1, *lengths, sums, sums * units**more).completed(units, inputs).times(self.radius)
        )

    @property
    def symmetric(self) -> bool:
        return True

    @property
    def euclidean(self) -> bool:
        return self.norm == 2

    @property
    def peaked(self) -> bool:
        return self.norm == 1

    def unit(self) -> tuple[Set, Scalar]:
        return Ball(1.0, self.norm), nonnegative("radius", self.radius)

    @property
    def join(self) -> Callable[[jax.Array], jax.Array]:
        return lambda pieces: norm(pieces, self.dual, axis=0)


@compiled
def _khintchine(spread: jax.Array, *, dual: float) -> jax.Array:
    """The least γ_r ‖spread‖_r over some r from 2 to `dual`. γ_r is a standard normal's r-norm."""
    # Past about 2 ln(size), γ_r rises faster than any r-norm falls.
    orders = np.geomspace(2, min(dual, 2 * math.log(spread.size) + 4), 24)
    moments = [math.sqrt(2) * (math.gamma((r + 1) / 2) / math.pi**0.5) ** (1 / r) for r in orders]
    peak = divisor(held(spread.max()))
    sums = lax.map(lambda r: jnp.sum((spread / peak) ** r), jnp.asarray(orders, spread.dtype))
    roots = jnp.where(sums == 0, 0, divisor(sums) ** jnp.asarray(1 / orders, spread.dtype))
    return peak * jnp.min(jnp.asarray(moments, spread.dtype) * roots)


def _shrink(size: jax.Array, order: float) -> jax.Array:
    """The projection of `size` ≥ 0 on the unit Lp sphere: y + λ y^(p−1) = size, with ‖y‖_p = 1."""

    def solution(multiplier: jax.Array) -> jax.Array:
        return _bisect(lambda y: y + multiplier * y ** (order - 1) > size, jnp.minimum(size, 2))

    # λ = ‖size − y‖_q, which is at most ‖size‖₁.
    y = solution(_bisect(lambda at: norm(solution(at), order) < 1, jnp.sum(size)))
    return y / jnp.maximum(norm(y, order), 1)


def _bisect(too_large: Callable[[jax.Array], jax.Array], most: jax.Array) -> jax.Array:
    """For each entry, the point of [0, most] at which `too_large` turns true."""

    def halve(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, step = state
        return jnp.where(too_large(low + step), low, low + step), step / 2

    digits = jnp.finfo(most.dtype).nmant + 8
    return lax.fori_loop(0, digits, halve, (jnp.zeros_like(most), most / 2))[0]
