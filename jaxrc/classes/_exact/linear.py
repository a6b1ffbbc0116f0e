"""Linear scores, whose supremum is the support function of the set of weights."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxrc._core.checks import count, nonnegative
from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.numerics import (
    common_unit,
    floor_pow2,
    root,
    root_control,
    rounding_room,
)
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.tracing import arrays_for, in_units, is_traced, require
from jaxrc._core.types import Array, Index, Scalar
from jaxrc._data.matrix import Matrix, Powers
from jaxrc._data.opening import open_matrix
from jaxrc._data.resident import DeviceMatrix
from jaxrc._data.sample import Sample
from jaxrc._signs import GAUSSIAN, MAX_BLOCK, Signs
from jaxrc.classes._exact.controls import ORDERS, Squares, Tails, totals
from jaxrc.classes._search.models import affine
from jaxrc.classes.base import (
    Ellipsoid,
    FunctionClass,
    Modelled,
    Problem,
    ScoreRange,
    Solver,
    Suprema,
)
from jaxrc.sets import Ball, Set

# Fewer sums take milliseconds, and the control for tails a tenth of a second to compile.
LONG_SUMS = 2**22
_NO_INTERCEPT = "localize takes Linear without an intercept: append a constant column to x instead"


@pytree
class Linear(FunctionClass):
    """{x ↦ ⟨w, x⟩ + b : w in W, |b| ≤ intercept}.

    The supremum is h_W(Σ σ_i x_i) + intercept · |Σ σ_i|, with h_W the support function of W.

    Args:
        radius: W is the ball ‖w‖_p ≤ radius. The default is 1.
        norm: p, anywhere in [1, inf]. The default is 2.
        intercept: The budget for b, apart from that for w.
        weights: Any set W from `jaxrc.sets`, in place of `radius` and `norm`.
        outputs: Scores per example. With more than one, w has shape (outputs, columns), each
            output has its own b, and each example has one sign per output.

    Example:
        >>> x = [[3.0, 0.0], [0.0, 4.0]]
        >>> jaxrc.estimate(jaxrc.Linear(radius=2.0), x, key=0)  # 2 · √(3² + 4²) / 2
        Estimate(5, unbiased, 4 exhaustive draws)
    """

    weights: Set
    intercept: Scalar
    outputs: int = static()
    needs_loss = takes_sources = pads = any_law = True

    def __init__(
        self,
        radius: Scalar | None = None,
        norm: float | None = None,
        intercept: Scalar = 0.0,
        *,
        weights: Set | None = None,
        outputs: int = 1,
    ) -> None:
        if weights is None:
            weights = Ball(1.0 if radius is None else radius, 2 if norm is None else norm)
        elif radius is not None or norm is not None:
            raise InputError("give either weights, or radius and norm, but not both")
        elif not isinstance(weights, Set):
            raise InputError(f"weights must be a set from jaxrc.sets, got {weights!r}")
        intercept = nonnegative("intercept", intercept)
        settle(self, weights=weights, intercept=intercept, outputs=count("outputs", outputs))

    def bind(self, sample: Sample) -> Problem:
        self.weights.check_shape(weight_shape(self.outputs, sample.columns))
        weights, radius = (self.weights.centred() if sample.centre else self.weights).unit()
        centre = sample.centre and _offsets_cancel(weights, self.outputs)
        table, unit = open_matrix(sample, centre)
        slope, intercept = radius * unit, nonnegative("intercept", self.intercept)
        unit, mix = slope, None
        if is_traced(intercept) or intercept:
            unit, slope, intercept = common_unit(slope, intercept)
            mix = slope, intercept
        solver = LinearSolver(table, weights, mix, self.outputs, sample.rows, centre)
        # Past 2,048 draws a block outgrows the cache, which pays only while it has many rows each.
        largest = min(max(2048, floor_pow2(sample.rows / 32)), MAX_BLOCK)
        long = LONG_SUMS / sample.columns / self.outputs if weights.peaked else math.inf

        def scores() -> ScoreRange:
            if sample.centre and not self.weights.symmetric:  # centring has moved the scores
                return self.bind(dataclasses.replace(sample, centre=False)).scores()
            return solver.score_range(unit).leading(sample.rows)

        return Problem(
            solver,
            "unbiased",
            scores,
            unit,
            True,
            self.outputs,
            largest_block=largest,
            long_draws=long,
        )

    @property
    def symmetric(self) -> bool:
        return self.weights.symmetric

    def model(self, sample: Sample) -> Modelled:
        shape = weight_shape(self.outputs, sample.columns)
        intercept = nonnegative("intercept", self.intercept)
        return affine(*sample.scaled(), self.weights, shape, intercept)

    def ellipsoid(self, sample: Sample) -> Ellipsoid:
        weights, radius = self.weights.unit()
        if not weights.euclidean or self.outputs > 1:
            return super().ellipsoid(sample)
        valid = require(self.intercept == 0, _NO_INTERCEPT)
        table, unit = sample.scaled()
        return Ellipsoid(table, valid * radius * unit)

    def with_radius(self, radius: float) -> Self:
        return dataclasses.replace(self, weights=self.weights.with_radius(radius))


@pytree
class LinearSolver(Solver):
    """Support functions of signed sums. `mix` weighs the slope's part and the intercept's.

    `centre` allows a constant to be subtracted from each row. Rows after the first `examples` are
    padding, which holds zeros or gets no signs.
    """

    table: Matrix
    weights: Set
    mix: tuple[Scalar, Scalar] | None
    outputs: int = static()
    examples: Index
    centre: bool = static(default=False)

    def solve(self, signs: Signs, key: Words) -> Suprema:
        powers, split = self._powers(signs), self.weights.join is not None
        measure = Partial(_supports, self.weights)
        tiles = self.table.measure(signs, measure, split, powers)
        return _combine(self.weights, self.mix, self.examples, signs, *tiles)

    def settled(self, signs: Signs) -> Solver:
        return dataclasses.replace(self, table=self.table.settled(signs, self._powers(signs)))

    def _powers(self, signs: Signs) -> Powers:
        """What the control variate needs: for the tails, for the sum of squares, or nothing."""
        weights = self.weights
        if _has_tails(weights, signs):
            return Powers(ORDERS, self.centre, Tails.of)
        # A block of signs evens out the sum of squares by itself, but not Gaussians' magnitudes.
        helps = weights.euclidean or signs.size == 1 or signs.law == GAUSSIAN
        return Powers(1, self.centre, Squares.of) if signs.controlled and helps else Powers()

    def batch(self, size: int) -> int:
        return self.table.batch(size, self.outputs)

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        centre = _offsets_cancel(self.weights, self.outputs) and not symmetrized
        squares, longest = self.table.squares(factors, centre)
        rows, columns = self.table.shape
        lengths = jnp.broadcast_to(root(squares), weight_shape(self.outputs, columns))
        found = self.weights.bounds(lengths, symmetrized)
        if self.weights.euclidean:
            found["max_norm"] = root(longest * self.examples * self.outputs)
        if self.mix is None:
            return found
        each = jnp.ones(rows) if factors is None else factors**2
        bias = self.outputs * root(jnp.sum(each, where=jnp.arange(rows) < self.examples))
        return {name: self.mix[0] * value + self.mix[1] * bias for name, value in found.items()}

    def score_range(self, unit: Scalar) -> ScoreRange:
        """The support of the weights at ± each row, plus the intercept."""
        below, above = self._reach()
        slope, bias = (unit, 0.0) if self.mix is None else (unit * part for part in self.mix)
        lo, hi = in_units(below, -slope) - bias, in_units(above, slope) + bias
        return ScoreRange(lo, hi, "exact").widened(rounding_room(below.dtype))

    def leap(self, factors: Array | None) -> Scalar:
        if self.weights.euclidean or not self.table.repeatable:
            return 0.0 if self.weights.euclidean else math.inf
        (slope, bias), (below, above) = self.mix or (1.0, 0.0), self._reach()
        widths = slope * (below + above) + 2 * bias
        return abs(widths if factors is None else widths * factors).max()  # type: ignore[return]

    def _reach(self) -> tuple[Array, Array]:
        """The largest of −score and of score for each row, without the intercept."""
        # A set that treats all columns alike does not care where a row's values stand.
        shaped = any(map(np.ndim, jax.tree.leaves(self.weights)))
        visit = Partial(_row_supports(self.outputs), self.weights)
        parts = self.table.survey(visit, packed=self.weights.join is not None and not shaped)
        below, above = (arrays_for(parts).concatenate(side) for side in zip(*parts, strict=True))
        return below, above

    def seconds(self, size: int) -> float:
        return self.outputs * profile().table_seconds(
            self.table.shape[0], self.table.shape[1], size
        )

    @property
    def on_host(self) -> bool:
        return self.table.on_host


def _has_tails(weights: Set, signs: Signs) -> bool:
    """Whether to control the tails. Most of Gaussians' noise is in their sum of squares instead."""
    return signs.long and weights.peaked and signs.law != GAUSSIAN


