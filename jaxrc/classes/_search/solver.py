"""Suprema by ascent, for any class that can show itself as a model."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._ascent import (
    Ascent,
    Fit,
    Footprint,
    Found,
    Model,
    Point,
    Search,
    all_scores,
    correlation,
    reflect,
)
from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words, subkey
from jaxrc._core.numerics import ceil_div, ceil_pow2, even_step, floor_pow2
from jaxrc._core.pytree import pytree
from jaxrc._core.tracing import in_units, is_traced, placed
from jaxrc._core.types import Array, Index, PyTree, Scalar
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import unit_for
from jaxrc._signs import Plan, Signs
from jaxrc.classes.base import Modelled, Problem, ScoreRange, Solver, Suprema, without_padding

_STARTS, _GUIDE, _RANGE = 16, 17, 18  # purposes of subkeys
_LONGER = 2**20  # for the keys of the longer search, beyond those of any start
_RANGE_POINTS = 64
STRETCH = 3
"""The factor on the steps of the longer search, which also takes starts of its own."""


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
    shown: Modelled, sample: Sample, guide: Callable[[int, int], Solver] | None = None
) -> Problem:
    """The problem of kind "lower" for a model.

    `guide(outputs, examples)` gives an exact solver whose suprema move with the model's. It becomes
    a control variate, so its unit does not matter.
    """
    model, rows = shown.model, sample.rows
    footprint = Footprint.of(model)
    search = shown.ascent.search(model, footprint, Footprint.of(model, rows).work)
    _check_memory(search.held(fitted=False))
    fit = Fit.of(model, rows)
    _check_memory(search.held(fit is not None))
    linear = guide(footprint.outputs, rows) if guide and rows > 30 else None
    return Problem(
        without_padding(AscentSolver(model, fit, linear, None, search), sample),
        "lower",
        lambda: _sampled_range(shown, sample.key, footprint).leading(rows),
        shown.unit,
        checked=True,
        outputs=footprint.outputs,
        usual_draws=256,
        control_draws=64,
        notes=(f"by ascent from {search.restarts} starts, for up to {search.steps} steps",),
        failure="no parameters that meet the constraint gave finite scores",
    )


def measured(model: Model) -> Footprint:
    """The footprint of a model, which is refused if even one run on it would be too large."""
    footprint = Footprint.of(model)
    _check_memory(footprint.held(1))
    return footprint


def _check_memory(held: int) -> None:
    if held > (most := profile().most_held):
        raise InputError(
            f"ascent on this model would hold {held:,} numbers, and is limited to {most:,}: "
            "use a smaller model, freeze some of it, or take fewer starts"
        )


def normalised[M: Model](model: M) -> tuple[M, Scalar]:
    """`model` with its field `gain` set to bring its scores to size about 1; and their unit."""
    peak = _peak(lax.stop_gradient(model), step=measured(model).step(1))
    unit = peak if is_traced(peak) else unit_for(float(peak))
    return dataclasses.replace(model, gain=placed(1 / unit, peak.dtype)), unit  # type: ignore[type-var]


@compiled
def _peak(model: Model, *, step: int) -> jax.Array:
    points = jax.vmap(model.random_point)(jax.random.split(jax.random.key(0), 3))
    points = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), model.anchor, points)

    def size(point: Point) -> jax.Array:
        return jnp.nan_to_num(jnp.abs(all_scores(model, point, 0, step)), posinf=0).max()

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
    return placed(size, dtype)


@pytree
class AscentSolver(Solver):
    """One search for each draw and side.

    Attributes:
        checked: The first and the end of the draws on which a longer search runs too, or None.
    """

    model: Model
    fit: Fit | None
    guide: Solver | None
    checked: Array | None
    search: Search

    def solve(self, signs: Signs, key: Words) -> Suprema:
        shape = (signs.size, signs.blocks)
        dtype = self.model.anchor[0].dtype
        spelled = signs.spell().astype(dtype).reshape(-1, signs.outputs, signs.rows)
        blocks = subkey(key, _STARTS, signs.indices)
        fold = jax.vmap(jax.vmap(jax.random.fold_in, (0, None)), (None, 0))
        keys = fold(blocks, jnp.arange(signs.size)).ravel()
        numbers = (signs.indices[None] * signs.size + jnp.arange(signs.size)[:, None]).ravel()
        batch = self.batch(1)
        if self.checked is not None:  # the whole of a batch waits for its checked draws
            batch = min(batch, profile().checked_batch(self.search.held(self.fit is not None)))
        with jax.default_matmul_precision("highest"):
            found = _in_batches(self._draws, (spelled, keys, numbers), batch)
        plus, minus, details = jax.tree.map(lambda part: part.reshape(shape), found)
        covariate = None if self.guide is None else _covariate(self.guide, signs, key)
        return Suprema(plus, minus, details=details, covariate=covariate)

    def _draws(
        self, signs: jax.Array, keys: jax.Array, numbers: jax.Array
    ) -> tuple[jax.Array, jax.Array, dict[str, jax.Array]]:
        """For a batch of draws: the suprema at `signs` and at their negatives, and the details."""
        sides = signs[:, None] if self.model.symmetric else jnp.stack([signs, -signs], 1)
        fixed = lax.stop_gradient((self, sides))

        def search(keys: jax.Array, stretch: Index) -> Found:
            return jax.vmap(fixed[0]._search, (0, 0, None))(fixed[1], keys, stretch)

        def score(found: Found) -> tuple[jax.Array, jax.Array]:
            return jax.vmap(jax.vmap(self._score))(found, sides)

        if self.checked is None:
            found = search(keys, 1)
            (value, stuck), details = score(found), {}
            failed = found.failed
        else:
            checked = (self.checked[0] <= numbers) & (numbers < self.checked[1])

            # One program serves both searches, which halves the time to compile.
            def again(turn: Index, results: PyTree) -> PyTree:
                others = jax.vmap(jax.random.fold_in, (0, None))(keys, _LONGER)
                found = search(jnp.where(turn, others, keys), jnp.where(turn, STRETCH, 1))
                new = (*score(found), found.failed)
                return jax.tree.map(lambda both, one: both.at[turn].set(one), results, new)

            blank = jnp.full((2, *sides.shape[:2]), jnp.nan, sides.dtype)
            results = lax.fori_loop(
                0, jnp.where(checked.any(), 2, 1), again, (blank, blank > 0, blank > 0)
            )
            value, stuck, failed = (part[0] for part in results)
            # Any offset of the scores cancels between the sides.
            usual, longer = value.mean(1), jnp.fmax(*results[0]).mean(1)
            details = {"usual": usual, "longer": longer, "checked": jnp.ones_like(usual)}
            details = {name: jnp.where(checked, part, 0) for name, part in details.items()}
        details |= {"stuck": stuck.any(1), "non_finite": failed.any(1)}
        return value[:, 0], value[:, -1], details

    def _search(self, sides: jax.Array, key: jax.Array, stretch: Index) -> Found:
        """The maximiser for each side. The second is the first reflected, if that will do."""
        model, flips = self.model, self.model.mirror

        def search(signs: jax.Array) -> Found:
            return self.search.maximise(model, signs, key, self.fit, stretch)

        if len(sides) == 1:
            return jax.tree.map(lambda part: part[None], search(sides[0]))
        if flips is None:
            return lax.map(search, sides)

        def side(last: Found, index: jax.Array) -> tuple[Found, Found]:
            reflected = last._replace(point=reflect(last.point, flips))
            found = lax.cond(flips.any() & (index == 1), lambda _: reflected, search, sides[index])
            return found, found

        zero = jnp.zeros((), sides.dtype)
        blank = Found(model.anchor, zero, jnp.zeros(len(model.sets), bool), jnp.array(False))
        return lax.scan(side, blank, jnp.arange(2))[1]

    def _score(self, found: Found, signs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The value at a maximiser, and whether it depends on sets that never had a gradient."""
        model, rows = self.model, self.search.footprint.step(4 * self.model.variants)

        def value(point: Point) -> jax.Array:
            each = jax.vmap(lambda variant: correlation(model, point, variant, signs, rows))
            return jnp.nanmax(each(jnp.arange(model.variants, dtype=jnp.int32)))

        # The maximiser is held fixed, which gives the gradient of a maximum (Danskin). Beside it
        # goes a point that differs in the sets that were never felt.
        parts = zip(found.felt, found.point, strict=True)
        both = tuple(jnp.stack([w, jnp.where(felt, w, -jnp.flip(w))]) for felt, w in parts)
        best, other = jax.vmap(value)(both)
        stuck = ~found.felt.all() & (jnp.abs(best - other) > 1e-4 * jnp.abs(signs).sum() ** 0.5)
        return jnp.where(jnp.isnan(found.value), jnp.nan, best), stuck

    def leap(self, factors: Array | None) -> Scalar:
        return 1.0  # a model's scores are of size about 1

    def batch(self, size: int) -> int:
        return profile().search_batch(self.search.held(self.fit is not None) * size)

    def seconds(self, size: int) -> float:
        gradients = size * self.search.evaluations(self.fit is not None)
        return profile().search_seconds(gradients, self.search.footprint.work)


