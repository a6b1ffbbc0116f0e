"""Multilayer perceptrons with a norm budget on each layer."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._ascent import Ascent
from jaxrc._core.checks import count, nonnegative, one_of
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.recording import record
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Array, PyTree, Scalar
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import check_finite
from jaxrc._signs import Signs
from jaxrc.classes._networks.bound import Network
from jaxrc.classes._networks.network import ACTIVATIONS, NORMS, Layers, forward, network
from jaxrc.classes._networks.proof.peeling import Described, Peeling
from jaxrc.classes._search.solver import ascent_problem, check_ascent, settings_of
from jaxrc.classes.base import (
    Modelled,
    Problem,
    ScoreRange,
    Solver,
    Suprema,
    Wrapper,
)


@pytree
class MLP(Network):
    """{x ↦ W_D φ(… φ(W_1 x + b_1) …) + b_D : ‖W_l‖ ≤ radius_l, ‖b_l‖ ≤ bias_l}.

    Estimates are by ascent, and so "lower"; `jaxrc.bracket` adds a proved upper bound.

    Args:
        hidden: The widths of the hidden layers. A network has one layer more than these.
        radius: One budget for every layer's weights, or one for each layer.
        norm: "frobenius", "spectral", or "row_l1", which bounds the L1 norm of the weights into
            each unit.
        activation: φ: "relu" or "tanh".
        bias: The budget for the biases, given like `radius`; 0 leaves them out. It bounds their
            Euclidean norm, or with "row_l1" each of them.
        outputs: Scores per example. Each has a sign of its own.
        ascent: The steps, restarts and optimiser, where the defaults are not wanted.

    Example:
        >>> cls = jaxrc.MLP(hidden=(8,), radius=1.0)
        >>> found = jaxrc.estimate(cls.upper(), [[3.0, 0.0], [0.0, 4.0]], key=0)  # the proved bound
        >>> round(found.value, 1), found.kind
        (3.0, 'upper')
    """

    layers: Layers
    ascent: Ascent = static()
    symmetric = True

    def __init__(
        self,
        hidden: int | Sequence[int] = (32,),
        radius: Scalar | Sequence[Scalar] = 1.0,
        norm: str = "frobenius",
        activation: str = "relu",
        bias: Scalar | Sequence[Scalar] = 0.0,
        *,
        outputs: int = 1,
        ascent: Ascent | None = None,
    ) -> None:
        one_of("norm", norm, NORMS)
        one_of("activation", activation, ACTIVATIONS)
        widths = tuple(count("each hidden width", width) for width in _listed(hidden) or [hidden])
        widths += (count("outputs", outputs),)
        radii, biases = (
            _per_layer(*given, len(widths)) for given in (("radius", radius), ("bias", bias))
        )
        # Leaving a bias out changes the structure, so that it stays known under `jit`.
        present = tuple(each if is_traced(each) or each else None for each in biases)
        layers = Layers(radii, present, widths, norm, activation)
        settle(self, layers=layers, ascent=check_ascent(ascent))

    def bind(self, sample: Sample) -> Problem:
        self.layers.parts(sample.columns)  # refuses too many weights, which a search may leave out
        table, unit = sample.loaded()

        def climb(layers: Layers) -> Problem:
            shown = Modelled(*network(layers.narrowed(), table, unit, solve_head=True), self.ascent)
            return ascent_problem(shown, sample, functools.partial(layers.linear, table))

        problem, path = climb(self.layers), self.layers.shortcut()
        solver = problem.solver if path is None else _Better(problem.solver, climb(path).solver)

        def scores() -> ScoreRange:
            return Peeling(self.describe(sample), sample.traced).scores

        return dataclasses.replace(problem, solver=solver, scores=scores)

    def model(self, sample: Sample) -> Modelled:
        return Modelled(*network(self.layers, *sample.loaded()), self.ascent)

    def describe(self, sample: Sample) -> Described:
        layers, parts = self.layers, self.layers.parts(sample.columns)
        activations = [ACTIVATIONS[layers.activation]] * (len(parts) - 1)

        def one(arrays: list[list[jax.Array]], row: jax.Array) -> jax.Array:
            pairs = [(weights, bias[0] if bias else None) for weights, *bias in arrays]
            return forward(pairs, row[:, None], activations)[:, 0]

        like = functools.partial(jax.ShapeDtypeStruct, dtype=np.float32)
        shapes = [[like(shape) for _, shape in layer] for layer in parts]
        sets, names = zip(
            *(
                (each.with_radius(radius), ((0, f"layer {number + 1}"),))
                for number, (layer, radii) in enumerate(zip(parts, layers.budgets(), strict=True))
                for (each, _), radius in zip(layer, radii, strict=False)
            ),
            strict=True,
        )
        x = sample.table
        return Described(
            record(one, shapes, like(x.shape[1:]), slopes=False), sets, names, x, check_finite(x)
        )

    def witness(self, sample: Sample) -> list[str | Array]:
        layers = self.layers
        shape = f"MLP {layers.widths} {layers.norm} {layers.activation} {list(layers.budgets())}"
        return [shape, settings_of(self.ascent)]

    def with_radius(self, radius: float) -> Self:
        cls, radii = copy.copy(self), (radius,) * len(self.layers.radii)
        settle(cls, layers=dataclasses.replace(self.layers, radii=radii))
        return cls


@pytree
class _Better(Wrapper):
    """The larger suprema of a network and of a part of it, which share their unit."""

    inner: Solver
    part: Solver

    def solve(self, signs: Signs, key: Words) -> Suprema:
        found = self.inner.solve(signs, key)
        other = self.part.solve(signs, key)
        best, details = jax.tree.map(
            jnp.maximum, (found.plus, found.details), (other.plus, other.details)
        )
        return found._replace(plus=best, minus=best, details=details)

    def seconds(self, size: int) -> float:
        return self.inner.seconds(size) + self.part.seconds(size)


def _listed(value: PyTree) -> list[PyTree]:
    many = isinstance(value, list | tuple) or np.ndim(value) == 1
    return list(value) if many else []


def _per_layer(name: str, value: Scalar | Sequence[Scalar], layers: int) -> tuple[Scalar, ...]:
    values = _listed(value) or [value] * layers
    if len(values) != layers:
        raise InputError(f"{name} must be one number, or one for each of the {layers} layers")
    return tuple(nonnegative(name, each) for each in values)
