"""What a set of weights provides."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.errors import InputError, NoProofError
from jaxrc._core.types import Array, Index, Scalar
from jaxrc.sets._norms import Norms


def by_peak(z: jax.Array) -> jax.Array:
    """`z` over its largest magnitude, so that its powers neither overflow nor vanish."""
    peak = jnp.max(jnp.abs(z))
    return z / jnp.where(peak > 0, peak, 1)


class Set(abc.ABC):
    """A bounded, closed, convex set W of arrays. Subclasses are pytrees.

    `support` is all that `Linear` and the default ascent need, and other optimisers need `project`
    too. The methods with defaults are hints that make them faster or more accurate.

    Example:
        >>> ball, z = jaxrc.sets.Ball(2.0, norm=1), jnp.array([3.0, 4.0])
        >>> print(ball.support(z), ball.support_point(z))
        8.0 [0. 2.]
    """

    @abc.abstractmethod
    def support(self, z: jax.Array) -> jax.Array:
        """The support function, max over w in W of ⟨w, z⟩."""

    def support_point(self, z: jax.Array) -> jax.Array:
        """A point of W at which ⟨w, z⟩ is largest: the gradient of the support function."""
        return jnp.nan_to_num(jax.grad(self.support)(by_peak(z)))

    def project(self, w: jax.Array) -> jax.Array:
        """The point of W nearest to `w` in the Euclidean norm."""
        raise InputError(f"{type(self).__name__} has no projection: give it a `project` method")

    def gauge(self, w: jax.Array) -> jax.Array | None:
        """For a ball, the divisor that puts `w` on its boundary, which broadcasts with `w`."""
        return None

    def advance(self, w: jax.Array, z: jax.Array, stride: jax.Array) -> jax.Array:
        """A step from `w` in W toward the support point of `z`, which ends in W."""
        moved = w + stride * self.support_point(z)
        gauge = self.gauge(moved)
        return moved / (1 + stride if gauge is None else jnp.fmax(gauge, 1))

    def wrap(self, v: jax.Array) -> jax.Array | None:
        """A differentiable map of all arrays onto W, with slope about 1 at 0; or None.

        An optimiser that knows no constraints can work on `v`. A ball reaches its boundary at twice
        its radius and then turns back, so the gradient vanishes nowhere else.
        """
        gauge = self.gauge(v)
        return None if gauge is None else v / (1 + gauge**2 / 4)

    def support_of_negative(self, z: jax.Array) -> jax.Array:
        """The support function at −z."""
        return self.support(z if self.symmetric else -z)

    @property
    def symmetric(self) -> bool:
        """Whether W = −W."""
        return False

    @property
    def euclidean(self) -> bool:
        """Whether the unit form of W has the Euclidean norm as its support function."""
        return False

    @property
    def peaked(self) -> bool:
        """Whether the unit form of W has the largest entry, or magnitude, as its support."""
        return False

    @property
    def needs_axes(self) -> bool:
        """Whether W depends on the shape of w, so that it cannot hold a flattened tree."""
        return False

    @property
    def fixed_sum(self) -> bool:
        """Whether the entries of every w have the same sum, so that a row's offset cancels."""
        return False

    def bounds(self, spread: jax.Array, symmetrized: bool) -> dict[str, Scalar]:
        """Closed forms, by name, that are at least the mean support of W, or of W ∪ −W.

        They hold for z whose entries are signed sums with standard deviations `spread`.
        """
        return {}

    def norms(self, shape: tuple[int, ...], index: Annotated[np.ndarray, "units inputs"]) -> Norms:
        """Bounds on the matrices `w.ravel()[index]` for w of this shape; no entry is used twice.

        They bound a network. By default they come from the support along each axis.
        """
        size = math.prod(shape)

        def reach(entry: jax.Array) -> jax.Array:
            z = jax.nn.one_hot(entry, size).reshape(shape)
            return jnp.maximum(self.support(z), self.support_of_negative(z))

        if size > 2**16:
            raise NoProofError(f"a {type(self).__name__} this large needs a `norms` method")
        found = jax.lax.map(reach, index.ravel(), batch_size=64).reshape(index.shape)
        return Norms.of(jnp.abs(found))  # each norm grows with the magnitudes of the entries

    def check_shape(self, shape: tuple[int, ...]) -> None:  # noqa: B027
        """Refuse weights of a shape that the set does not describe."""

    def with_radius(self, radius: Scalar) -> "Set":
        """The same set with another radius. By default that is its field `radius`."""
        if not (hasattr(self, "radius") and dataclasses.is_dataclass(self)):
            raise InputError(f"{type(self).__name__} has no radius to sweep")
        return dataclasses.replace(self, radius=radius)  # type: ignore[arg-type]

    def unit(self) -> tuple["Set", Scalar]:
        """A set of size about 1, and the factor that scales it to W."""
        return self, 1.0

    def frame(self) -> tuple["Set", Array | Scalar, Array | Scalar]:
        """A fixed set U, a centre and a scale with W = centre + scale · U, entry by entry.

        Ascent works on U, so it does not depend on the size of W, which still gets a gradient.
        """
        unit, scale = self.unit()
        return unit, 0.0, scale

    def centred(self) -> "Set":
        """A translate of W near the origin. Translation does not change the complexity."""
        return self

    def columns(self, start: Index, size: int) -> "Set":
        """The projection of W on `size` entries of the last axis, from `start` on."""
        return self

    @property
    def join(self) -> Callable[[jax.Array], jax.Array] | None:
        """Gives the support from those of `columns` pieces, stacked on axis 0, if that can be."""
        return None
