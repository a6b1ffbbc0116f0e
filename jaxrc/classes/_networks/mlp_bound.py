"""Proved upper bounds for perceptrons. docs/networks.md has the proofs.

With S = Σ σ_i x_i, s = Σ σ_i, and ‖S‖ the Euclidean norm (for row-L1 budgets, the largest entry),
peeling the layers gives, for each order p, factors a and b such that

    E sup ≤ a · (E ‖S‖^p)^(1/p) + b · (E |s|^p)^(1/p).

Order 1 is estimated by the exact engine. Even orders have closed forms.
"""

import functools
import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.keys import Words, subkey
from jaxrc._core.numerics import ceil_pow2, norm, root
from jaxrc._core.pytree import pytree, static
from jaxrc._core.tracing import arrays_for, divisor, held, in_units, known
from jaxrc._core.types import Array, Scalar
from jaxrc._data.resident import DeviceMatrix, load
from jaxrc._data.sample import Sample
from jaxrc._signs import Plan, Signs
from jaxrc.classes._exact.linear import LinearSolver
from jaxrc.classes._networks.network import Layers
from jaxrc.classes.base import FunctionClass, Problem, ScoreRange, Solver, Suprema, Transform

if TYPE_CHECKING:
    from jaxrc.classes._networks.mlp import MLP

_ORDERS = (2, 4, 6, 8, 12, 16, 24, 32)
_GAUSSIAN = [math.prod(range(1, p, 2)) ** (1 / p) for p in _ORDERS]  # (E |g|^p)^(1/p)
_PILOT = 19  # the purpose of a subkey
_OUTWARD = 1 + 2.0**-16  # covers float32's rounding in a sum of squares


@pytree
class NetworkBound(Transform):
    """Stands for a perceptron: it has the same range of scores, and a complexity no smaller."""

    inner: "MLP"
    symmetric = True

    def bind(self, sample: Sample) -> Problem:
        layers = self.inner.layers
        table, unit = load(sample.table)
        scores = score_range(layers, table, unit)
        lengths, ones, *pilot = _survey(layers.linear(table), sample.key, rowwise=layers.rowwise)
        xp = arrays_for(layers, unit, lengths)
        as_wide = jnp.asarray if xp is jnp else functools.partial(np.asarray, dtype=float)
        outputs = layers.widths[-1]
        with np.errstate(over="ignore", invalid="ignore"):
            factors = xp.array([_peel(layers, table.shape[1], unit, p) for p in _ORDERS])
            closed = factors[:, 0] * as_wide(lengths) + factors[:, 1] * as_wide(ones)
            least = xp.fmin(xp.nanmin(closed), outputs * scores.hi.sum())
            first = _peel(layers, table.shape[1], unit, 1) if _has_first_order(layers) else None
            # The pilot has signs of its own, so the choice does not bias the estimate.
            drawn = False
            if first is not None:
                guess = sum(f * as_wide(mean) for f, mean in zip(first, pilot, strict=True))
                drawn, least = guess < least, xp.fmin(guess, least)
            size = known(held(least / math.sqrt(sample.rows)))
            size = divisor(size)
            cast = functools.partial(_in_dtype, size=size, dtype=table.dtype)
            linear = None
            if first is not None and (xp is jnp or drawn):
                mix = (cast(first[0]), cast(first[1]))
                linear = LinearSolver(table, layers.linear(table).weights, mix, outputs)
            reach = cast(outputs * scores.hi)
            solver = _Peeled(table, cast(factors), reach, linear, drawn, layers.rowwise, outputs)
        how = "" if xp is jnp else f", down to {'the linear class' if drawn else 'a closed form'}"
        return Problem(
            solver,
            "upper",
            lambda: scores,
            size + 0 * unit,
            checked=True,
            outputs=outputs,
            largest_block=2048,
            notes=(f"the network is bounded by peeling its layers{how}",),
        )

    def lower(self) -> FunctionClass:
        return self.inner


def _in_dtype(value: Array | Scalar, size: Scalar, dtype: np.dtype) -> jax.Array:
    return arrays_for(value, size).asarray(value / size, dtype)


def _has_first_order(layers: Layers) -> bool:
    """Whether every step of the peeling holds for p = 1; some need p ≥ 2."""
    unbiased = all(bias is None for bias in layers.biases[:-1])
    plain = layers.activation == "relu" and unbiased and layers.widths[-1] == 1
    return layers.rowwise or plain


def _peel(layers: Layers, columns: int, unit: Scalar, order: int) -> tuple[Scalar, Scalar]:
    """The factors a and b for one order p, for a table in `unit`s."""
    *hidden, (radius, bias) = layers.budgets()
    a: Scalar = unit
    b: Scalar = 0.0
    for (budget, shift), width, inputs in zip(
        hidden, layers.widths, (columns, *layers.widths), strict=False
    ):
        spread = math.sqrt(min(width, inputs)) if layers.norm == "spectral" else 1.0
        if layers.activation == "relu":
            kink = 2 ** (1 / order)
            on_weights, on_bias = (1 + kink * spread) / 2, (1 + kink) / 2
        elif layers.rowwise:
            on_weights = on_bias = 1.0
        else:
            on_bias = math.sqrt(_harmonic(width))
            on_weights = on_bias * spread
            if on_weights > math.sqrt(width):
                on_weights = on_bias = math.sqrt(width)
        a, b = on_weights * budget * a, on_weights * budget * b + on_bias * shift
    *_, width, outputs = layers.widths
    if layers.rowwise:
        # At order 1 the linear class has a sign for every output already.
        on_weights = on_bias = 1 if order == 1 else outputs
    else:
        on_bias = math.sqrt(outputs)
        on_weights = on_bias * (math.sqrt(min(width, outputs)) if layers.norm == "spectral" else 1)
    return on_weights * radius * a, on_weights * radius * b + on_bias * bias


