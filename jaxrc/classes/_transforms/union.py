"""The functions that are in any one of several classes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.errors import InputError, NoProofError
from jaxrc._core.keys import Words
from jaxrc._core.numerics import norm
from jaxrc._core.pytree import pytree
from jaxrc._core.tracing import arrays_for, known, require
from jaxrc._core.types import Array, Scalar
from jaxrc._data.matrix import Source
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import TooCoarseError, is_wide, working_dtype
from jaxrc._signs import Signs
from jaxrc.classes._exact.finite import Finite
from jaxrc.classes._transforms.combination import (
    Combination,
    Together,
    joined,
    joint_kind,
    joint_range,
    mean_details,
    total,
)
from jaxrc.classes.base import FunctionClass, Problem, ScoreRange, Suprema, prepare
from jaxrc.losses import Loss

_FAR_OFF = (
    "the functions of this union share an offset so large that rounding hides their differences: "
    "subtract it, or pass x as a float64 array"
)


def union(*classes: FunctionClass) -> FunctionClass:
    """F ∪ G ∪ …, which takes the largest of the members' suprema on the same signs.

    The estimate is "unbiased" if every member's is. Members of kind "lower" make it "lower". Those
    of kind "upper" hold only on average, so they make it "upper" at the cost of a further term,
    which needs each member's range. The two together make it "heuristic".

    Example:
        >>> cls = jaxrc.union(jaxrc.Linear(radius=1.0), jaxrc.Linear(radius=2.0))
        >>> jaxrc.estimate(cls, [[3.0, 0.0], [0.0, 4.0]], key=0)  # as for the larger alone
        Estimate(5, unbiased, 4 exhaustive draws)
    """
    return Union.of(classes)


@pytree
class Union(Combination):
    """Every function of each of `members`."""

    def bind(self, sample: Sample) -> Problem:
        if self.tabulated and not isinstance(sample.x, Source):
            return Finite().bind(dataclasses.replace(sample, x=self.values(sample)))
        problems = self.problems(dataclasses.replace(sample, centre=False))  # offsets now matter

        @functools.cache
        def scores() -> ScoreRange:
            return joint_range(
                problems,
                lambda a, b: arrays_for(a, b).minimum(a, b),
                lambda a, b: arrays_for(a, b).maximum(a, b),
            )

        if self.lower() is self and all(each.kind != "upper" for each in problems):
            problem = joined(problems, sample, _Largest, scores)
            near = any(each.symmetric for each in self.members)  # such a member surrounds 0
            if near or problem.kind != "unbiased" or not sample.centre:
                return problem
            return dataclasses.replace(problem, unit=problem.unit * _resolved(scores, sample))
        lo, hi, evidence = scores()
        others = min(len(problems) - 1, 2 * math.log(len(problems)))
        reach = (hi - lo) / 2 * math.sqrt(others * problems[0].values_each)
        size = known(reach.max())
        problem = joined(problems, sample, _Largest, scores, extra=size)
        reach = jnp.asarray(sample.padded(reach / problem.unit))
        solver = _LargestMean(**vars(problem.solver), reach=reach)
        kind = joint_kind([problem.kind, "heuristic" if evidence == "sampled" else "upper"])
        return dataclasses.replace(problem, solver=solver, kind=kind)

    @property
    def two_values(self) -> tuple[float, float] | None:
        values = {each.two_values and tuple(sorted(each.two_values)) for each in self.members}
        return self.members[0].two_values if len(values) == 1 else None

    @property
    def tabulated(self) -> bool:
        return all(each.tabulated for each in self.members)

    @property
    def last_loss(self) -> Loss | None:
        found = [each.last_loss for each in self.members]
        if len({bool(loss and loss.takes_margin) for loss in found}) > 1:
            raise InputError(
                "only some classes of this union have taken the margin, so one loss cannot follow "
                "them all: apply it to each, and take the union of those"
            )
        return found[0] if all(found) else None

    def piecewise(self, change: Callable[[FunctionClass], FunctionClass]) -> FunctionClass:
        return self.changed(lambda each: each.piecewise(change))

    def values(self, sample: Sample, vector: bool = False) -> Array:
        self.check_memory(sample, 2 * max(sample.x.dtype.itemsize, 4))  # apart, then together
        parts = [each.values(sample, vector) for each in self.members]
        xp, dtype = arrays_for(parts), np.result_type(*(part.dtype for part in parts))
        return xp.concatenate([xp.asarray(part, dtype) for part in parts], 1)

    def witness(self, sample: Sample) -> list[str | Array]:
        exact = prepare(self, sample).kind == "unbiased"  # then its suprema show the offsets too
        return super().witness(sample) + (FunctionClass.witness(self, sample) if exact else [])


def _resolved(scores: Callable[[], ScoreRange], sample: Sample) -> Scalar:
    """A factor of 1, if an offset that the members share leaves digits for their differences."""
    try:
        lo, hi, _ = scores()
    except NoProofError:
        return 1.0
    dtype = working_dtype(sample.x.dtype)
    error, width = np.finfo(dtype).eps * abs(lo / 2 + hi / 2).mean(), (hi - lo).mean()
    finer = dtype == np.float32 and is_wide(sample.x.dtype) and not sample.traced
    if finer and error > 2**-18 * width:
        raise TooCoarseError(_FAR_OFF)
    return require(error <= 2**-11 * width, _FAR_OFF)


@pytree
class _Largest(Together):
    def solve(self, signs: Signs, key: Words) -> Suprema:
        found = self.each(signs, key)
        plus, minus, controls, _, covariates = zip(*found, strict=True)
        plus, minus = (functools.reduce(jnp.maximum, side) for side in (plus, minus))
        # A member's control helps only where that member wins, so the engine fits its coefficient.
        return Suprema(plus, minus, None, mean_details(found), total(controls + covariates))


@pytree
class _LargestMean(Together):
    """R(∪ F_k) ≤ max R(F_k) + ‖reach‖ / n; docs/mathematics.md has the proof.

    The largest of some block means is on average at least the largest of their expectations.
    """

    reach: Annotated[jax.Array, "rows"]

    def solve(self, signs: Signs, key: Words) -> Suprema:
        found = self.each(signs, key)
        largest = functools.reduce(jnp.maximum, [(f.plus + f.minus).mean(0) / 2 for f in found])
        factors = signs.factor(jnp.arange(signs.rows)).astype(largest.dtype)
        value = largest + norm(self.reach.astype(largest.dtype) * factors, 2)
        value = jnp.broadcast_to(value, (signs.size, signs.blocks))
        return Suprema(value, value, details=mean_details(found))
