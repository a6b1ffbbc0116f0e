"""Fitted classifiers, for `jaxrc.certify_margin`.

Each works out its own scores and norms in float64, so that it is certain to lie in the class that
is measured. One output means a binary classifier, which predicts by the sign of its score.
"""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.checks import one_of
from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import ceil_div, matmul
from jaxrc._core.types import Array, ArrayLike
from jaxrc._data.sample import as_array
from jaxrc._data.scaling import host_peak, unit_for
from jaxrc._data.stream import Stream
from jaxrc._engine.bind import make_sample
from jaxrc.classes._exact.gram import GramMatrix
from jaxrc.classes._exact.gram_checks import NOT_PSD, tolerance
from jaxrc.classes._exact.kernel import Kernel
from jaxrc.classes._exact.linear import Linear
from jaxrc.classes._networks.mlp import MLP
from jaxrc.classes._networks.network import ACTIVATIONS, forward, is_homogeneous
from jaxrc.classes.base import FunctionClass

__all__ = ["Classifier", "KernelModel", "LinearModel", "MLPModel"]

RoundUp: TypeAlias = Callable[[float], float]


class Placed(NamedTuple):
    """A classifier as a member of a class.

    Attributes:
        scores: (examples, outputs): the model's own over `unit`, which changes no prediction.
        cls: A class that holds them, less the intercept.
        copies: The complexity of the scores is at most this multiple of a closed form for `cls`.
        intercept: A bound on the norm of the intercept that is left out of `cls`.
    """

    scores: np.ndarray
    unit: float
    cls: FunctionClass
    copies: float = 1.0
    intercept: float = 0.0


class Classifier(abc.ABC):
    """A model that has been fitted."""

    @abc.abstractmethod
    def place(self, x: np.ndarray, round_up: RoundUp) -> Placed:
        """Score `x`. Each budget that depends on the fit must pass through `round_up`, once."""


@dataclasses.dataclass(frozen=True)
class LinearModel(Classifier):
    """x @ weights + intercept, with `weights` of shape (columns,) or (columns, classes)."""

    weights: ArrayLike
    intercept: ArrayLike = 0.0

    def place(self, x: np.ndarray, round_up: RoundUp) -> Placed:
        weights, bias = _layer("weights", self.weights, self.intercept, x.shape[1])
        unit = _length(weights) or 1.0
        scores = np.concatenate([chunk @ (weights / unit) for chunk in Stream.of_array(x)])
        copies = math.sqrt(weights.shape[1])
        return Placed(scores + bias / unit, unit, Linear(), copies, round_up(_length(bias) / unit))


@dataclasses.dataclass(frozen=True)
class KernelModel(Classifier):
    """Σ_j coefficients[j] · k(centres[j], x) + intercept.

    `kernel` must have been fixed before the sample was seen, γ included; its radius is ignored.
    Without `centres` there is a coefficient for each example, as "precomputed" requires.
    """

    kernel: Kernel
    coefficients: ArrayLike
    centres: ArrayLike | None = None
    intercept: ArrayLike = 0.0

    def place(self, x: np.ndarray, round_up: RoundUp) -> Placed:
        if not isinstance(self.kernel, Kernel):
            raise InputError(f"kernel must be a jaxrc.Kernel, got {self.kernel!r:.60}")
        points, first = np.asarray(x, np.float64), 0
        if self.centres is not None:
            centres = _numbers("centres", self.centres)
            if self.kernel.kernel == "precomputed" or centres.shape[1:] != x.shape[1:]:
                raise InputError("centres must be rows like those of x, for a kernel function")
            points, first = np.concatenate([centres, points]), len(centres)
        count = first or len(x)
        weights, bias = _layer("coefficients", self.coefficients, self.intercept, count)
        size = _length(weights) or 1.0
        with jax.enable_x64(True):
            matrix, root = self.kernel.gram(make_sample(self.kernel, points, None)[0])
            values = np.asarray(_expansion(matrix, weights / size))
        # Large coefficients can turn a small error in G into a norm that is far too small.
        diagonal = np.asarray(matrix.diagonal)
        given = callable(self.kernel.kernel) or self.kernel.kernel == "precomputed"
        slack = tolerance(count, diagonal.max(), diagonal.sum()) if given else 1e-13 * count
        square = float(np.sum(weights / size * values[:count])) + slack
        if not (np.square(values).sum(1) <= 2 * square * (diagonal + slack)).all():
            raise InputError(f"{NOT_PSD}: the model's scores are larger than its norm allows")
        length = math.sqrt(square) or 1.0
        unit = size * float(root) * length
        scores = values[first:] * (root / length) + bias / unit
        cls, copies = dataclasses.replace(self.kernel, radius=1.0), math.sqrt(weights.shape[1])
        return Placed(scores, unit, cls, copies, round_up(_length(bias) / unit))


