"""The engine: from a class, its data, a key and block indices to the moments of block means."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrc._core.device import accelerator_bytes
from jaxrc._core.keys import Words
from jaxrc._core.numerics import ceil_div, floor_pow2, root
from jaxrc._core.pytree import is_traced, pytree, static
from jaxrc._core.results import Estimate
from jaxrc._core.types import Scalar
from jaxrc._engine.bind import Bound
from jaxrc._engine.crossfit import PREFIX, controlled, half_moments
from jaxrc._engine.moments import Moments
from jaxrc._signs import Plan, Scheme, choose_plan
from jaxrc.classes.base import Solver, Suprema

_CALL_SECONDS = 0.2  # Ctrl-C cannot interrupt a compiled loop, so each one is short


@pytree
class Sampler:
    """The part of a job that goes to the device. Its results depend on block indices alone."""

    solver: Solver
    weights: jax.Array | None
    key: Words
    plan: Plan = static()
    batch: int = static()
    control: bool = static()

    def suprema(self, first: Any) -> Suprema:
        """The suprema of `batch` blocks from `first` on, which is a multiple of `batch`."""
        signs = self.plan.signs(self.key, first, self.batch, self.weights)
        found = self.solver.solve(signs, self.key)
        return found if self.control else found._replace(control=None, covariate=None)

    def batch_moments(self, index: Any, first: Any, stop: Any) -> dict[str, Moments]:
        """The moments of those blocks of batch number `index` that lie in [first, stop)."""
        return _summarise(self.suprema(index * self.batch), index * self.batch, first, stop)


@functools.partial(jax.jit, inline=True)
def _summarise(found: Suprema, start: Any, first: Any, stop: Any) -> dict[str, Moments]:
    # Averaging σ with −σ cancels every odd term, among them any offset of a row.
    value = (found.plus + found.minus) / 2
    columns = {"value": value if found.control is None else value - found.control}
    columns |= found.details or {}
    means = {name: column.mean(0, dtype=value.dtype) for name, column in columns.items()}
    indices = start + jnp.arange(value.shape[1])
    live = (first <= indices) & (indices < stop)
    moments = {name: Moments.of(column, live) for name, column in means.items()}
    if found.covariate is not None:
        moments |= half_moments(means["value"], found.covariate.mean(0), indices, live)
    return moments


Totals = dict[str, Moments]


def merge(totals: Totals | None, more: Totals) -> Totals:
    """The moments of two sets of blocks together."""
    return more if totals is None else {name: totals[name].merge(more[name]) for name in more}


@functools.partial(jax.jit, static_argnames="batches")
def span_moments(sampler: Sampler, first: Any, stop: Any, batches: int | None = None) -> Totals:
    """The moments of blocks `first` to `stop`.

    Gradients need a static number of `batches`; if that is above 1, `first` must be 0.
    """
    # Under a caller's jit these are constants, and the compiler would work out the signs itself.
    key, first, stop = lax.optimization_barrier((sampler.key, first, stop))
    sampler = dataclasses.replace(sampler, key=key)
    if batches == 1:
        return sampler.batch_moments(first // sampler.batch, first, stop)
    moments = jax.jit(Sampler.batch_moments)  # traced once, for the shapes and for the loop

    @jax.checkpoint
    def add(index: Any, totals: Totals) -> Totals:
        return merge(totals, moments(sampler, index, first, stop))

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(moments, sampler, 0, first, stop))
    lo, hi = (0, batches) if batches else (first // sampler.batch, ceil_div(stop, sampler.batch))
    return lax.fori_loop(lo, hi, add, nothing)


class _SharedBound(Bound):
    """A problem under shared signs, to which nothing proved for independent ones carries over."""

    @classmethod
    def of(cls, bound: Bound, block_rows: int) -> Bound:
        problem = bound.problem
        note = (
            f"Signs are shared by blocks of {block_rows:,} rows. That measures the complexity of "
            "the blocks' sums, which is not R, and bounds proved for independent signs do not "
            "apply to it."
        )
        if problem.kind == "upper":
            note += (
                " This class is itself such a bound, so it may fall short of what it stands for."
            )
        problem = dataclasses.replace(
            problem,
            kind="heuristic",
            details=problem.details | {"block_rows": block_rows},
            notes=(*problem.notes, note),
        )
        return cls(**vars(dataclasses.replace(bound, problem=problem)))

    def closed_forms(self) -> dict[str, Scalar]:
        return {}


@dataclasses.dataclass(frozen=True)
class Job:
    """Everything that an estimate needs, checked and ready to run in spans of blocks."""

    bound: Bound
    sampler: Sampler
    blocks: int

    @classmethod
    def of(
        cls,
        bound: Bound,
        draws: int | None,
        signs: Scheme,
        control: bool = True,
        block_rows: int = 1,
    ) -> "Job":
        """Plan the signs for a bound class. Without `control`, block means are plain averages."""
        problem = bound.problem
        plan, blocks = choose_plan(
            signs,
            bound.sample.rows,
            problem.outputs,
            draws,
            usual=problem.usual_draws,
            largest_block=problem.largest_block,
            block_rows=block_rows,
        )
        if plan.block_rows > 1:  # a control's mean is known only for independent signs
            bound, control = _SharedBound.of(bound, plan.block_rows), False
        return cls.planned(bound, plan, blocks, control)

    @classmethod
    def planned(cls, bound: Bound, plan: Plan, blocks: int, control: bool = True) -> "Job":
        """The job that takes `blocks` blocks of a given plan."""
        problem = bound.problem
        batch = problem.solver.batch(plan.size)
        batch = blocks if blocks < 2 * batch else batch
        control &= plan.scheme != "exhaustive" and plan.draws(blocks) >= problem.control_draws
        sampler = Sampler(problem.solver, problem.weights, bound.sample.key, plan, batch, control)
        return cls(bound, sampler, blocks)

    def lengthened(self, blocks: int) -> "Job":
        """The same signs, for a greater number of blocks."""
        batch = self.sampler.solver.batch(self.sampler.plan.size)
        sampler = dataclasses.replace(self.sampler, batch=min(batch, floor_pow2(blocks)))
        return Job(self.bound, sampler, blocks)

    @property
    def span(self) -> int:
        """The blocks that one call should take, for it to last a fraction of a second."""
        sampler = self.sampler
        seconds = sampler.batch * sampler.solver.seconds(sampler.plan.size)
        batches = _CALL_SECONDS / seconds * (50 if accelerator_bytes() else 1)
        # Counts on the device are float32, which is exact up to 2**24.
        batches = 1 if sampler.solver.on_host else min(batches, 2**24 / sampler.batch)
        return sampler.batch * max(1, int(batches))

    def moments(self, first: int, stop: int) -> Totals:
        """Start work on blocks that lie within one `span`. The result is on the device."""
        with self.bound.precision():
            if self.sampler.solver.on_host:
                return self.sampler.batch_moments(first // self.sampler.batch, first, stop)
            single = min(self.blocks, self.span) <= self.sampler.batch
            return span_moments(self.sampler, first, stop, 1 if single else None)

    def run(self) -> Estimate:
        """Work through every block."""
        if self.bound.sample.traced:
            batches = ceil_div(self.blocks, self.sampler.batch)
            return self.estimate(span_moments(self.sampler, 0, self.blocks, batches), self.blocks)
        totals, span = None, self.span
        for first in range(0, self.blocks, span):
            totals = merge(totals, on_host(self.moments(first, min(first + span, self.blocks))))
        assert totals is not None
        return self.estimate(totals, self.blocks)

    def estimate(self, totals: Totals, blocks: int) -> Estimate:
        """The estimate from the moments of `blocks` blocks."""
        problem, plan, moments = self.bound.problem, self.sampler.plan, controlled(totals)
        traced = is_traced(moments, self.bound.unit)
        scalar: Any = jnp.asarray if traced else float
        sqrt: Any = root if traced else math.sqrt
        mean, squares = scalar(moments.mean), scalar(moments.squares)
        rounding = self.bound.rounding(mean)
        if plan.scheme == "exhaustive":
            stderr = 0 * rounding
        elif blocks == 1:
            stderr = math.inf + rounding
        else:
            stderr = sqrt(squares / (blocks * (blocks - 1.0)) + rounding**2)
        value, stderr, rounding = (self.bound.unit * part for part in (mean, stderr, rounding))
        self.bound.check_finite(value)
        shown = (name for name in totals if name != "value" and not name.startswith(PREFIX))
        details = {name: scalar(totals[name].mean) for name in shown}
        return Estimate(
            value,
            stderr,
            rounding,
            problem.kind,
            plan.draws(blocks),
            blocks,
            plan.scheme,
            problem.details | details,
            problem.notes,
            self.bound.columns,
        )


def on_host(totals: Totals) -> Totals:
    """Wait for `totals`, and bring them to the host in float64."""
    return {name: moments.on_host() for name, moments in jax.block_until_ready(totals).items()}
