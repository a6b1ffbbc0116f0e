"""The absolute-value convention, as a class."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrc._checks import Scalar
from jaxrc._data.sample import Sample
from jaxrc._keys import Words
from jaxrc._pytree import is_traced, pytree
from jaxrc.classes.base import FunctionClass, Problem, ScoreRange, Solver, Suprema, check_class
from jaxrc.signs import Signs


def symmetrize(cls: FunctionClass) -> FunctionClass:
    """F ∪ −F, whose complexity is E sup_f |(1/n) Σ σ_i f(x_i)|."""
    check_class(cls)
    return cls if isinstance(cls, Symmetrized) else Symmetrized(cls)


@pytree
class Symmetrized(FunctionClass):
    """`inner` together with its negatives."""

    inner: FunctionClass

    def bind(self, sample: Sample) -> Problem:
        problem = self.inner.bind(dataclasses.replace(sample, centre=False))

        def scores() -> ScoreRange:
            lo, hi, evidence = problem.scores()
            reach = (jnp if is_traced(lo, hi) else np).maximum(-lo, hi)
            return ScoreRange(-reach, reach, evidence)

        return dataclasses.replace(problem, solver=_LargerSide(problem.solver), scores=scores)

    def wants_float64(self, rows: int) -> bool:
        return self.inner.wants_float64(rows)

    def take(self, x: Any, rows: Any) -> Any:
        return self.inner.take(x, rows)


@pytree
class _LargerSide(Solver):
    inner: Solver

    def solve(self, signs: Signs, key: Words) -> Suprema:
        found = self.inner.solve(signs, key)
        larger = jnp.maximum(found.plus, found.minus)
        return found._replace(plus=larger, minus=larger)

    def batch(self, size: int) -> int:
        return self.inner.batch(size)

    def bounds(self, weights: Any, symmetrized: bool = False) -> dict[str, Scalar]:
        return self.inner.bounds(weights, symmetrized=True)

    def seconds(self, size: int) -> float:
        return self.inner.seconds(size)

    @property
    def on_host(self) -> bool:
        return self.inner.on_host
