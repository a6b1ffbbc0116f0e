"""The layers of a perceptron, and the model that ascent climbs."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated

import jax
import jax.numpy as jnp

from jaxrc._ascent import Effort, Model, Point
from jaxrc._core.checks import nonnegative
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import common_unit, matmul
from jaxrc._core.pytree import pytree, static
from jaxrc._core.tracing import arrays_for, is_traced, known, placed, zeros
from jaxrc._core.types import Array, Index, PyTree, Scalar
from jaxrc._data.matrix import Matrix
from jaxrc._data.resident import DeviceMatrix
from jaxrc.classes._exact.linear import LinearSolver
from jaxrc.sets import Ball, RowBall, Set, SpectralBall

NORMS = ("frobenius", "spectral", "row_l1")
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {"relu": jax.nn.relu, "tanh": jnp.tanh}
"""Each is positively homogeneous, or else bounded by 1 with slope 1 at 0."""
MAX_WEIGHTS, MAX_LAYERS = 2**27, 256
_GAINS = (2.0**-30, 2.0**30)  # below, tanh is linear to rounding; above, a step


def forward(
    layers: Iterable[tuple[Array, Array | None]],
    values: Annotated[Array, "inputs rows"],
    activations: Iterable[Callable[[jax.Array], jax.Array]],
) -> Annotated[jax.Array, "units rows"]:
    """What a perceptron computes. Ascent, the bound and fitted models all go through here.

    Args:
        layers: Weights of shape (units, inputs), each with its bias or None.
        activations: One for each layer, or for each but the last.
    """
    for (weights, bias), activation in itertools.zip_longest(layers, activations):
        values = (
            matmul(weights, values) if bias is None else matmul(weights, values) + bias[:, None]
        )
        values = values if activation is None else activation(values)
    return jnp.asarray(values)


def is_homogeneous(activation: str) -> bool:
    """Whether a positive factor passes through it."""
    return activation == "relu"


@pytree
class Layers:
    """The budgets and widths of every layer, the output layer last. An absent bias is None."""

    radii: tuple[Scalar, ...]
    biases: tuple[Scalar | None, ...]
    widths: tuple[int, ...] = static()
    norm: str = static()
    activation: str = static()

    @property
    def rowwise(self) -> bool:
        """Whether each unit has a budget of its own."""
        return self.norm == "row_l1"

    def budgets(self) -> Iterator[tuple[Scalar, Scalar]]:
        """The radius and the bias of each layer. Those that became bad under a trace are NaN."""
        for radius, bias in zip(self.radii, self.biases, strict=True):
            yield nonnegative("radius", radius), 0.0 if bias is None else nonnegative("bias", bias)

    def weights(self, units: int) -> Set:
        """The unit set for the weights of a layer, of shape (units, inputs)."""
        if self.rowwise:
            return Ball(1.0, 1) if units == 1 else RowBall(1.0, 1)
        return SpectralBall() if self.norm == "spectral" and units > 1 else Ball()

    def parts(self, columns: int) -> list[list[tuple[Set, tuple[int, ...]]]]:
        """For each layer, the unit set and the shape of its weights, and of any bias."""
        shapes = list(zip(self.widths, (columns, *self.widths), strict=False))
        if (size := sum(map(math.prod, shapes))) > MAX_WEIGHTS:
            raise InputError(
                f"a network is limited to {MAX_WEIGHTS:,} weights, and this has {size:,}"
            )
        bias = Ball(1.0, math.inf if self.rowwise else 2)
        return [  # type: ignore[bad-return]
            [(self.weights(shape[0]), shape), (bias, shape[:1])][: 1 if budget is None else 2]
            for shape, budget in zip(shapes, self.biases, strict=True)
        ]

    def linear(self, table: Matrix, outputs: int, examples: int) -> LinearSolver:
        """The solver for one layer of this kind, of radius 1."""
        weights = self.weights(outputs if self.rowwise else 1)
        return LinearSolver(table, weights, None, outputs, examples)

    def effort(self, weights: int) -> Effort:
        """How hard to climb these layers, which hold so many weights."""
        if self.norm == "spectral" and max(self.widths[:-1]) > 1:
            # Every unit counts, where other budgets gather on a few. Large ones vary little.
            return Effort(3, 2) if weights < 2**16 else Effort()
        return Effort() if self.widths[:-1] == (1,) else Effort(2, 2)

    def narrowed(self) -> "Layers":
        """Layers with the same suprema and, where that is proved, fewer last hidden units."""
        *_, width, outputs = self.widths
        # On top of other layers, spare units are cheap restarts.
        least = 1 if len(self.widths) == 2 else 4
        if self.rowwise:
            width = min(width, max(least, outputs))
        elif (
            self.norm == "frobenius" and is_homogeneous(self.activation) and self.biases[-2] is None
        ):
            width = min(width, least)
        return dataclasses.replace(self, widths=(*self.widths[:-2], width, outputs))

    def shortcut(self) -> "Layers | None":
        """Two layers that a deeper ReLU network holds, by passing their units straight through.

        They are often its best part, and far easier to search. With spectral budgets or biases
        they are not, and the answer is None.
        """
        plain = is_homogeneous(self.activation) and all(bias is None for bias in self.biases)
        if len(self.widths) == 2 or self.norm == "spectral" or not plain:
            return None
        first, *rest = (radius for radius, _ in self.budgets())
        if not is_traced(rest) and math.isinf(math.prod(rest)):
            return None
        widths = (min(self.widths[:-1]), self.widths[-1])
        return Layers((first, math.prod(rest)), (None, None), widths, self.norm, self.activation)


@pytree
class Perceptron(Model):
    """A perceptron whose layers are rescaled to give values of size about 1.

    Attributes:
        mixes: For each layer, the factors on its weights' part and its bias's part; or None for
            the second, where it has no bias.
        gains: For each hidden layer, the true size of its input, unless that does not matter.
        head: The sets of the output layer, where `total` solves for it; else empty.
    """

    x: jax.Array
    sets: tuple[Set, ...]
    anchor: Point
    mixes: tuple[tuple[Scalar, Scalar | None], ...]
    gains: tuple[Scalar, ...]
    head: tuple[Set, ...]
    activation: str = static()
    outputs: int = static()
    needs: Effort = static()

    def scores(self, point: Point, variant: Index) -> jax.Array:
        if self.head:  # only the shapes matter, since `sums` does not come here
            return self._forward(point)[:1].T + jnp.zeros((1, self.outputs), self.x.dtype)
        return self._forward(point).T

    def sums(self, point: Point, variant: Index, signs: jax.Array) -> PyTree:
        if not self.head:
            return super().sums(point, variant, signs)
        hidden = self._forward(point)
        if len(signs) == 1 or len(hidden) == 1:  # as a product this would be too thin to be fast
            return jnp.sum(signs[:, None] * hidden[None], 2), signs.sum(1)
        return matmul(signs, hidden.T), signs.sum(1)

    def total(self, sums: PyTree) -> jax.Array:
        if not self.head:
            return sums
        slope, shift = self.mixes[-1]
        value = slope * self.head[0].support(sums[0])
        return value if shift is None else value + shift * self.head[1].support(sums[1])

    @property
    def explicit(self) -> Model:
        if not self.head:
            return self
        shapes = [(self.outputs, len(self.anchor[-1])), (self.outputs,)][: len(self.head)]
        anchor = self.anchor + tuple(zeros(shape, self.x.dtype) for shape in shapes)
        return dataclasses.replace(self, sets=self.sets + self.head, anchor=anchor, head=())

    @property
    def symmetric(self) -> bool:
        return True

    @property
    def effort(self) -> Effort:
        return self.needs

    def _forward(self, point: Point) -> jax.Array:
        """The values of the last layer that `point` holds, of shape (units, rows)."""
        parts, phi = iter(point), ACTIVATIONS[self.activation]
        layers = [
            (slope * next(parts), None if shift is None else shift * next(parts))
            for slope, shift in (self.mixes[:-1] if self.head else self.mixes)
        ]

        def scaled(gain: Scalar) -> Callable[[jax.Array], jax.Array]:
            return lambda z: phi(gain * z) / jnp.minimum(gain, 1)

        return forward(
            layers, self.x.T, list(map(scaled, self.gains)) or [phi] * (len(self.mixes) - 1)
        )


def network(
    layers: Layers, table: DeviceMatrix, unit: Scalar, solve_head: bool = False
) -> tuple[Perceptron, Scalar]:
    """The model for `layers` on a table in `unit`s, and the unit of its scores."""
    parts = layers.parts(table.shape[1])
    if len(parts) > MAX_LAYERS:  # each is compiled by itself
        raise InputError(f"ascent is limited to {MAX_LAYERS} layers, and this has {len(parts):,}")
    effort = layers.effort(sum(math.prod(layer[0][1]) for layer in parts))
    xp = arrays_for(layers, unit)
    mixes, gains = [], []
    for bias, (radius, shift) in zip(layers.biases, layers.budgets(), strict=True):
        unit, slope, shift = common_unit(radius * unit, shift)
        if not is_traced(unit) and math.isinf(unit):
            raise InputError("the network's values overflow float64: rescale the data or the radii")
        mixes.append((slope, None if bias is None else shift))
        if len(mixes) < len(parts) and not is_homogeneous(layers.activation):
            gains.append(xp.clip(unit, *_GAINS))
            unit = known(xp.minimum(unit, 1.0))
    head = tuple(each for each, _ in parts.pop()) if solve_head else ()
    sets, sizes = zip(*(part for layer in parts for part in layer), strict=True)
    anchor = tuple(zeros(shape, table.dtype) for shape in sizes)
    cast = functools.partial(jax.tree.map, lambda v: placed(v, table.dtype))
    factors = cast(tuple(mixes)), cast(tuple(gains))
    return Perceptron(
        table.dense(), sets, anchor, *factors, head, layers.activation, layers.widths[-1], effort
    ), unit
