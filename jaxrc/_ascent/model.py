"""A class as ascent sees it."""

import abc
import dataclasses
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrc._core.types import Index, PyTree
from jaxrc.sets import Set

type Point = tuple[jax.Array, ...]
"""One array for each of a model's sets."""


class Effort(NamedTuple):
    """Factors on the default steps and restarts, and the first strides, which starts take in turn.

    Long strides suit ReLU networks, which gather their weight on one unit; but they can throw every
    start into the same basin, which short ones do not.
    """

    steps: int = 1
    restarts: int = 1
    strides: tuple[float, ...] = (4.0, 0.5, 1.5, 0.2)


class Model(abc.ABC):
    """Scores on a sample, as a function of a point of fixed sets. Subclasses are pytrees.

    Radii belong inside `scores`, so that a gradient reaches them while the point is held fixed.

    Attributes:
        x: Everything that has one row per example.
        sets: The sets, each of size about 1.
        anchor: A point of them, which also gives the shapes and the dtype.
    """

    x: PyTree
    sets: tuple[Set, ...]
    anchor: Point

    @abc.abstractmethod
    def scores(self, point: Point, variant: Index) -> jax.Array:
        """Numbers of size about 1, of shape (rows, outputs)."""

    def sums(self, point: Point, variant: Index, signs: jax.Array) -> PyTree:
        """Sums over the rows that give the `total`, for `signs` of shape (outputs, rows)."""
        return jnp.sum(self.scores(point, variant).T * signs)

    def total(self, sums: PyTree) -> jax.Array:
        """Σ σ_i f(x_i)."""
        return sums

    @property
    def explicit(self) -> "Model":
        """The same class with nothing solved for in `total`. Its points start with this one's."""
        return self

    @property
    def additive(self) -> bool:
        """Whether `total` is itself a sum over the rows."""
        return self.explicit is self

    @property
    def variants(self) -> int:
        """The class is a union of this many families, which `variant` counts from 0."""
        return 1

    @property
    def symmetric(self) -> bool:
        """Whether the class is known to hold the negative of each of its functions."""
        return False

    @property
    def mirror(self) -> jax.Array | None:
        """Which arrays of a point seem to negate the scores when negated, or None.

        It saves the search for −σ. The reflected point is scored, so a wrong guess claims nothing.
        """
        return None

    @property
    def effort(self) -> Effort:
        """More than the usual, for a model known to be hard to climb."""
        return Effort()

    @property
    def rows(self) -> int:
        """The number of examples."""
        return len(jax.tree.leaves(self.x)[0])

    @property
    def size(self) -> int:
        """The numbers in a point."""
        return sum(math.prod(array.shape) for array in self.anchor)

    def on(self, x: PyTree) -> Self:
        """The same model on other examples. One that wraps it passes None, to hold `x` once."""
        return dataclasses.replace(self, x=x)  # type: ignore[type-var]

    def random_point(self, key: jax.Array) -> Point:
        """A point in a random direction, on the boundary of each ball."""
        noise = jax.random.normal(key, (self.size,), jnp.float32)
        point = []
        for each, like in zip(self.sets, self.anchor, strict=True):
            part, noise = noise[: like.size].reshape(like.shape), noise[like.size :]
            part = part.astype(like.dtype)
            gauge = each.gauge(part)
            point.append(each.support_point(part) if gauge is None else part / (gauge + 1e-30))
        return tuple(point)

    def inside(self, point: Point) -> Point:
        """`point` rescaled exactly into each ball that rounding may have taken it out of."""
        gauges = (each.gauge(w) for each, w in zip(self.sets, point, strict=True))
        pairs = zip(point, gauges, strict=True)
        return tuple(w if gauge is None else w / jnp.maximum(gauge, 1) for w, gauge in pairs)


def reflect(point: Point, flips: jax.Array) -> Point:
    """`point` with the arrays that `flips` marks negated."""
    return tuple(jnp.where(flip, -array, array) for flip, array in zip(flips, point, strict=True))