@dataclasses.dataclass(frozen=True)
class MLPModel(Classifier):
    """Layers h ↦ h @ weights[l] + biases[l], with `activation` between; norms are Frobenius."""

    weights: Sequence[ArrayLike]
    biases: Sequence[ArrayLike] | None = None
    activation: str = "relu"

    def place(self, x: np.ndarray, round_up: RoundUp) -> Placed:
        one_of("activation", self.activation, ACTIVATIONS)
        given = [0.0] * len(self.weights) if self.biases is None else self.biases
        if len(self.weights) < 2 or len(given) != len(self.weights):
            raise InputError("an MLPModel needs two or more layers, and a bias for each or none")
        layers, radii, unit, inputs = [], [], 1.0, x.shape[1]
        for index, pair in enumerate(zip(self.weights, given, strict=True)):
            weights, bias = _layer(f"weights[{index}]", *pair, inputs)
            # A factor that passes through to the output need not be paid for in the union.
            passes = is_homogeneous(self.activation) or index == len(given) - 1
            size = (_length(weights) or 1.0) if passes else 1.0
            unit, inputs = unit * size, weights.shape[1]
            layers.append((weights / size, bias / unit))
            radii.append(1.0 if passes else round_up(_length(weights)))

        pairs = [(weights.T, bias) for weights, bias in layers]
        activations = [ACTIVATIONS[self.activation]] * (len(layers) - 1)
        with jax.enable_x64(True):
            parts = [
                forward(pairs, chunk.astype(float).T, activations) for chunk in Stream.of_array(x)
            ]
        *hidden, outputs = (weights.shape[1] for weights, _ in layers)
        budgets = [round_up(_length(bias)) for _, bias in layers]
        cls = MLP(hidden, radii, "frobenius", self.activation, budgets, outputs=outputs).upper()
        return Placed(np.concatenate(parts, 1).T, unit, cls)


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    values = np.asarray(as_array(name, values), np.float64)
    host_peak(values, name=name)
    return values


def _layer(
    name: str, weights: ArrayLike, bias: ArrayLike, inputs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Checked weights (inputs, outputs) and bias (outputs,)."""
    weights, bias = _numbers(name, weights), _numbers("the intercept", np.ravel(bias))
    if weights.ndim > 2 or len(weights) != inputs:
        shapes = f"({inputs},) or ({inputs}, outputs)"
        raise InputError(f"{name} must have shape {shapes}, got {weights.shape}; transpose it?")
    weights = weights.reshape(inputs, -1)
    if len(bias) not in (1, weights.shape[1]):
        raise InputError(
            f"{name} gives {weights.shape[1]} outputs, but there are {len(bias)} biases"
        )
    return weights, np.broadcast_to(bias, weights.shape[1:])


def _length(values: np.ndarray) -> float:
    unit = unit_for(float(np.abs(values).max()))
    return unit * float(np.linalg.norm(values / unit))


@compiled
def _expansion(matrix: GramMatrix, weights: Array) -> jax.Array:
    """The Gram matrix's leading columns times `weights`."""

    def piece(indices: jax.Array) -> jax.Array:
        return matmul(matrix.tile(indices, jnp.arange(len(weights))), weights)

    step = profile().step(rows := len(matrix.diagonal), len(weights))
    indices = jnp.minimum(jnp.arange(ceil_div(rows, step) * step), rows - 1).reshape(-1, step)
    return jax.lax.map(piece, indices).reshape(-1, weights.shape[1])[:rows]