def _covariate(guide: Solver, signs: Signs, key: Words) -> jax.Array:
    """The guide's suprema less their mean over a Hadamard block of other signs.

    Each block of `signs` has such a block of its own. So the result has mean exactly 0, and the
    error of the estimated mean shows in the spread between blocks like any other.
    """
    plan = Plan(
        "hadamard", signs.rows, signs.outputs, min(ceil_pow2(signs.rows), 1024), law=signs.law
    )
    words = jax.random.key_data(subkey(key, _GUIDE))
    others = plan.signs(words, signs.first, signs.blocks, signs.factors)
    return guide.solve(signs, key).plus - guide.solve(others, key).plus.mean(0, keepdims=True)


def _in_batches(
    function: Callable[..., PyTree], arguments: tuple[jax.Array, ...], batch: int
) -> PyTree:
    """`function`, which takes a batch, on all the entries of `arguments`."""
    if (count := len(arguments[0])) < 2 * batch:
        return function(*arguments)
    batch = even_step(count, batch)
    order = np.arange(ceil_div(count, batch) * batch).reshape(-1, batch) % count
    found = lax.map(lambda some: function(*(each[some] for each in arguments)), order)
    return jax.tree.map(lambda part: part.ravel()[:count], found)


def _sampled_range(shown: Modelled, key: Words, footprint: Footprint) -> ScoreRange:
    """The scores at random points, widened by ascent on each example's own scores."""
    model = lax.stop_gradient(shown.model)
    search = shown.ascent.search(model, footprint, 2**19)
    each = search.restarts * 2 * footprint.outputs * (footprint.kept / model.rows + 6 * model.size)
    batch = min(model.rows, floor_pow2(profile().tile / each))
    rows = np.minimum(np.arange(ceil_div(model.rows, batch) * batch), model.rows - 1)
    widen = functools.partial(_widest, model, search, key)
    if is_traced(model, key):
        found = jnp.concatenate(lax.map(widen, rows.reshape(-1, batch)))
    else:
        found = jnp.asarray(np.concatenate([widen(part) for part in rows.reshape(-1, batch)]))
    below, above = jnp.fmax(found[: model.rows].T, _seen(model, key, step=footprint.step(1)))
    return ScoreRange(in_units(below, -shown.unit), in_units(above, shown.unit), "sampled")


