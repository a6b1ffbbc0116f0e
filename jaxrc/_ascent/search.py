"""Ascent from many starts: a short heat for all, then a final for the best."""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxrc._ascent.fit import POINTS, Fit
from jaxrc._ascent.model import Model, Point
from jaxrc._ascent.rows import Footprint, SignRows, correlation, with_gradient
from jaxrc._ascent.step import stride_at
from jaxrc._core.checks import count
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import floor_pow2
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.tracing import imported_optax
from jaxrc._core.types import Index, PyTree

if TYPE_CHECKING:
    import optax

_FIT_STEPS = 3  # for each of `steps`
_POLISH = 0.2  # the first stride from a fit
MAX_RESTARTS = 4096
MAX_STEPS = 1_000_000


@dataclasses.dataclass(frozen=True)
class Ascent:
    """How hard to search for each supremum. The defaults depend on the shapes alone.

    Args:
        steps: The steps of a run that is taken to the end.
        restarts: The random starts. All take the first eighth of the steps, and the best eighth of
            them, or two at least, take the rest. With under four, one goes on after a quarter.
        optimizer: An optax optimiser to use in place of `support_steps`. It sees parameters
            rescaled to sets of radius 1, and a projection follows each of its steps. Make it once:
            a new one recompiles.

    Example:
        >>> longer = jaxrc.Ascent(steps=300, restarts=8)
        >>> cls = jaxrc.MLP(hidden=(32,), ascent=longer)
    """

    steps: int | None = None
    restarts: int | None = None
    optimizer: "optax.GradientTransformation | None" = None

    def __post_init__(self) -> None:
        for name, most in (("steps", MAX_STEPS), ("restarts", MAX_RESTARTS)):
            if (value := getattr(self, name)) is not None:
                if count(name, value) > most:
                    raise InputError(f"{name} is limited to {most:,}, got {value!r}")
                settle(self, **{name: int(value)})
        complete = all(callable(getattr(self.optimizer, name, 0)) for name in ("init", "update"))
        if self.optimizer is not None and not complete:
            raise InputError("optimizer must be an optax optimiser, such as optax.sgd(0.1)")

    def search(self, model: Model, footprint: Footprint, work: float | None = None) -> "Search":
        """Fill in the defaults, for scores that take `work` multiplications, if not the model's.

        Small problems get more of both: they are cheap, and their local maxima differ more.
        """
        work, effort = work or footprint.work, model.effort
        affordable = min(max(floor_pow2(2**27 / work), 8), 64)
        restarts = min(max(floor_pow2(2**21 / work), 2) * effort.restarts, affordable)
        steps = min(max(round(40 * (2**16 / work) ** 0.5), 36), 80) * effort.steps
        restarts = max(self.restarts or max(restarts, 2 * model.variants), model.variants)
        return Search(self.steps or steps, restarts, self.optimizer, footprint, model.variants)


class Found(NamedTuple):
    """The best point of a search.

    Attributes:
        value: The objective there; NaN if no point gave a finite one.
        felt: For each set, whether any run had a gradient in it.
        failed: Whether any run met a value or a gradient that was not finite.
    """

    point: Point
    value: jax.Array
    felt: jax.Array
    failed: jax.Array


class _Run(NamedTuple):
    point: Point
    variant: jax.Array
    first: jax.Array
    state: PyTree
    best: Point
    record: jax.Array
    felt: jax.Array
    failed: jax.Array