def _moments(
    table: DeviceMatrix, factors: Array | None, rowwise: bool
) -> tuple[jax.Array, jax.Array]:
    """Bounds on (E ‖S‖^p)^(1/p) and on (E |s|^p)^(1/p) for each order, by Khintchine."""
    x = table.dense()
    factors = jnp.ones(len(x), x.dtype) if factors is None else jnp.asarray(factors, x.dtype)
    spread = norm(x * factors[:, None], 2, axis=0)
    gaussian = jnp.array(_GAUSSIAN, x.dtype) * _OUTWARD
    lengths = jnp.stack([norm(spread, p if rowwise else 2) for p in _ORDERS])
    return gaussian * lengths, gaussian * norm(factors, 2)


@compiled
def _survey(linear: LinearSolver, key: Words, *, rowwise: bool) -> tuple[jax.Array, ...]:
    """The `_moments` of unweighted rows, and rough values for those of order 1."""
    table, outputs = linear.table, linear.outputs
    assert isinstance(table, DeviceMatrix)
    rows = table.shape[0]
    size = min(ceil_pow2(rows), 256)
    plan = Plan("hadamard" if size > 1 else "iid", rows, outputs, size)
    signs = plan.signs(jax.random.key_data(subkey(key, _PILOT)), 0, 2048 // size)
    ones = outputs * math.sqrt(2 * rows / math.pi)
    return *_moments(table, None, rowwise), linear.solve(signs, key).plus.mean(), jnp.array(ones)


@pytree
class _Peeled(Solver):
    """The suprema of `linear` if `drawn`, and otherwise the least closed form for every draw.

    Attributes:
        peeled: a and b for each order, of shape (orders, 2).
        reach: A bound on the sum of the magnitudes of each example's scores.
    """

    table: DeviceMatrix
    peeled: Array
    reach: Array
    linear: LinearSolver | None
    drawn: bool | jax.Array
    rowwise: bool = static()
    outputs: int = static()

    def solve(self, signs: Signs, key: Words) -> Suprema:
        value = jnp.full((signs.size, signs.blocks), self._closed_form(signs.factors))
        if self.linear is None:
            return Suprema(value, value)
        found = self.linear.solve(signs, key)
        value = jnp.where(self.drawn, found.plus, value)
        control = None if found.control is None else jnp.where(self.drawn, found.control, 0)
        return Suprema(value, value, control)

    def _closed_form(self, factors: Array | None) -> jax.Array:
        lengths, ones = _moments(self.table, factors, self.rowwise)
        closed = self.peeled[:, 0] * lengths + self.peeled[:, 1] * ones
        return jnp.fmin(
            jnp.nanmin(closed), jnp.sum(self.reach * jnp.abs(1 if factors is None else factors))
        )

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        closed = self._closed_form(factors)
        if self.linear is None:
            return {"peeling": closed}
        # Bounds are on the mean of this solver's suprema, which need not be below `closed`.
        linear = functools.reduce(jnp.minimum, self.linear.bounds(factors).values())
        return {"peeling": jnp.where(self.drawn, linear, closed)}

    def leap(self, factors: Array | None) -> Scalar:
        return 0.0 if self.linear is None else self.drawn * self.linear.leap(factors)

    def batch(self, size: int) -> int:
        return self.table.batch(size, self.outputs)

    def seconds(self, size: int) -> float:
        return self.outputs * profile().table_seconds(
            self.table.shape[0], self.table.shape[1], size
        )


def score_range(layers: Layers, table: DeviceMatrix, unit: Scalar) -> ScoreRange:
    """An outer range: each layer stretches the norm of its input by its radius at most."""
    (lengths,) = table.survey(Partial(_largest if layers.rowwise else _length))
    reach = in_units(lengths, unit)
    xp = arrays_for(reach, layers)
    with np.errstate(over="ignore", invalid="ignore"):
        for layer, (radius, bias) in enumerate(layers.budgets()):
            reach = radius * reach + bias
            if layers.activation == "tanh" and layer < len(layers.widths) - 1:
                most = 1.0 if layers.rowwise else math.sqrt(layers.widths[layer])
                reach = most * xp.tanh(reach / most)
        return ScoreRange(-_OUTWARD * reach, _OUTWARD * reach, "proved")


def _largest(rows: jax.Array, _: None) -> jax.Array:
    return norm(rows, math.inf, axis=1)


def _length(rows: jax.Array, _: None) -> jax.Array:
    peak = jax.lax.stop_gradient(_largest(rows, None))  # a short row's squares would vanish
    return peak * root(jnp.sum((rows / jnp.where(peak > 0, peak, 1)[:, None]) ** 2, 1))


def _harmonic(count: int) -> float:
    """Σ 1/j up to `count`; past a million terms, a bound on it that is as near as rounding."""
    summed = min(count, 2**20)
    return float(np.sum(1 / np.arange(1, summed + 1))) + math.log((count + 0.5) / (summed + 0.5))