def _offsets_cancel(weights: Set, outputs: int) -> bool:
    """Whether a constant added to a row moves every function's score alike."""
    return weights.fixed_sum and outputs == 1  # several outputs share the sum in any way they like


def weight_shape(outputs: int, columns: int) -> tuple[int, ...]:
    return (columns,) if outputs == 1 else (outputs, columns)


@functools.cache
def _row_supports(outputs: int) -> Callable[..., tuple[jax.Array, ...]]:
    def supports(weights: Set, rows: jax.Array, _: None) -> tuple[jax.Array, ...]:
        def largest(support: Callable[[jax.Array], jax.Array], row: jax.Array) -> jax.Array:
            if outputs == 1:
                return support(row)
            return lax.map(lambda unit: support(unit[:, None] * row[None]), jnp.eye(outputs)).max()

        sides = (weights.support_of_negative, weights.support)
        # Terms of both signs can cancel, which leaves an error in proportion to their sizes.
        cancels = not (weights.symmetric or weights.fixed_sum)
        room = rounding_room(rows.dtype) * jnp.abs(rows).sum(1) if cancels else 0
        return tuple(jax.vmap(functools.partial(largest, side))(rows) + room for side in sides)

    return supports


def _supports(
    weights: Set, signs: Signs, shares: jax.Array, control: Squares | Tails | None, column: Index
) -> tuple[jax.Array, jax.Array, jax.Array | None, jax.Array | None]:
    """The support at ± one tile of signed sums, the control's total there, and its mean in all."""

    def each(measure: Callable[[jax.Array], jax.Array]) -> jax.Array:
        return jax.vmap(measure)(sums).reshape(signs.size, signs.blocks)

    sums = signs.unfold(shares)
    weights = weights.columns(column, sums.shape[-1])
    by_draw = sums.reshape(signs.size, signs.blocks, -1)
    sums = sums.reshape(-1, *weight_shape(signs.outputs, sums.shape[-1]))
    total, mean = (None, None) if control is None else (totals(control, by_draw), control.mean)
    return each(weights.support), each(weights.support_of_negative), total, mean