@pytree
class Search:
    """An `Ascent` with every choice made. The steps vary with the rows, so they are not static."""

    steps: int
    restarts: int = static()
    optimizer: "optax.GradientTransformation | None" = static()
    footprint: Footprint = static()
    variants: int = static()

    @property
    def finalists(self) -> int:
        """The runs that take every step."""
        return max(2, self.restarts // 8) if self.restarts >= 4 else 1

    @property
    def fits(self) -> int:
        """The fits, for a model that saturates."""
        return max(2, self.restarts // 16) * self.variants

    def heat(self, steps: Index) -> Index:
        """How many of the steps every run takes."""
        return steps // (8 if self.finalists > 1 else 4) + 1

    def evaluations(self, fitted: bool) -> int:
        """The gradients that one search takes."""
        heat, finalists = self.heat(self.steps), self.finalists + fitted
        fits = fitted * self.fits * _FIT_STEPS * self.steps
        return int(self.restarts * heat + finalists * (self.steps + 1 - heat) + fits)

    def held(self, fitted: bool) -> int:
        """The numbers that one search holds at once."""
        return max(
            self.footprint.held(self.restarts), fitted * self.footprint.held(self.fits, POINTS)
        )

    def maximise(
        self, model: Model, signs: SignRows, key: jax.Array, fit: Fit | None, stretch: Index = 1
    ) -> Found:
        """Search the model's sets. Only feasible points are scored; the best finite one wins.

        `stretch` multiplies the steps. It may be traced, so a longer search needs no new program.
        """
        steps, never = self.steps * stretch, jnp.array(-math.inf, signs.dtype)
        heat, count = self.heat(steps), max(self.restarts, self.fits if fit else 0)
        indices, sets = jnp.arange(count, dtype=jnp.int32), len(model.sets)
        points = jax.vmap((model.explicit if fit else model).random_point)(
            jax.random.split(key, count)
        )

        def start(point: Point, index: jax.Array) -> _Run:
            strides = jnp.array(model.effort.strides, jnp.float32)
            first = strides[index // model.variants % len(strides)]
            state = self.optimizer and self.optimizer.init(point)
            felt, variant = jnp.zeros(len(point), bool), index % model.variants
            return _Run(point, variant, first, state, model.anchor, never, felt, jnp.array(False))

        def advance(runs: _Run, first: Index, stop: Index) -> _Run:
            rows = self.footprint.step(len(runs.record))
            step = jax.vmap(functools.partial(self._step, model, signs, rows), (0, None))
            return lax.fori_loop(first, stop, lambda i, runs: step(runs, i / steps), runs)

        runs = jax.vmap(start)(*_pick((points[:sets], indices), slice(self.restarts)))
        runs = advance(runs, 0, heat)
        final = _pick(runs, lax.top_k(runs.record, self.finalists)[1])
        if fit is not None:  # the best fit joins the final, where it takes short strides
            rows = Footprint.of(model.explicit).step(self.fits)
            points, values, felt = jax.vmap(
                lambda point, index: fit.run(model, signs, point, index, _FIT_STEPS * steps, rows)
            )(*_pick((points, indices), slice(self.fits)))
            best = jnp.argmax(values)
            seed = start(_pick(points, best)[:sets], best.astype(jnp.int32))
            seed = seed._replace(first=jnp.float32(_POLISH), felt=felt.any(0)[:sets])
            final = jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]]), final, seed)
        final = advance(final, heat, steps + 1)
        if fit is not None:  # under a trace, it shows only now whether the fit was wanted
            counts = fit.wanted | (jnp.arange(self.finalists + 1) < self.finalists)
            final = final._replace(record=jnp.where(counts, final.record, never))
        winner = _pick(final, jnp.argmax(final.record))
        return Found(
            model.inside(winner.best),
            value=jnp.where(jnp.isfinite(winner.record), winner.record, jnp.nan),
            felt=runs.felt.any(0) | final.felt.any(0),
            failed=runs.failed.any() | final.failed.any(),
        )

    def _step(self, model: Model, signs: SignRows, rows: int, run: _Run, done: jax.Array) -> _Run:
        value, grad = with_gradient(model, run.point, run.variant, signs, rows, rough=True)
        finite, sizes = jnp.isfinite(value), jnp.stack([jnp.abs(part).sum() for part in grad])
        better = finite & (value > run.record)
        best, record = _where(better, (run.point, value), (run.best, run.record))
        grad, state = tuple(jnp.where(jnp.isfinite(part), part, 0) for part in grad), run.state
        if self.optimizer is None:
            stride = stride_at(run.first, done).astype(value.dtype)
            parts = zip(model.sets, run.point, grad, strict=True)
            point = tuple(each.advance(w, z, stride) for each, w, z in parts)
        else:
            optax = imported_optax()

            def cost(point: Point) -> jax.Array:
                return -correlation(model, point, run.variant, signs, rows)

            grad = tuple(-part for part in grad)
            updates, state = optax.with_extra_args_support(self.optimizer).update(
                grad, state, run.point, value=-value, grad=grad, value_fn=cost
            )
            moved = zip(model.sets, optax.apply_updates(run.point, updates), strict=True)
            point = tuple(each.project(w) for each, w in moved)
        return run._replace(
            # A run that has left the model's domain goes back to its best point, or the anchor.
            point=_where(finite, point, best),
            state=state,
            best=best,
            record=record,
            felt=run.felt | (sizes > 0),
            failed=run.failed | ~(finite & jnp.isfinite(sizes).all()),
        )


def _where(condition: jax.Array, yes: PyTree, no: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def _pick(runs: PyTree, index: jax.Array | slice) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], runs)
