"""Sums of one function from each of several classes."""

import functools
import math
import operator

import jax
import jax.numpy as jnp

from jaxrc._ascent import Ascent, Effort, Model, Point
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.pytree import pytree
from jaxrc._core.tracing import divisor, held, known
from jaxrc._core.types import Array, Index, PyTree, Scalar
from jaxrc._data.sample import Sample
from jaxrc._signs import Signs
from jaxrc.classes._transforms.combination import (
    Combination,
    Together,
    joined,
    joint_range,
    mean_details,
    total,
)
from jaxrc.classes.base import FunctionClass, Modelled, Problem, Suprema
from jaxrc.sets import Set


def add(*classes: FunctionClass) -> FunctionClass:
    """{f + g + … : f in the first class, g in the second, …}. Its complexity is the sum of theirs.

    The estimate is "unbiased" if every member's is. Members of kind "lower" make it "lower", those
    of kind "upper" make it "upper", and the two together make it "heuristic".

    Example:
        >>> cls = jaxrc.add(jaxrc.Linear(radius=1.0), jaxrc.Linear(radius=2.0))
        >>> jaxrc.estimate(cls, [[3.0, 0.0], [0.0, 4.0]], key=0)  # 2.5 + 5
        Estimate(7.5, unbiased, 4 exhaustive draws)
    """
    return Sum.of(classes)


@pytree
class Sum(Combination):
    """The sums of one function from each of `members`."""

    def bind(self, sample: Sample) -> Problem:
        problems = self.problems(sample)
        scores = functools.partial(joint_range, problems, operator.add, operator.add)
        return joined(problems, sample, _Added, scores)

    def model(self, sample: Sample) -> Modelled:
        models, units, ascents = zip(*(each.model(sample) for each in self.members), strict=True)
        shapes = {jax.eval_shape(lambda m: m.scores(m.anchor, 0), each).shape for each in models}
        if len(shapes) > 1:
            raise InputError(f"added classes need scores of one shape, got {sorted(shapes)}")
        unit, dtype = divisor(held(sum(units))), models[0].anchor[0].dtype
        model = _Summed(
            tuple(each.x for each in models),
            tuple(part for each in models for part in each.sets),
            tuple(part for each in models for part in each.anchor),
            tuple(each.on(None) for each in models),
            tuple(jnp.asarray(own / unit, dtype) for own in units),
        )
        return Modelled(model, unit, next((a for a in ascents if a != Ascent()), Ascent()))


@pytree
class _Added(Together):
    def solve(self, signs: Signs, key: Words) -> Suprema:
        found = self.each(signs, key)
        plus, minus, controls, _, covariates = zip(*found, strict=True)
        plus, minus = (functools.reduce(jnp.add, side) for side in (plus, minus))
        return Suprema(plus, minus, total(controls), mean_details(found), total(covariates))

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        found = [each.bounds(factors, symmetrized) for each in self.solvers]
        if not all(found):
            return {}
        least = (functools.reduce(jnp.minimum, each.values()) for each in found)
        return {"sum": sum(map(operator.mul, self.shares, map(known, least)))}

    def leap(self, factors: Array | None) -> Scalar:
        leaps = (known(each.leap(factors)) for each in self.solvers)
        return sum(map(operator.mul, self.shares, leaps))


@pytree
class _Summed(Model):
    """`x` holds each model's own, and a point holds each model's arrays in turn."""

    x: tuple[PyTree, ...]
    sets: tuple[Set, ...]
    anchor: Point
    models: tuple[Model, ...]
    shares: tuple[jax.Array, ...]

    def scores(self, point: Point, variant: Index) -> jax.Array:
        parts = []
        for model, x, share in zip(self.models, self.x, self.shares, strict=True):
            own, point = point[: len(model.sets)], point[len(model.sets) :]
            parts.append(share * model.on(x).scores(own, variant % model.variants))
            variant //= model.variants
        return functools.reduce(jnp.add, parts)

    @property
    def variants(self) -> int:
        return math.prod(each.variants for each in self.models)

    @property
    def symmetric(self) -> bool:
        return all(each.symmetric for each in self.models)

    @property
    def effort(self) -> Effort:
        return max(each.effort for each in self.models)
