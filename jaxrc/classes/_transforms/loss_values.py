"""The exact loss classes: those of a table, and of a class with two values."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.device import profile
from jaxrc._core.keys import Words
from jaxrc._core.numerics import common_unit
from jaxrc._core.pytree import pytree
from jaxrc._core.tracing import is_traced, known
from jaxrc._core.types import Array
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import as_working, float64_if, host_peak, is_wide, working_dtype
from jaxrc._signs import Signs
from jaxrc.classes._search.loss_model import losses_of, recorded
from jaxrc.classes.base import (
    FunctionClass,
    Problem,
    ScoreRange,
    Solver,
    Suprema,
    Weighted,
    Wrapper,
    prepare,
)
from jaxrc.losses import Loss


def weighted_problem(loss: Loss, inner: FunctionClass, sample: Sample) -> Problem:
    """On two values a and b, each example's loss is the line through its losses at those."""
    problem, (a, b) = prepare(inner, sample), inner.two_values or (0, 1)
    ends = table_of_losses(loss, np.tile([float(a), b], (sample.rows, 1)), sample)
    slopes = (ends[:, 1] - ends[:, 0]) / (b - a)
    offsets = None if sample.centre else ends[:, 0] - a * slopes
    sizes = (0.0 if part is None else known(abs(part).max()) for part in (slopes, offsets))
    unit, _, _ = common_unit(problem.unit * next(sizes), next(sizes))
    dtype = working_dtype(sample.x.dtype)
    factors = sample.padded(slopes * (problem.unit / unit)).astype(dtype)
    solver: Solver = Weighted(problem.solver, factors)
    if offsets is not None:
        solver = _Shifted(solver, jnp.asarray(sample.padded(offsets / unit), dtype))
    scores = ScoreRange(ends.min(1), ends.max(1), "exact")
    return dataclasses.replace(problem, solver=solver, unit=unit, scores=lambda: scores)


@pytree
class _Shifted(Wrapper):
    """`inner` with a constant added to each example's values."""

    inner: Solver
    offsets: Annotated[jax.Array, "rows"]

    def solve(self, signs: Signs, key: Words) -> Suprema:
        found, sums = self.inner.solve(signs, key), signs.times(self.offsets[:, None])
        shift = sums.reshape(signs.size, signs.blocks, -1).sum(2)
        return found._replace(plus=found.plus + shift, minus=found.minus - shift)


def table_of_losses(loss: Loss, scores: Array, sample: Sample) -> Array:
    labels, wide = sample.y, is_wide(scores.dtype)
    if sample.traced or is_traced(scores):
        scores, valid = as_working(scores)
        return losses_of(recorded(loss, scores, labels), scores, labels) * valid
    scores, step = np.asarray(scores), profile().rows((sample.height, *scores.shape[1:]))
    host_peak(scores)
    with float64_if(wide):
        dtype, parts = working_dtype(scores.dtype), []
        each = recorded(loss, scores[:1].astype(dtype), labels)
        every = sample.padded(np.arange(len(scores)), repeat=True)
        for rows in np.split(every, range(step, len(every), step)):
            own = None if labels is None else labels[rows]
            parts.append(losses_of(each, scores[rows].astype(dtype, copy=False), own))
    if is_traced(parts):  # the loss reads a value that is being differentiated
        return jnp.concatenate(parts)[: len(scores)]
    values = np.concatenate(parts)[: len(scores)]
    host_peak(values, name=f"the table of {loss.name} losses")
    return values
