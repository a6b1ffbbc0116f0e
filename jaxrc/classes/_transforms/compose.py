"""The loss class itself."""

import dataclasses
from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._ascent import Ascent
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.numerics import common_unit
from jaxrc._core.pytree import pytree, static
from jaxrc._core.tracing import is_traced, known
from jaxrc._core.types import Array
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import (
    as_working,
    float64_if,
    host_peak,
    is_wide,
    working_dtype,
)
from jaxrc._signs import Signs
from jaxrc.classes._exact.finite import Finite
from jaxrc.classes._search.loss_model import loss_model, loss_witness, losses_of, recorded
from jaxrc.classes._search.solver import ascent_problem, check_ascent, settings_of
from jaxrc.classes.base import (
    FunctionClass,
    Modelled,
    Problem,
    ScoreRange,
    Solver,
    Suprema,
    Transform,
    Weighted,
    Wrapper,
    check_class,
    prepare,
)
from jaxrc.losses import Loss, as_loss


def compose(
    loss: Callable[..., Array], cls: FunctionClass, ascent: Ascent | None = None
) -> FunctionClass:
    """{(x, y) ↦ loss(f(x), y) : f in `cls`}.

    Its suprema are exact for a finite class and for one with two values, and otherwise found by
    ascent, so "lower". The loss need not be Lipschitz. A loss of one score applies to each output
    of a class with several. For a loss of a vector, a finite class's `x` has shape (examples,
    functions, classes). `ascent` replaces the steps, restarts and optimiser of the search.
    """
    check_class(cls)

    def after(inner: FunctionClass) -> Composed:
        if isinstance(inner, Composed):
            return dataclasses.replace(inner, loss=inner.loss.then(loss))
        return Composed(as_loss(loss), inner)

    composed = cls.lower().piecewise(after)
    return composed if ascent is None else composed.with_ascent(check_ascent(ascent))


@pytree
class Composed(Transform):
    """`loss` after the functions of `inner`."""

    loss: Loss
    inner: FunctionClass
    takes_sources = False
    any_law = True

    def bind(self, sample: Sample) -> Problem:
        if self.tabulated:
            return Finite().bind(dataclasses.replace(sample, x=self.values(sample)))
        if self._only_weights:
            return self._weighted(sample)
        return ascent_problem(self.model(sample), sample)

    @property
    def tabulated(self) -> bool:
        return self.inner.tabulated

    @property
    def last_loss(self) -> Loss:
        return self.loss

    def upper(self) -> FunctionClass:
        from jaxrc.classes._transforms.contract import contract  # which builds on this module

        upper = self.inner.upper()
        exact = self.tabulated or (self._only_weights and upper is self.inner)
        return self if exact else contract(self.loss, upper)

    def model(self, sample: Sample) -> Modelled:
        return loss_model(self.loss, self.inner.model(sample), sample)

    def values(self, sample: Sample, vector: bool = False) -> Array:
        if vector:
            raise InputError("a multi-class loss takes a vector of scores, so it must come first")
        return _table_of_losses(self.loss, self.inner.values(sample, self.loss.is_vector), sample)

    def witness(self, sample: Sample) -> list[str | Array]:
        if self.tabulated:
            return FunctionClass.witness(self, sample)
        return [*super().witness(sample), loss_witness(self.loss, sample.y)]

    def with_ascent(self, ascent: Ascent) -> "Composed":
        return _Searched(self.loss, self.inner, ascent)

    def wants_float64(self, rows: int) -> bool:
        # Nothing is known about how a loss answers to rescaling or shifting.
        return self.inner.wants_float64(rows) or not (self.tabulated or self._only_weights)

    @property
    def _only_weights(self) -> bool:
        return self.inner.two_values is not None and not self.loss.is_vector

    def _weighted(self, sample: Sample) -> Problem:
        """On two values a and b, each example's loss is the line through its losses at those."""
        problem, (a, b) = prepare(self.inner, sample), self.inner.two_values or (0, 1)
        ends = _table_of_losses(self.loss, np.tile([float(a), b], (sample.rows, 1)), sample)
        slopes = (ends[:, 1] - ends[:, 0]) / (b - a)
        offsets = None if sample.centre else ends[:, 0] - a * slopes
        sizes = (0.0 if part is None else known(abs(part).max()) for part in (slopes, offsets))
        unit, _, _ = common_unit(problem.unit * next(sizes), next(sizes))
        dtype = working_dtype(sample.x.dtype)
        solver: Solver = Weighted(problem.solver, (slopes * (problem.unit / unit)).astype(dtype))
        if offsets is not None:
            solver = _Shifted(solver, jnp.asarray(offsets / unit, dtype))
        scores = ScoreRange(ends.min(1), ends.max(1), "exact")
        return dataclasses.replace(problem, solver=solver, unit=unit, scores=lambda: scores)


@pytree
class _Searched(Composed):
    """A loss class with settings of its own for the search."""

    ascent: Ascent = static()

    def model(self, sample: Sample) -> Modelled:
        return super().model(sample)._replace(ascent=self.ascent)

    def witness(self, sample: Sample) -> list[str | Array]:
        return [*super().witness(sample), settings_of(self.ascent)]


@pytree
class _Shifted(Wrapper):
    """`inner` with a constant added to each example's values."""

    inner: Solver
    offsets: Annotated[jax.Array, "rows"]

    def solve(self, signs: Signs, key: Words) -> Suprema:
        found, sums = self.inner.solve(signs, key), signs.times(self.offsets[:, None])
        shift = sums.reshape(signs.size, signs.blocks, -1).sum(2)
        return found._replace(plus=found.plus + shift, minus=found.minus - shift)


def _table_of_losses(loss: Loss, scores: Array, sample: Sample) -> Array:
    labels, wide = sample.y, is_wide(scores.dtype)
    if sample.traced or is_traced(scores):
        scores, valid = as_working(scores)
        return losses_of(recorded(loss, scores, labels), scores, labels) * valid
    scores, step = np.asarray(scores), profile().rows(scores.shape)
    host_peak(scores)
    with float64_if(wide):
        dtype, parts = working_dtype(scores.dtype), []
        each = recorded(loss, scores[:1].astype(dtype), labels)
        for rows in (slice(start, start + step) for start in range(0, len(scores), step)):
            own = None if labels is None else labels[rows]
            parts.append(losses_of(each, scores[rows].astype(dtype), own))
    if is_traced(parts):  # the loss reads a value that is being differentiated
        return jnp.concatenate(parts)
    values = np.concatenate(parts)
    host_peak(values, name=f"the table of {loss.name} losses")
    return values