@compiled
def _seen(model: Model, key: Words, *, step: int) -> jax.Array:
    """The largest of −score and of score over random points, of shape (2, rows)."""

    def add(index: Index, most: jax.Array) -> jax.Array:
        point = model.random_point(subkey(key, _RANGE, index))
        scores = all_scores(model, point, index % model.variants, step)
        return jnp.fmax(most, jnp.stack([-scores.min(1), scores.max(1)]).astype(most.dtype))

    with jax.default_matmul_precision("highest"):
        nothing = jnp.full((2, model.rows), jnp.nan, model.anchor[0].dtype)
        return lax.fori_loop(0, _RANGE_POINTS, add, nothing)


@compiled
def _widest(model: Model, search: Search, key: Words, rows: Array) -> jax.Array:
    """The same by ascent, for each of `rows`; of shape (rows, 2)."""
    outputs = search.footprint.outputs
    picks = jnp.eye(outputs, dtype=model.anchor[0].dtype)[:, :, None]

    def largest(row: jax.Array, signs: jax.Array) -> jax.Array:
        one = model.on(jax.tree.map(lambda leaf: leaf[row][None], model.x))
        return search.maximise(one, signs, subkey(key, _RANGE, _RANGE_POINTS + row), None).value

    with jax.default_matmul_precision("highest"):
        every = jax.vmap(jax.vmap(largest, (None, 0)), (0, None))
        return (
            every(jnp.asarray(rows), jnp.concatenate([-picks, picks]))
            .reshape(-1, 2, outputs)
            .max(2)
        )
