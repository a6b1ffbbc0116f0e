"""The engine: from a class, its data, a key and block indices to the moments of block means."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._core.compiling import compiled
from jaxrc._core.keys import Words
from jaxrc._core.numerics import ceil_div, floor_pow2, root
from jaxrc._core.pytree import pytree, static
from jaxrc._core.results import Estimate
from jaxrc._core.tracing import arrays_for, held, is_traced, magnitude
from jaxrc._core.types import Array, Index, Scalar
from jaxrc._engine.bind import Binding
from jaxrc._engine.ceiling import at_most
from jaxrc._engine.counter import counted
from jaxrc._engine.crossfit import controlled, halves
from jaxrc._engine.moments import DETAIL, Moments, Tally, Totals, details, merge
from jaxrc._signs import MIN_BLOCKS, Plan, Scheme, Signs, choose_plan
from jaxrc.classes._search.trust import checking, review
from jaxrc.classes.base import Problem, Solver, Suprema

_CALL_SECONDS = 0.2  # Ctrl-C cannot interrupt a compiled loop, so each one is short
_HOST_BLOCKS = 64  # NumPy summarises so few at once, which leaves less to compile


@pytree
class Sampler:
    """The part of a job that goes to the device. Its results depend on block indices alone."""

    solver: Solver
    key: Words
    blocks: Index
    plan: Plan = static()
    batch: int = static()
    control: bool = static()
    long: bool = static()

    def signs(self, first: Index) -> Signs:
        """The signs of `batch` blocks from `first` on, which is a multiple of `batch`."""
        signs = self.plan.signs(self.key, first, self.batch)
        return dataclasses.replace(signs, stop=self.blocks, controlled=self.control, long=self.long)

    def suprema(self, first: Index) -> Suprema:
        """The suprema for those signs."""
        found = self.solver.solve(self.signs(first), self.key)
        return found if self.control else found._replace(control=None, covariate=None)

    def batch_moments(self, index: Index, first: Index, stop: Index) -> Tally:
        """The moments of those blocks of batch number `index` that lie in [first, stop)."""
        return _Means.of(self.suprema(index * self.batch)).tally(index * self.batch, first, stop)


def block_means(found: Suprema) -> Annotated[jax.Array, "blocks"]:
    """Averaging σ with −σ cancels every odd term, among them any offset of a row."""
    value = (found.plus + found.minus) / 2
    return (value if found.control is None else value - found.control).mean(0)


@pytree
class _Means:
    """The mean over each block of a batch: of the value, any covariate and any details."""

    table: Annotated[Array, "names blocks"]
    names: tuple[str, ...] = static()

    @staticmethod
    @compiled
    def of(found: Suprema) -> "_Means":
        value = block_means(found)
        others = {DETAIL + name: column for name, column in (found.details or {}).items()}
        others |= {} if found.covariate is None else {"covariate": found.covariate}
        rows = [column.astype(value.dtype).mean(0) for column in others.values()]
        return _Means(jnp.stack([value, *rows]), ("value", *others))

    def tally(self, start: Index, first: Index, stop: Index) -> Tally:
        """The moments of those blocks, numbered from `start`, that lie in [first, stop)."""
        xp = arrays_for(self.table, start, first, stop)
        rows = dict(zip(self.names, xp.asarray(self.table), strict=True))
        indices = start + xp.arange(self.table.shape[1])
        live, fitted = (first <= indices) & (indices < stop), {}
        with np.errstate(over="ignore", invalid="ignore"):  # the estimate is checked afterwards
            if "covariate" in rows:
                fitted = halves(rows.pop("value"), rows.pop("covariate"), indices, live)
            return Tally.of({name: (row, live) for name, row in rows.items()} | fitted)


@compiled
def _batch_means(sampler: Sampler, start: Index) -> _Means:
    return _Means.of(sampler.suprema(start))


@compiled
def span_moments(
    sampler: Sampler, first: Index, stop: Index, *, batches: int | None = None
) -> Tally:
    """The moments of blocks `first` to `stop`.

    Gradients need a static number of `batches`; if that is above 1, `first` must be 0.
    """
    # Under a caller's jit these are constants, and the compiler would work out the signs itself.
    key, first, stop = lax.optimization_barrier((sampler.key, first, stop))
    sampler = dataclasses.replace(sampler, key=key)
    if batches == 1:
        return sampler.batch_moments(first // sampler.batch, first, stop)
    sampler = dataclasses.replace(sampler, solver=sampler.solver.settled(sampler.signs(0)))
    # Traced once, for the shapes and for the loop.
    moments = jax.jit(lambda index: sampler.batch_moments(index, first, stop))

    @jax.checkpoint
    def add(index: Index, tally: Tally) -> Tally:
        return tally.merge(moments(jnp.int32(index)))

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(moments, jnp.int32(0)))
    lo, hi = (0, batches) if batches else (first // sampler.batch, -(-stop // sampler.batch))
    return lax.fori_loop(lo, hi, add, nothing)


def _shared(problem: Problem, group_rows: int) -> Problem:
    """The problem under shared signs, to which nothing proved for independent ones carries over."""
    note = (
        f"Signs are shared by blocks of {group_rows:,} rows. That measures the complexity of the "
        "blocks' sums, which is not R, and bounds proved for independent signs do not apply to it."
    )
    if problem.kind == "upper":
        note += " This class is itself such a bound, so it may fall short of what it stands for."
    figures, notes = problem.details | {"block_rows": group_rows}, (*problem.notes, note)
    return dataclasses.replace(problem, kind="heuristic", details=figures, notes=notes)


@dataclasses.dataclass(frozen=True)
class Job:
    """Everything that an estimate needs, checked and ready to run in spans of blocks."""

    binding: Binding
    sampler: Sampler
    blocks: int

    @classmethod
    def of(
        cls,
        binding: Binding,
        draws: int | None,
        signs: Scheme,
        control: bool = True,
        block_rows: int = 1,
    ) -> "Job":
        """Plan the signs for a class. Without `control`, block means are plain averages."""
        problem = binding.problem
        plan, blocks = choose_plan(
            signs,
            binding.sample.rows,
            problem.outputs,
            draws,
            usual=problem.usual_draws,
            largest_block=problem.largest_block,
            block_rows=block_rows,
            law=binding.drawn,
        )
        if plan.group_rows > 1:  # a control's mean is known only for independent signs
            binding = dataclasses.replace(binding, problem=_shared(problem, plan.group_rows))
        return cls.planned(binding, plan, blocks, control and plan.group_rows == 1)

    @classmethod
    def planned(cls, binding: Binding, plan: Plan, blocks: int, control: bool = True) -> "Job":
        """The job that takes `blocks` blocks of a given plan, on the binding's own rows."""
        plan = dataclasses.replace(plan, rows=binding.sample.height)
        problem, batch = binding.problem, binding.batch(plan.size)
        batch = blocks if blocks < 2 * batch else batch
        control &= binding.proved and not plan.exact and plan.draws(blocks) >= problem.control_draws
        solver = problem.solver
        if not binding.sample.traced:
            solver = checking(solver, plan.size * blocks, plan.exact)
        # A count, so that no device changes the result: a block's pass over 64 rows is like a draw.
        long = control and blocks * (plan.size + binding.sample.rows / 64) >= problem.long_draws
        sampler = Sampler(solver, binding.sample.key, blocks, plan, batch, control, long)
        return cls(binding, sampler, blocks)

    @property
    def plan(self) -> Plan:
        """The signs."""
        return self.sampler.plan

    def resized(self, blocks: int, most: int) -> "Job":
        """The same signs, for this number of blocks and in batches of at `most` so many."""
        batch = min(self.binding.batch(self.plan.size), floor_pow2(most))
        return Job(
            self.binding, dataclasses.replace(self.sampler, batch=batch, blocks=blocks), blocks
        )

    @property
    def span(self) -> int:
        """The blocks that one call should take, for it to last a fraction of a second."""
        solver, batch = self.sampler.solver, self.sampler.batch
        # Counts on the device are float32, which is exact up to 2**24.
        blocks = 0 if solver.on_host else min(_CALL_SECONDS / solver.seconds(self.plan.size), 2**24)
        return batch * max(1, int(blocks / batch))

    def moments(self, first: int, stop: int, *, shown: bool = False) -> Totals:
        """The moments of a range of blocks, on the host. If `shown`, a terminal sees a count."""
        sampler, single = self.sampler, min(self.blocks, self.span) <= self.sampler.batch

        def call(first: int, stop: int) -> Tally:
            if sampler.solver.on_host:
                return sampler.batch_moments(first // sampler.batch, first, stop)
            if single and sampler.batch <= _HOST_BLOCKS:
                start = first - first % sampler.batch
                return _batch_means(sampler, start).tally(start, first, stop)
            return span_moments(sampler, first, stop, batches=1 if single else None)

        calls = self.binding.calls(call, first, stop, self.span)
        if shown:
            calls = counted(calls, self.plan.draws(self.span), self.plan.draws(stop - first))
        return functools.reduce(merge, map(Tally.totals, calls))

    def each(self, pick: Callable[[Suprema], Array], stop: int) -> Iterator[np.ndarray]:
        """`pick`, which gives a row for each block, of one batch of suprema after another."""

        def call(first: int, stop: int) -> np.ndarray:
            solve = Sampler.suprema if self.sampler.solver.on_host else _suprema
            return np.asarray(pick(solve(self.sampler, first)))[: stop - first]

        return self.binding.calls(call, 0, stop, self.sampler.batch)

    def run(self) -> Estimate:
        """Work through every block."""
        if not self.binding.sample.traced:
            return self.estimate(self.moments(0, self.blocks, shown=self.sampler.solver.on_host))
        batches = ceil_div(self.blocks, self.sampler.batch)
        return self.estimate(span_moments(self.sampler, 0, self.blocks, batches=batches).totals())

    def estimate(self, totals: Totals, blocks: int | None = None) -> Estimate:
        """The estimate from the moments of all the blocks, or of so many."""
        binding, problem, blocks = self.binding, self.binding.problem, blocks or self.blocks
        moments = controlled(totals)
        rounding = binding.rounding(moments.mean)
        stderr = 0 * rounding if self.plan.exact else self._error(moments, blocks, rounding)
        binding.check_finite(binding.unit * moments.mean)
        figures, notes = review(problem.solver, details(totals), self.plan.size * blocks)
        found = Estimate(
            binding.unit * moments.mean,
            binding.unit * stderr,
            binding.unit * rounding,
            problem.kind,
            self.plan.draws(blocks),
            blocks,
            self.plan.scheme,
            problem.details | figures,
            problem.notes + notes,
            binding.columns,
            binding.law.name,
        )
        if problem.kind == "upper":
            return at_most(found, held(binding.ceiling))
        if is_traced(found) or self.plan.exact or blocks < min(self.blocks, MIN_BLOCKS):
            return found
        # The ceiling takes a while to work out, and is at least the largest block that was seen.
        near = moments.offset + (3 + 60 / blocks**2) * stderr > 0 and problem.kind != "heuristic"
        cheap = near and (problem.largest_block > 1 or self._leap > 0)
        return dataclasses.replace(found, ceiling=binding.ceiling) if cheap else found

    def _error(self, moments: Moments, blocks: int, rounding: Scalar) -> Scalar:
        """The standard error, which allows for outcomes too rare to have been drawn.

        Suprema that nearly always agree show no spread, or too little. So the error is at least
        that of nine draws, or an eighth of them, that stray as far as one sign can move a supremum.
        """
        if blocks == 1:
            return math.inf + rounding
        variance, mean = moments.squares / (blocks * (blocks - 1.0)), magnitude(moments.mean)
        draws = self.plan.draws(blocks)
        share = min(9, draws / 8) / draws**2
        if is_traced(moments):
            solver, zero = held(self.sampler.solver), jnp.zeros_like(mean)
            far = lax.cond(
                share * mean**2 > variance, lambda: zero + solver.leap(None), lambda: zero
            )
            return root(jnp.maximum(variance, share * held(jnp.fmin(mean, far)) ** 2) + rounding**2)
        if share * mean**2 > variance:
            variance = max(variance, share * min(float(mean), self._leap) ** 2)
        return math.sqrt(variance + rounding**2)

    @functools.cached_property
    def _leap(self) -> float:
        with self.binding.precision():
            return float(self.sampler.solver.leap(None))


_suprema = compiled(Sampler.suprema)
