"""A proved upper bound for a network, as a class that stands for it."""

import abc
import math

import jax
import jax.numpy as jnp

from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.keys import Words, subkey
from jaxrc._core.numerics import ceil_pow2
from jaxrc._core.pytree import pytree, settle
from jaxrc._core.tracing import divisor, held, is_traced, known, placed
from jaxrc._core.types import Array, Scalar
from jaxrc._data.resident import load
from jaxrc._data.sample import Sample
from jaxrc._signs import Plan, Signs
from jaxrc.classes._exact.linear import LinearSolver
from jaxrc.classes._networks.proof.peeling import Described, FirstOrder, Peeling
from jaxrc.classes.base import FunctionClass, PaddedTransform, Problem, Solver, Suprema
from jaxrc.sets import Ball, RowBall

_PILOT = 19  # the purpose of a subkey


class Network(FunctionClass):
    """A class that can show the program which scores one example."""

    needs_loss = pads = True

    @abc.abstractmethod
    def describe(self, sample: Sample) -> Described:
        """That program, its parameters and its inputs."""

    def upper(self) -> FunctionClass:
        return NetworkBound(self)


@pytree
class NetworkBound(PaddedTransform):
    """Stands for a network: it has the same range of scores, and a complexity no smaller."""

    inner: Network
    any_law = True

    def bind(self, sample: Sample) -> Problem:
        peeling = Peeling(self.inner.describe(sample), sample.traced)
        solver, unit = _solver(peeling, sample, None, None)
        return Problem(
            solver,
            "upper",
            lambda: peeling.scores,
            unit * peeling.valid,
            checked=True,
            outputs=peeling.outputs,
            largest_block=2048,
            notes=("the network is bounded by peeling its layers",),
        )

    def lower(self) -> FunctionClass:
        return self.inner

    @property
    def symmetric(self) -> bool:
        return self.inner.symmetric


def _solver(
    peeling: Peeling, sample: Sample, factors: Array | None, unit: Scalar | None
) -> tuple[Solver, Scalar]:
    """The solver for examples with these factors, and its unit, which it chooses unless given."""
    closed, first = peeling.bounds(None if factors is None else factors[: sample.rows])
    unit = divisor(known(held(closed) / math.sqrt(len(peeling.x)))) if unit is None else unit
    linear, drawn = None, placed(False, bool)
    if first is not None:
        linear = _linear(first, sample.height, peeling.outputs, unit)
        linear = linear if factors is None else linear.weighted(factors)
        # The pilot has signs of its own, so the choice does not bias the estimate.
        drawn = _pilot(linear, sample.key, rows=sample.height, outputs=peeling.outputs)
        drawn = drawn < closed / unit
    solver = _Peeled(
        jnp.asarray(closed / unit), linear if is_traced(drawn) or drawn else None, drawn
    )

    def again(more: Array) -> Solver:
        return _solver(peeling, sample, more if factors is None else factors * more, unit)[0]

    settle(solver, again=again)
    return solver, unit


def _linear(first: FirstOrder, height: int, outputs: int, unit: Scalar) -> Solver:
    """Each output has a copy of the linear class, and a share of the bound."""
    table, size = load(first.table, shape=(height,))
    weights = (Ball if outputs == 1 else RowBall)(1.0, 1 if first.entrywise else 2)
    slope, shift = (
        jnp.asarray(part / outputs, table.dtype)
        for part in (first.slope * (size / unit), first.shift / unit)
    )
    return LinearSolver(table, weights, (slope, shift), outputs, len(first.table))


@compiled
def _pilot(linear: Solver, key: Words, *, rows: int, outputs: int) -> jax.Array:
    size = min(ceil_pow2(rows), 256)
    plan = Plan("hadamard" if size > 1 else "iid", rows, outputs, size)
    signs = plan.signs(jax.random.key_data(subkey(key, _PILOT)), 0, 2048 // size)
    return held(linear).solve(signs, key).plus.mean()


@pytree
class _Peeled(Solver):
    """The suprema of `linear` if it is `drawn`, and otherwise `closed` for every draw."""

    closed: jax.Array
    linear: Solver | None
    drawn: jax.Array

    def solve(self, signs: Signs, key: Words) -> Suprema:
        value = jnp.full((signs.size, signs.blocks), self.bounds(signs.factors)["peeling"])
        if self.linear is None:
            return Suprema(value, value)
        found = self.linear.solve(signs, key)
        value = jnp.where(self.drawn, found.plus, value.astype(found.plus.dtype))
        control = None if found.control is None else jnp.where(self.drawn, found.control, 0)
        return Suprema(value, value, control)

    def weighted(self, factors: Array) -> Solver:
        again = vars(self).get("again")  # not a field, since it cannot pass into `jit`
        return super().weighted(factors) if again is None else again(factors)

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        # By contraction, factors multiply the complexity by their largest magnitude at most.
        return {"peeling": self.closed * (1 if factors is None else jnp.abs(factors).max())}

    def leap(self, factors: Array | None) -> Scalar:
        return 0.0 if self.linear is None else jnp.where(self.drawn, self.linear.leap(factors), 0)

    def batch(self, size: int) -> int | None:
        return 32 if self.linear is None else self.linear.batch(size)

    def seconds(self, size: int) -> float:
        return (
            profile().table_seconds(1, 1, size)
            if self.linear is None
            else self.linear.seconds(size)
        )
