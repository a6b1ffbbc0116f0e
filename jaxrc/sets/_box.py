"""Boxes."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.errors import InputError
from jaxrc._core.numerics import norm
from jaxrc._core.pytree import pytree, settle
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Array, ArrayLike, Index, Scalar
from jaxrc.sets._ball import Ball
from jaxrc.sets._base import Set


@pytree
class Box(Set):
    """{w : lo ≤ w ≤ hi}, entry by entry. The ends are finite scalars or arrays that broadcast.

    Example:
        >>> print(jaxrc.sets.Box(0.0, 1.0).project(jnp.array([3.0, -4.0])))
        [1. 0.]
    """

    lo: Array
    hi: Array

    def __init__(self, lo: ArrayLike, hi: ArrayLike) -> None:
        if is_traced(lo, hi):
            settle(self, lo=jnp.asarray(lo), hi=jnp.asarray(hi))
            return
        try:
            lo, hi = np.broadcast_arrays(np.array(lo, float), np.array(hi, float))
        except (TypeError, ValueError) as error:
            raise InputError(f"a box needs numbers lo and hi of one shape: {error}") from None
        if not (np.isfinite(lo).all() and np.isfinite(hi).all()):
            raise InputError("a box needs finite ends: an unbounded class has no finite complexity")
        if (lo > hi).any():
            raise InputError("a box needs lo ≤ hi in every entry")
        settle(self, lo=lo.copy(), hi=hi.copy())

    def support(self, z: jax.Array) -> jax.Array:
        lo, hi = self._ends(z)
        return jnp.sum(jnp.maximum(lo * z, hi * z))

    def support_point(self, z: jax.Array) -> jax.Array:
        lo, hi = self._ends(z)
        return jnp.where(z > 0, hi, lo)

    def project(self, w: jax.Array) -> jax.Array:
        return jnp.clip(w, *self._ends(w))

    def frame(self) -> tuple[Set, Array, Array]:
        half = self.hi / 2 - self.lo / 2
        if is_traced(self):
            half = half * jnp.where((half >= 0) & jnp.isfinite(half), 1.0, jnp.nan)
        return Ball(1.0, math.inf), self.hi / 2 + self.lo / 2, half

    def _ends(self, like: jax.Array) -> list[jax.Array]:
        return [jnp.broadcast_to(end, like.shape).astype(like.dtype) for end in (self.lo, self.hi)]

    def bounds(self, spread: jax.Array, symmetrized: bool) -> dict[str, Scalar]:
        middle = norm((self.hi + self.lo) / 2 * spread, 1) if symmetrized else 0  # type: ignore[arg-type]
        return {"jensen": self.centred().support(spread) + middle}

    def check_shape(self, shape: tuple[int, ...]) -> None:
        for own in (np.shape(self.lo), np.shape(self.hi)):
            fits = all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
            if len(own) > len(shape) or not fits:
                raise InputError(f"the box has shape {own}, but the weights have shape {shape}")

    def unit(self) -> tuple[Set, Scalar]:
        if not is_traced(self):
            size = float(max(np.abs(self.lo).max(), np.abs(self.hi).max())) or 1.0
            return Box(self.lo / size, self.hi / size), size
        peak = lax.stop_gradient(jnp.maximum(jnp.abs(self.lo), jnp.abs(self.hi)).max())
        peak = jnp.where(peak == 0, 1, peak)
        valid = jnp.all((self.lo <= self.hi) & jnp.isfinite(self.hi - self.lo))
        return Box(self.lo / peak, self.hi / peak), jnp.where(valid, peak, jnp.nan)

    def centred(self) -> Set:
        half = self.hi / 2 - self.lo / 2
        return Box(-half, half)

    def columns(self, start: Index, size: int) -> Set:
        def cut(end: Array) -> Array:
            varies = jnp.ndim(end) and end.shape[-1] > 1
            return lax.dynamic_slice_in_dim(end, start, size, -1) if varies else end

        return jax.tree.map(cut, self)

    @property
    def join(self) -> Callable[[jax.Array], jax.Array]:
        return lambda pieces: pieces.sum(0)
