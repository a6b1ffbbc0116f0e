"""Lp balls."""

import math
from collections.abc import Callable

import jax

from jaxrc._checks import Scalar, nonnegative, number
from jaxrc._errors import InputError
from jaxrc._numerics import norm
from jaxrc._pytree import pytree, settle, static
from jaxrc.sets._base import Set
from jaxrc.sets._simplex import Simplex


@pytree
class Ball(Set):
    """{w : ‖w‖_p ≤ radius} for p = `norm` in [1, inf], over all entries of w together."""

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

    def bounds(self, spread: jax.Array, symmetrized: bool) -> dict[str, Scalar]:
        if self.norm == 1:
            return Simplex(self.radius).bounds(spread, symmetrized=True)
        # E|z|^q is at most spread^q for q ≤ 2, and (q − 1)^(q/2) times that above.
        if self.dual <= 2:
            return {"jensen": self.support(spread)}
        return {"khintchine": math.sqrt(self.dual - 1) * self.support(spread)}

    @property
    def symmetric(self) -> bool:
        return True

    @property
    def euclidean(self) -> bool:
        return self.norm == 2

    def unit(self) -> tuple[Set, Scalar]:
        return Ball(1.0, self.norm), nonnegative("radius", self.radius)

    @property
    def join(self) -> Callable[[jax.Array], jax.Array]:
        return lambda pieces: norm(pieces, self.dual, axis=0)