@compiled
def _combine(
    weights: Set,
    mix: tuple[Scalar, Scalar] | None,
    examples: Index,
    signs: Signs,
    plus: jax.Array,
    minus: jax.Array,
    summed: jax.Array | None,
    means: jax.Array | None,
) -> Suprema:
    """Join the tiles of columns, and add the intercept's part."""
    join = weights.join if weights.join and len(plus) > 1 else lambda tiles: tiles[0]
    plus = join(plus)
    minus = plus if weights.symmetric else join(minus)
    control = covariate = None
    if summed is not None and means is not None:
        if weights.euclidean:
            control = root_control(plus**2, means[0])
        elif _has_tails(weights, signs):
            covariate = summed.sum(0) - means[0]
        else:
            covariate = root_control(summed.sum(0), means[0])
    if mix is None:
        return Suprema(plus, minus, control, covariate=covariate)
    ones = DeviceMatrix(jnp.arange(signs.rows)[:, None] < examples, dtype=plus.dtype)
    measure = functools.partial(_supports, Ball(1, jnp.inf))
    bias = ones.measure(signs, measure, False, Powers())[0][0]
    slope, intercept = mix
    plus, minus = (slope * side + intercept * bias for side in (plus, minus))
    return Suprema(plus, minus, None if control is None else slope * control, covariate=covariate)
