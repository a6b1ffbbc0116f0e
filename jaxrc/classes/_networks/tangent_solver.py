"""Suprema of a linearised model: support functions of backward passes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Annotated, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._ascent import Footprint, Model, Point, with_gradient
from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.keys import Words, probes
from jaxrc._core.numerics import fold_pieces, norm, root, rounding_room
from jaxrc._core.pytree import pytree, static
from jaxrc._core.recording import Recording
from jaxrc._core.tracing import arrays_for, divisor, held, in_units, known, placed, require
from jaxrc._core.types import Array, Index, PyTree, Scalar
from jaxrc._data.scaling import unit_for
from jaxrc._signs import Given, Signs
from jaxrc.classes._networks.applying import faster
from jaxrc.classes.base import ScoreRange, Solver, Suprema
from jaxrc.sets import Set

NOT_FINITE = "the model's gradient is not finite at these parameters, for some example"


@pytree
class Steps:
    """The steps d: each array of d lies in its set, which is of size about 1, times its radius."""

    sets: tuple[Set, ...]
    radii: Annotated[jax.Array, "sets"]

    def supports(self, sums: Point) -> Annotated[jax.Array, "2 sets"]:
        """The largest of ⟨d, sums⟩ and of ⟨d, −sums⟩, for each set."""
        found = jnp.stack(list(map(sides, self.sets, sums)), 1)
        return found.astype(self.radii.dtype) * self.radii[None]

    def scaled(self, point: Point) -> Point:
        """The step that a point of the sets stands for."""
        return tuple(w * self.radii[k].astype(w.dtype) for k, w in enumerate(point))

    def centred(self) -> Self:
        """The sets moved to the origin, which leaves the complexity as it is."""
        return dataclasses.replace(self, sets=tuple(each.centred() for each in self.sets))


@pytree
class Linearised(Model):
    """The model itself, at `anchor`. `one` scores one example, so rows cannot mix."""

    x: jax.Array
    sets: tuple[Set, ...]
    anchor: Point
    one: Recording

    def scores(self, point: Point, variant: Index) -> jax.Array:
        return jax.vmap(faster(self.one), (None, 0))(point, self.x).astype(point[0].dtype)

    def gradient(self, row: Index, output: Index) -> Point:
        """That of one output, for one example."""
        alone = self.on(self.x[row][None])
        return jax.grad(lambda point: alone.scores(point, 0)[0, output])(self.anchor)


@pytree
class TangentSolver(Solver):
    """Support functions of backward passes. With `names`, it reports each set's part."""

    network: Linearised
    steps: Steps
    footprint: Footprint = static()
    names: tuple[str, ...] = static(default=())

    def solve(self, signs: Signs, key: Words) -> Suprema:
        network, together = self.network, self._together
        point, rows = network.anchor, self.footprint.step(together)
        if rows >= network.rows:  # one forward pass serves every draw
            scores, back = jax.vjp(lambda at: network.scores(at, 0), point)

        def supports(own: Annotated[jax.Array, "outputs rows"]) -> jax.Array:
            if rows >= network.rows:
                return self.steps.supports(back(own.T + jnp.zeros_like(scores))[0])
            return self.steps.supports(with_gradient(network, point, 0, own, rows)[1])

        spelled = signs.spell().astype(point[0].dtype).reshape(-1, signs.outputs, signs.rows)
        found = _map(supports, spelled, together).reshape(signs.size, signs.blocks, 2, -1)
        plus, minus = jnp.moveaxis(found.sum(3), 2, 0)
        parts = {name: found[..., k].mean(2) for k, name in enumerate(self.names)}
        return Suprema(plus, minus, details=parts)

    @property
    def _together(self) -> int:
        """The draws that go side by side."""
        return profile().search_batch(self.footprint.held(1, points=1))

    def batch(self, size: int) -> int:
        return max(1, max(self._together, 8) // size)

    def seconds(self, size: int) -> float:
        return profile().search_seconds(size, self.footprint.work)

    def leap(self, factors: Array | None) -> Scalar:
        return 0.0 if all(each.euclidean for each in self.steps.sets) else math.inf

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        spreads = _spreads(self, factors, together=self._gradients_together)
        found = [
            each.bounds(spread, symmetrized)
            for each, spread in zip(self.steps.sets, spreads, strict=True)
        ]
        if not all(found):
            return {}
        least = jnp.stack([functools.reduce(jnp.minimum, each.values()) for each in found])
        name = " and ".join(sorted({name for each in found for name in each}))
        return {name: jnp.sum(least * self.steps.radii)}

    def score_range(self, unit: Scalar, coarse: bool) -> ScoreRange:
        """The supports at ± each example's gradient. `coarse` rounding leaves them unproved."""
        below, above = _reach(held(self), together=self._gradients_together)
        room = 16 * rounding_room(below.dtype) * (abs(below) + abs(above))
        lo, hi = in_units(below + room, -unit), in_units(above + room, unit)
        valid = require(jnp.isfinite(room).all(), NOT_FINITE)
        return ScoreRange(lo * valid, hi * valid, "sampled" if coarse else "exact")

    @property
    def _gradients_together(self) -> int:
        rows, outputs, kept, size, _ = self.footprint
        return profile().step(rows * outputs, size + kept / rows)

    def centred(self) -> Self:
        return dataclasses.replace(self, steps=self.steps.centred())

    def normalised(self, key: Words) -> tuple[Self, Scalar]:
        """The solver whose suprema are of size about 1, so that they can be squared; their unit."""
        radii = self.steps.radii
        size = known(_size(held(self), probes(1, *self.footprint[:2]), key))
        if isinstance(size, float):
            require(math.isfinite(size), NOT_FINITE)
            size = unit_for(size)
        unit = divisor(size)
        radii = placed(arrays_for(radii, unit).asarray(radii) / unit, radii.dtype)
        return dataclasses.replace(self, steps=dataclasses.replace(self.steps, radii=radii)), unit


def sides(each: Set, z: jax.Array) -> jax.Array:
    """The support of a set at `z` and at −`z`."""
    z, size = _rescaled(z)
    plus = each.support(z)
    return size * jnp.stack([plus, plus if each.symmetric else each.support_of_negative(z)])


def at_least_float32(z: jax.Array) -> jax.Array:
    """Half precision is too coarse to sum in."""
    return z.astype(np.float64 if z.dtype == np.float64 else np.float32)


def _rescaled(z: jax.Array) -> tuple[jax.Array, Scalar]:
    """`z`, in at least float32, over a size that keeps its squares in range; and that size.

    The size is a sum, since the CPU's max would drop NaN.
    """
    z = at_least_float32(z)
    size = jnp.asarray(divisor(jnp.abs(held(z)).sum()))
    return z / size, size


def _map(function: Callable[[jax.Array], PyTree], values: jax.Array, together: int) -> PyTree:
    """`function` of each of `values`. Neither it nor its gradient holds more than so many."""
    if len(values) <= together:
        return jax.vmap(function)(values)
    return lax.map(jax.checkpoint(function, prevent_cse=False), values, batch_size=together)


@compiled
def lengths_of(point: Point) -> Annotated[jax.Array, "sets"]:
    """The Euclidean norm of each array, whatever its size."""
    return jnp.stack([size * norm(z, 2) for z, size in map(_rescaled, point)])


@compiled
def _size(solver: TangentSolver, probe: Array, key: Words) -> jax.Array:
    found = solver.solve(Given.of(probe), key)
    return jnp.sum(abs(found.plus) + abs(found.minus))


@compiled
def _reach(solver: TangentSolver, *, together: int) -> Annotated[jax.Array, "2 rows"]:
    """The largest of −score and of score, for each example."""
    rows, outputs = solver.footprint[:2]

    def supports(cell: jax.Array) -> jax.Array:
        return solver.steps.supports(solver.network.gradient(*divmod(cell, outputs))).sum(1)

    found = _map(supports, jnp.arange(rows * outputs), together).reshape(rows, outputs, 2)
    return (found.max(1) + 0 * found.sum(1)).T[::-1]


@compiled
def _spreads(solver: TangentSolver, factors: Array | None, *, together: int) -> Point:
    """The standard deviation of each entry of the signed sum of gradients."""
    network, (rows, outputs) = solver.network, solver.footprint[:2]
    # With the radii a gradient is of size about 1, so its squares stay in range.
    gain = jnp.asarray(divisor(held(solver.steps.radii.max())))

    def squares(cell: jax.Array) -> Point:
        row, output = divmod(cell, outputs)
        factor = gain if factors is None else gain * jnp.asarray(factors, gain.dtype)[row]
        return tuple((factor * part) ** 2 for part in network.gradient(row, output))

    def add(totals: Point, start: Index, size: int) -> Point:
        found = jax.vmap(squares)(start + jnp.arange(size))
        return tuple(total + part.sum(0) for total, part in zip(totals, found, strict=True))

    totals = fold_pieces(rows * outputs, together, add, tuple(map(jnp.zeros_like, network.anchor)))
    return tuple(root(total) / gain for total in totals)
