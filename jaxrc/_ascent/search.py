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
from jaxrc._core.checks import count
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import floor_pow2
from jaxrc._core.pytree import settle

Objective: TypeAlias = Callable[[Point, Any], jax.Array]
"""A function of a point and a variant."""

# Starts take turns at these first strides. Long ones suit ReLU networks, which gather their weight
# on one unit; but they can throw every start into the same basin, which short ones do not.
_STRIDES = (4.0, 0.5, 1.5, 0.2)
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

    def search(self, model: Model, work: float) -> "Search":
        """Fill in the defaults, for a model whose scores take `work` multiplications.

        Small problems get more of both: they are cheap, and their local maxima differ more.
        """
        restarts = min(max(floor_pow2(2**21 / work), 2) * model.effort, 64)
        steps = min(max(round(40 * (2**16 / work) ** 0.5), 36), 80) * model.effort
        restarts = max(self.restarts or max(restarts, 2 * model.variants), model.variants)
        return Search(self.steps or steps, restarts, self.optimizer)


class Found(NamedTuple):
    """The best point of a search, and the signs that it may have stopped short.

    Attributes:
        value: The objective there; NaN if no point gave a finite one.
        late: What the last quarter of the steps added to `value`.
        spread: The gap between the best and the worst run, when last there were several.
        failed: Whether any run met a value or a gradient that was not finite.
    """

    point: Point
    value: jax.Array
    late: jax.Array
    spread: jax.Array
    failed: jax.Array


class _Run(NamedTuple):
    point: Point
    start: jax.Array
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
        return max(2, self.restarts // 8) if self.restarts >= 4 else 1

    @property
    def heat(self) -> int:
        """The steps that every run takes."""
        return self.steps // (8 if self.finalists > 1 else 4) + 1

    @property
    def evaluations(self) -> int:
        """The gradients that one search takes."""
        return self.restarts * self.heat + self.finalists * (self.steps + 1 - self.heat)

    def maximise(self, model: Model, objective: Objective, key: jax.Array) -> Found:
        """Search the model's sets. Only feasible points are scored; the best finite one wins."""
        import optax  # slow to import, and exact classes never get here

        def optimizer(index: jax.Array) -> optax.GradientTransformationExtraArgs:
            first = jnp.array(_STRIDES, jnp.float32)[index // model.variants % len(_STRIDES)]
            chosen = self.optimizer or support_steps(model.sets, self.steps, first)
            return optax.with_extra_args_support(chosen)

        never = jnp.array(-math.inf, model.anchor[0].dtype)

        def start(index: jax.Array, key: jax.Array) -> _Run:
            point = model.random_point(key)
            state = optimizer(index).init(point)
            return _Run(point, index, state, model.anchor, never, never, jnp.array(False))

        def step(run: _Run, number: jax.Array) -> _Run:
            def cost(point: Point) -> jax.Array:
                return -objective(point, run.start % model.variants)

            value, grad = jax.value_and_grad(cost)(run.point)
            finite = jnp.isfinite(value)
            sound = finite & jnp.isfinite(sum(jnp.sum(0 * part) for part in grad))
            better = finite & (-value > run.record)
            best, record = _where(better, (run.point, -value), (run.best, run.record))
            grad = tuple(jnp.where(jnp.isfinite(part), part, 0) for part in grad)
            updates, state = optimizer(run.start).update(
                grad, run.state, run.point, value=value, grad=grad, value_fn=cost
            )
            point = optax.apply_updates(run.point, updates)
            if self.optimizer is not None:
                point = tuple(each.project(w) for each, w in zip(model.sets, point, strict=True))
            # A run that has left the model's domain goes back to its best point, or the anchor.
            point = _where(finite, point, best)
            earlier = jnp.where(4 * number <= 3 * self.steps, record, run.earlier)
            return _Run(point, run.start, state, best, record, earlier, run.failed | ~sound)

        def advance(runs: _Run, first: int, stop: int) -> _Run:
            return lax.fori_loop(first, stop, lambda i, r: jax.vmap(step, (0, None))(r, i), runs)

        runs = jax.vmap(start)(
            jnp.arange(self.restarts, dtype=jnp.int32), jax.random.split(key, self.restarts)
        )
        heat = advance(runs, 0, self.heat)
        leaders = lax.top_k(heat.record, self.finalists)[1]
        final = advance(jax.tree.map(lambda leaf: leaf[leaders], heat), self.heat, self.steps + 1)
        winner = jax.tree.map(lambda leaf: leaf[jnp.argmax(final.record)], final)
        return Found(
            winner.best,
            value=jnp.where(jnp.isfinite(winner.record), winner.record, jnp.nan),
            late=winner.record - final.earlier.max(),
            spread=jnp.ptp((final if self.finalists > 1 else heat).record),
            failed=heat.failed.any() | final.failed.any(),
        )


def _where(condition: jax.Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
