"""Fitted classifiers, for `jaxrc.certify_margin`, where they do not come from scikit-learn.

Each works out its own scores and norms in float64, so that it is certain to lie in the class that
is measured. One output means a binary classifier, which predicts by the sign of its score.
"""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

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
from jaxrc.classes._networks.mlp import MLP
from jaxrc.classes._networks.network import ACTIVATIONS, forward, is_homogeneous
from jaxrc.classes.base import FunctionClass

__all__ = ["Classifier", "KernelModel", "LinearModel", "MLPModel"]

MAX_ENTRIES = 2**27  # in the table of scores, and in a sparse table that has to be made dense
SHORTEST = 1e-100  # lengths are raised to this, since much shorter ones underflow when squared

type RoundUp = Callable[[float], float]
type Table = np.ndarray | scipy.sparse.csr_array
type Rows = Table | Stream


class Features(NamedTuple):
    """Scores Wφ(x) + b with ‖W‖ ≤ 1: ‖φ(x)‖ for each example, and ‖b‖.

    `dimension` counts the entries of W, and those of b unless it is 0. For a kernel it is infinite.
    """

    lengths: np.ndarray
    intercept: float
    dimension: float


class Placed(NamedTuple):
    """A classifier on a sample.

    Attributes:
        scores: (examples, outputs): the model's own over `unit`, which changes no prediction.
        within: The features in which they are linear. Or else a function that gives a class which
            holds them, and passes each budget that depends on the fit through its argument, once.
    """

    scores: np.ndarray
    unit: float
    within: Features | Callable[[RoundUp], FunctionClass]


class Classifier(abc.ABC):
    """A model that has been fitted, given by its weights.

    Example:
        >>> isinstance(jaxrc.fitted.LinearModel([1.0, -1.0]), jaxrc.fitted.Classifier)
        True
    """

    @abc.abstractmethod
    def place(self, x: Rows) -> Placed:
        """Score `x`, and say what holds the scores."""


@dataclasses.dataclass(frozen=True)
class LinearModel(Classifier):
    """x @ weights + intercept, with `weights` of shape (columns,) or (columns, classes).

    Example:
        >>> x, y = [[-2.0], [1.5], [2.5], [-1.0]] * 250, [0, 1, 1, 0] * 250
        >>> model = jaxrc.fitted.LinearModel([1.0], intercept=-0.25)
        >>> round(jaxrc.certify_margin(model, x, y).risk_bound, 2)
        0.02
    """

    weights: ArrayLike
    intercept: ArrayLike = 0.0

    def place(self, x: Rows) -> Placed:
        weights, bias = _layer("weights", self.weights, self.intercept, x.shape[1], x.shape[0])
        unit = _length(weights) or 1.0
        parts = [(piece @ (weights / unit), squares_along(piece, 1)) for piece in pieces(x)]
        scores, squares = map(np.concatenate, zip(*parts, strict=True))
        return _linear(scores, np.sqrt(squares), bias, unit, len(weights))


@dataclasses.dataclass(frozen=True)
class KernelModel(Classifier):
    """Σ_j coefficients[j] · k(centres[j], x) + intercept.

    A named kernel's γ, degree and coef0 are paid for, so they may depend on the sample. Nothing
    else about `kernel` may, and its radius is ignored. Without `centres` there is a coefficient for
    each example, as "precomputed" requires.

    Example:
        >>> x, y = [[-2.0], [1.5], [2.5], [-1.0]] * 250, [0, 1, 1, 0] * 250
        >>> kernel = jaxrc.Kernel("rbf", gamma=0.5)
        >>> model = jaxrc.fitted.KernelModel(kernel, [-1, 1], centres=[[-1.5], [2.0]])
        >>> round(jaxrc.certify_margin(model, x, y).risk_bound, 2)
        0.05
    """

    kernel: Kernel
    coefficients: ArrayLike
    centres: ArrayLike | None = None
    intercept: ArrayLike = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise InputError(f"kernel must be a jaxrc.Kernel, got {self.kernel!r:.60}")

    def place(self, x: Rows) -> Placed:
        points, first = np.asarray(dense(x), np.float64), 0
        if self.centres is not None:
            centres = _numbers("centres", self.centres)
            if self.kernel.kernel == "precomputed" or centres.shape[1:] != x.shape[1:]:
                raise InputError("centres must be rows like those of x, for a kernel function")
            points, first = np.concatenate([centres, points]), len(centres)
        count = first or x.shape[0]
        weights, bias = _layer("coefficients", self.coefficients, self.intercept, count, x.shape[0])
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
        scores, lengths = values[first:] / length, np.sqrt(np.maximum(diagonal[first:], 0))
        root = float(root)
        return _linear(root * scores, root * lengths, bias, size * root * length, math.inf)


