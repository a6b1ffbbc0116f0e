"""Suprema by ascent, for any class that can show itself as a model."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._ascent import Ascent, Found, Model, Point, Search, reflect
from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words, subkey
from jaxrc._core.numerics import ceil_div, ceil_pow2, floor_pow2
from jaxrc._core.pytree import pytree, static
from jaxrc._core.tracing import in_units, is_traced
from jaxrc._core.types import Array, Index, PyTree, Scalar
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import unit_for
from jaxrc._signs import Plan, Signs
from jaxrc.classes.base import Modelled, Problem, ScoreRange, Solver, Suprema

M = TypeVar("M", bound=Model)

_STARTS, _GUIDE, _RANGE = 16, 17, 18  # purposes of subkeys
_RANGE_POINTS = 64
MAX_HELD = 2**29


def check_ascent(ascent: Ascent | None) -> Ascent:
    """The settings that a user gave, or the defaults for None."""
    if ascent is not None and not isinstance(ascent, Ascent):
        raise InputError(
            f"ascent must be a jaxrc.Ascent(steps, restarts, optimizer): {ascent!r:.60}"
        )
    return ascent or Ascent()


def settings_of(ascent: Ascent) -> str:
    """What the user asked of the search, for a witness."""
    return f"steps {ascent.steps} restarts {ascent.restarts} {ascent.optimizer is None}"


def ascent_problem(
    shown: Modelled, sample: Sample, guide: Callable[[int], Solver] | None = None
) -> Problem:
    """The problem of kind "lower" for a model.

    `guide(outputs)` gives an exact solver whose suprema move with the model's. It becomes a control
    variate, so its unit does not matter.
    """
    model = shown.model
    scores, residuals = jax.eval_shape(_linearised, model)
    rows, outputs = scores.shape
    # Copies of the data are among the residuals, but all runs share them.
    shared = {leaf.shape[::way] for leaf in jax.tree.leaves(model.x) for way in (1, -1)}
    held = sum(part.size for part in residuals if part.shape not in shared)
    held += 2 * scores.size + 6 * model.size
    work = max(rows * (model.size + 16), 4 * held)
    search = shown.ascent.search(model, work)
    if search.restarts * held > MAX_HELD:
        raise InputError(
            f"ascent on this model would hold {search.restarts * held:,} numbers, and is "
            f"limited to {MAX_HELD:,}: use fewer rows, a smaller model, or Ascent(restarts=1)"
        )
    return Problem(
        AscentSolver(model, guide(outputs) if guide and rows > 30 else None, search, held, work),
        "lower",
        functools.partial(_sampled_range, shown, sample.key, outputs, held),
        shown.unit,
        checked=True,
        outputs=outputs,
        usual_draws=256,
        control_draws=64,
        notes=(f"by ascent from {search.restarts} starts, for up to {search.steps} steps",),
        failure="no parameters that meet the constraint gave finite scores",
    )


def normalised(model: M) -> tuple[M, Scalar]:
    """`model` with its field `gain` set to bring its scores to size about 1; and their unit."""
    peak = _peak(lax.stop_gradient(model))
    unit = peak if is_traced(peak) else unit_for(float(peak))
    return dataclasses.replace(model, gain=jnp.asarray(1 / unit, peak.dtype)), unit  # type: ignore[type-var]


@compiled
def _peak(model: Model) -> jax.Array:
    points = jax.vmap(model.random_point)(jax.random.split(jax.random.key(0), 3))
    points = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), model.anchor, points)

    def size(point: Point) -> jax.Array:
        return jnp.nan_to_num(jnp.abs(model.scores(point, 0)), posinf=0).max()

    with jax.default_matmul_precision("highest"):
        peak = lax.map(size, points).max()
    return jnp.where(peak > 0, peak, 1)


def in_dtype(name: str, size: Array | Scalar, dtype: np.dtype) -> jax.Array:
    """A size that a model needs in its true units. The working precision has to hold it."""
    if not is_traced(size):
        peak, limits = float(np.max(np.abs(size))), np.finfo(dtype)
        if peak and not float(limits.tiny) <= peak <= float(limits.max):
            raise InputError(
                f"{name} have size {peak:.0e}, which is out of {dtype}'s range: "
                "pass x as float64, or rescale the model"
            )
    return jnp.asarray(size, dtype)


@compiled
def _linearised(model: Model) -> tuple[jax.Array, list[jax.Array]]:
    scores, pullback = jax.vjp(lambda point: model.scores(point, 0), model.anchor)
    return scores, jax.tree.leaves(pullback)


@pytree
class AscentSolver(Solver):
    """One search for each draw and side.

    Attributes:
        held: The numbers that one run keeps in memory.
        work: The multiplications in one evaluation of the scores.
    """

    model: Model
    guide: Solver | None
    search: Search = static()
    held: int = static()
    work: int = static()

    def solve(self, signs: Signs, key: Words) -> Suprema:
        shape = (signs.size, signs.blocks)
        dtype = self.model.anchor[0].dtype
        spelled = signs.spell().astype(dtype).reshape(-1, signs.outputs, signs.rows)
        blocks = subkey(key, _STARTS, signs.indices)
        fold = jax.vmap(jax.vmap(jax.random.fold_in, (0, None)), (None, 0))
        keys = fold(blocks, jnp.arange(signs.size)).ravel()
        with jax.default_matmul_precision("highest"):
            found = _in_batches(self._draw, (spelled, keys), self.batch(1))
        plus, minus, *details = (part.reshape(shape) for part in found)
        names = ("late_gain", "restart_spread", "non_finite")
        return Suprema(
            plus,
            minus,
            details=dict(zip(names, details, strict=True)),
            covariate=None if self.guide is None else _covariate(self.guide, signs, key),
        )

    def _draw(self, signs: jax.Array, key: jax.Array) -> tuple[jax.Array, ...]:
        """The suprema at ±`signs`, then the three details."""
        sides = signs[None] if self.model.symmetric else jnp.stack([signs, -signs])
        found = self._search(lax.stop_gradient(sides), key)
        # The maximiser is held fixed, which gives the gradient of a maximum (Danskin).
        score = jax.vmap(jax.vmap(self.model.correlation, (0, None, 0)), (None, 0, None))
        value = jnp.nanmax(score(found.point, jnp.arange(self.model.variants), sides), 0)
        value = jnp.where(jnp.isnan(found.value), jnp.nan, value)
        total = lax.stop_gradient(value.sum())  # any offset of the scores cancels in it
        late, spread = (
            jnp.where(total > 0, jnp.fmin(part.sum() / total, 1), 0)
            for part in (found.late, found.spread)
        )
        return value[0], value[-1], late, spread, found.failed.any()

    def _search(self, sides: jax.Array, key: jax.Array) -> Found:
        """The maximiser for each side. The second is the first reflected, if that will do."""
        model = lax.stop_gradient(self.model)
        flips = model.mirror

        def search(signs: jax.Array) -> Found:
            return self.search.maximise(
                model, functools.partial(model.correlation, signs=signs), key
            )

        if flips is None:
            return lax.map(search, sides)

        def side(last: Found, index: jax.Array) -> tuple[Found, Found]:
            reflected = last._replace(point=reflect(last.point, flips))
            found = lax.cond(flips.any() & (index == 1), lambda _: reflected, search, sides[index])
            return found, found

        zero = jnp.zeros((), sides.dtype)
        blank = Found(model.anchor, zero, zero, zero, jnp.array(False))
        return lax.scan(side, blank, jnp.arange(2))[1]

    def leap(self, factors: Array | None) -> Scalar:
        return 1.0  # a model's scores are of size about 1

    def batch(self, size: int) -> int:
        return profile().search_batch(self.search.restarts * self.held * size)

    def seconds(self, size: int) -> float:
        return profile().search_seconds(size * self.search.evaluations, self.work)


def _covariate(guide: Solver, signs: Signs, key: Words) -> jax.Array:
    """The guide's suprema less their mean over a Hadamard block of other signs.

    Each block of `signs` has such a block of its own. So the result has mean exactly 0, and the
    error of the estimated mean shows in the spread between blocks like any other.
    """
    plan = Plan("hadamard", signs.rows, signs.outputs, min(ceil_pow2(signs.rows), 1024))
    words = jax.random.key_data(subkey(key, _GUIDE))
    others = plan.signs(words, signs.first, signs.blocks, signs.factors)
    return guide.solve(signs, key).plus - guide.solve(others, key).plus.mean(0, keepdims=True)


def _in_batches(
    function: Callable[..., PyTree], arguments: tuple[jax.Array, ...], batch: int
) -> PyTree:
    if len(arguments[0]) < 2 * batch:
        return jax.vmap(function)(*arguments)
    return lax.map(lambda each: function(*each), arguments, batch_size=batch)


def _sampled_range(shown: Modelled, key: Words, outputs: int, held: int) -> ScoreRange:
    """The scores at random points, widened by ascent on each example's own scores."""
    model = lax.stop_gradient(shown.model)
    search = shown.ascent.search(model, 2**19)
    each = search.restarts * 2 * outputs * (held / model.rows + 6 * model.size)
    batch = min(model.rows, floor_pow2(profile().tile / each))
    rows = np.minimum(np.arange(ceil_div(model.rows, batch) * batch), model.rows - 1)
    widen = functools.partial(_widest, model, key, search=search, outputs=outputs)
    if is_traced(model, key):
        found = jnp.concatenate(lax.map(widen, rows.reshape(-1, batch)))
    else:
        found = jnp.asarray(np.concatenate([widen(part) for part in rows.reshape(-1, batch)]))
    below, above = jnp.fmax(found[: model.rows].T, _seen(model, key))
    return ScoreRange(in_units(below, -shown.unit), in_units(above, shown.unit), "sampled")


