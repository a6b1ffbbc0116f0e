"""Ascent from many starts: a short heat for all, then a final for the best."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxrc._ascent.model import Model, Point
from jaxrc._ascent.step import support_steps
from jaxrc._checks import count
from jaxrc._errors import InputError
from jaxrc._numerics import floor_pow2
from jaxrc._pytree import settle

Objective: TypeAlias = Callable[[Point, Any], jax.Array]
"""A function of a point and a variant."""

MAX_RESTARTS = 4096
MAX_STEPS = 1_000_000


@dataclasses.dataclass(frozen=True)
class Ascent:
    """How hard to search for each supremum. The defaults depend on the shapes alone.

    Args:
        steps: The steps of a run that is taken to the end.
        restarts: The random starts. All take the first quarter of the steps, and the best quarter
            of them, or two at least, take the rest.
        optimizer: An optax optimiser to use in place of `support_steps`. It sees parameters
            rescaled to sets of radius 1, and a projection follows each of its steps. Make it once:
            a new one recompiles.
    """

    steps: int | None = None
    restarts: int | None = None
    optimizer: Any = None

    def __post_init__(self) -> None:
        for name, most in (("steps", MAX_STEPS), ("restarts", MAX_RESTARTS)):
            if (value := getattr(self, name)) is not None:
                if count(name, value) > most:
                    raise InputError(f"{name} is limited to {most:,}, got {value!r}")
                settle(self, **{name: int(value)})
        complete = all(callable(getattr(self.optimizer, name, 0)) for name in ("init", "update"))
        if self.optimizer is not None and not complete:
            raise InputError("optimizer must be an optax optimiser, such as optax.sgd(0.1)")

    def search(self, work: float, variants: int = 1) -> "Search":
        """Fill in the defaults, for a model whose scores take `work` multiplications.

        Small problems get more of both: they are cheap, and their local maxima differ more.
        """
        restarts = min(max(floor_pow2(2**21 / work), 2), 64)
        steps = min(max(round(40 * (2**16 / work) ** 0.5), 40), 120)
        restarts = max(self.restarts or restarts * variants, variants)
        return Search(self.steps or steps, restarts, self.optimizer)


class Found(NamedTuple):
    """The best point of a search, and the signs that it may have stopped short.

    Attributes:
        value: The objective there; NaN if no point gave a finite one.
        late: What the last quarter of the steps added to `value`.
        spread: How far the median of the finished runs is below `value`.
        failed: Whether any run met a value or a gradient that was not finite.
    """

    point: Point
    variant: jax.Array
    value: jax.Array
    late: jax.Array
    spread: jax.Array
    failed: jax.Array


class _Run(NamedTuple):
    point: Point
    variant: jax.Array
    state: Any
    best: Point
    record: jax.Array
    earlier: jax.Array
    failed: jax.Array


@dataclasses.dataclass(frozen=True)
class Search:
    """An `Ascent` with every choice made."""

    steps: int
    restarts: int
    optimizer: Any

    @property
    def finalists(self) -> int:
        """The runs that take every step."""
        return min(self.restarts, max(2, self.restarts // 4))

    @property
    def heat(self) -> int:
        """The steps that every run takes."""
        return self.steps // 4 if self.finalists < self.restarts else 0

    @property
    def evaluations(self) -> int:
        """The gradients that one search takes."""
        return self.restarts * self.heat + self.finalists * (self.steps + 1 - self.heat)

    def maximise(self, model: Model, objective: Objective, key: jax.Array) -> Found:
        """Search the model's sets. Only feasible points are scored, and the best finite one wins."""
        import optax  # slow to import, and exact classes never get here

        optimizer = self.optimizer or support_steps(model.sets, self.steps)
        optimizer = optax.with_extra_args_support(optimizer)

        floor = jnp.array(-math.inf, model.anchor[0].dtype)

        def start(index: jax.Array, key: jax.Array) -> _Run:
            point = model.random_point(key)
            state, variant = optimizer.init(point), index % model.variants
            return _Run(point, variant, state, model.anchor, floor, floor, jnp.array(False))

        def step(run: _Run, number: jax.Array) -> _Run:
            def cost(point: Point) -> jax.Array:
                return -objective(point, run.variant)

            value, grad = jax.value_and_grad(cost)(run.point)
            finite = jnp.isfinite(value)
            sound = finite & jnp.isfinite(sum(jnp.sum(0 * part) for part in grad))
            better = finite & (-value > run.record)
            best, record = _where(better, (run.point, -value), (run.best, run.record))
            grad = tuple(jnp.where(jnp.isfinite(part), part, 0) for part in grad)
            updates, state = optimizer.update(
                grad, run.state, run.point, value=value, grad=grad, value_fn=cost
            )
            point = optax.apply_updates(run.point, updates)
            if self.optimizer is not None:
                point = tuple(each.project(w) for each, w in zip(model.sets, point, strict=True))
            # A run that has left the model's domain goes back to its best point, or the anchor.
            point = _where(finite, point, best)
            earlier = jnp.where(4 * number <= 3 * self.steps, record, run.earlier)
            return _Run(point, run.variant, state, best, record, earlier, run.failed | ~sound)

        def advance(runs: _Run, first: int, stop: int) -> _Run:
            return lax.fori_loop(first, stop, lambda i, r: jax.vmap(step, (0, None))(r, i), runs)

        runs = jax.vmap(start)(jnp.arange(self.restarts), jax.random.split(key, self.restarts))
        failed = jnp.array(False)
        if self.finalists < self.restarts:
            runs = advance(runs, 0, self.heat + 1)
            failed = runs.failed.any()
            runs = advance(_leaders(runs, self.finalists), self.heat + 1, self.steps + 1)
        else:
            runs = advance(runs, 0, self.steps + 1)
        winner = jax.tree.map(lambda leaf: leaf[jnp.argmax(runs.record)], runs)
        value = jnp.where(jnp.isfinite(winner.record), winner.record, jnp.nan)
        late, spread = value - runs.earlier.max(), value - jnp.median(runs.record)
        return Found(winner.best, winner.variant, value, late, spread, failed | runs.failed.any())


def _leaders(runs: _Run, number: int) -> _Run:
    chosen = lax.top_k(runs.record, number)[1]
    return jax.tree.map(lambda leaf: leaf[chosen], runs)


def _where(condition: jax.Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