@dataclasses.dataclass(frozen=True)
class MLPModel(Classifier):
    """Layers h ↦ h @ weights[l] + biases[l], with `activation` between; norms are Frobenius.

    Example:
        >>> x, y = [[-2.0], [1.5], [2.5], [-1.0]] * 2500, [0, 1, 1, 0] * 2500
        >>> model = jaxrc.fitted.MLPModel([[[1.0, -1.0]], [1.0, -1.0]])  # relu(x) − relu(−x)
        >>> round(jaxrc.certify_margin(model, x, y).risk_bound, 2)
        0.13
    """

    weights: Sequence[ArrayLike]
    biases: Sequence[ArrayLike] | None = None
    activation: str = "relu"

    def place(self, x: Rows) -> Placed:
        one_of("activation", self.activation, ACTIVATIONS)
        given = [0.0] * len(self.weights) if self.biases is None else self.biases
        if len(self.weights) < 2 or len(given) != len(self.weights):
            raise InputError("an MLPModel needs two or more layers, and a bias for each or none")
        # A factor that passes through to the output need not be paid for in the union.
        passing = [is_homogeneous(self.activation)] * (len(given) - 1) + [True]
        layers, unit, inputs = [], 1.0, x.shape[1]
        for index, pair in enumerate(zip(self.weights, given, strict=True)):
            rows = x.shape[0] if index == len(given) - 1 else 1
            weights, bias = _layer(f"weights[{index}]", *pair, inputs, rows)
            size = (_length(weights) or 1.0) if passing[index] else 1.0
            unit, inputs = unit * size, weights.shape[1]
            layers.append((weights.T / size, bias / unit))

        def within(round_up: RoundUp) -> FunctionClass:
            *hidden, outputs = (len(weights) for weights, _ in layers)
            radii = [
                1.0 if passes else round_up(_length(weights))
                for passes, (weights, _) in zip(passing, layers, strict=True)
            ]
            budgets = [round_up(_length(bias)) for _, bias in layers]
            return MLP(
                hidden, radii, "frobenius", self.activation, budgets, outputs=outputs
            ).upper()

        activations = [ACTIVATIONS[self.activation]] * (len(layers) - 1)
        with jax.enable_x64(True):
            parts = [forward(layers, piece.T, activations) for piece in pieces(dense(x))]
        return Placed(np.concatenate(parts, 1).T, unit, within)


def pieces(x: Rows) -> Iterator[Table]:
    """The rows in float64, a few at a time unless they are sparse."""
    if isinstance(x, scipy.sparse.csr_array):
        return iter([x])
    chunks = x if isinstance(x, Stream) else Stream.of_array(x)
    return (np.asarray(chunk, np.float64) for chunk in chunks)


def squares_along(table: Table, axis: int) -> np.ndarray:
    """The sum of squares of each column for axis 0, and of each row for axis 1."""
    if isinstance(table, np.ndarray):
        return np.einsum(f"ij,ij->{'ji'[axis]}", table, table)
    return table.power(2).sum(axis)


def dense(x: Rows) -> np.ndarray:
    """A table as an array, for a model that cannot use a sparse one."""
    if not isinstance(x, scipy.sparse.csr_array):
        return np.asarray(x)
    check_entries("only a linear model keeps a sparse table sparse, and this one", *x.shape)
    return x.toarray()


def check_entries(what: str, rows: int, columns: int) -> None:
    """Refuse a table that would be too large to hold."""
    if rows * columns > MAX_ENTRIES:
        raise InputError(
            f"{what} would hold {rows:,} × {columns:,} numbers, where a margin certificate is "
            f"limited to {MAX_ENTRIES:,}: use a hold-out and jaxrc.certify_models"
        )


def _linear(
    scores: np.ndarray, lengths: np.ndarray, bias: np.ndarray, unit: float, columns: float
) -> Placed:
    """Scores of weights with norm 1, which were divided by `unit`; and the intercept as given."""
    intercept = _length(bias) / unit
    if not np.isfinite([lengths.max(), unit, intercept]).all():
        raise InputError("the norm of an example or of the model overflows float64: rescale x")
    dimension = (columns + bool(intercept)) * len(bias)
    features = Features(np.maximum(lengths, SHORTEST), intercept, dimension)
    return Placed(scores + bias / unit, unit, features)


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    values = np.asarray(as_array(name, values), np.float64)
    host_peak(values, name=name)
    return values


def _layer(
    name: str, weights: ArrayLike, bias: ArrayLike, inputs: int, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Checked weights (inputs, outputs) and bias (outputs,), for `rows` scores at once."""
    weights, bias = _numbers(name, weights), _numbers("the intercept", np.ravel(bias))
    if weights.ndim > 2 or len(weights) != inputs:
        shapes = f"({inputs},) or ({inputs}, outputs)"
        raise InputError(f"{name} must have shape {shapes}, got {weights.shape}; transpose it?")
    weights = weights.reshape(inputs, -1)
    check_entries("the table of scores", rows, weights.shape[1])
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