@compiled
def _seen(model: Model, key: Words) -> jax.Array:
    """The largest of −score and of score over random points, of shape (2, rows)."""

    def add(index: Index, most: jax.Array) -> jax.Array:
        scores = model.scores(
            model.random_point(subkey(key, _RANGE, index)), index % model.variants
        )
        return jnp.fmax(most, jnp.stack([-scores.min(1), scores.max(1)]).astype(most.dtype))

    with jax.default_matmul_precision("highest"):
        nothing = jnp.full((2, model.rows), jnp.nan, model.anchor[0].dtype)
        return lax.fori_loop(0, _RANGE_POINTS, add, nothing)


@compiled
def _widest(model: Model, key: Words, rows: Array, *, search: Search, outputs: int) -> jax.Array:
    """The same by ascent, for each of `rows`; of shape (rows, 2)."""
    picks = jnp.eye(outputs, dtype=model.anchor[0].dtype)[:, :, None]

    def largest(row: jax.Array, signs: jax.Array) -> jax.Array:
        one = model.on(jax.tree.map(lambda leaf: leaf[row][None], model.x))
        objective = functools.partial(one.correlation, signs=signs)
        return search.maximise(one, objective, subkey(key, _RANGE, _RANGE_POINTS + row)).value

    with jax.default_matmul_precision("highest"):
        every = jax.vmap(jax.vmap(largest, (None, 0)), (0, None))
        return (
            every(jnp.asarray(rows), jnp.concatenate([-picks, picks]))
            .reshape(-1, 2, outputs)
            .max(2)
        )
