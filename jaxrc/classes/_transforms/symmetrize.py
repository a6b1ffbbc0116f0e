"""The absolute-value convention, as a class."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.keys import Words
from jaxrc._core.numerics import common_unit, norm
from jaxrc._core.pytree import is_traced, pytree
from jaxrc._core.types import Scalar
from jaxrc._data.sample import Sample
from jaxrc._signs import Signs
from jaxrc.classes._search.models import either_sign
from jaxrc.classes.base import (
    FunctionClass,
    Modelled,
    Problem,
    ScoreRange,
    Solver,
    Suprema,
    check_class,
)


def symmetrize(cls: FunctionClass) -> FunctionClass:
    """F ∪ −F, whose complexity is E sup_f |(1/n) Σ σ_i f(x_i)|."""
    check_class(cls)
    return cls if isinstance(cls, Symmetrized) else Symmetrized(cls)


@pytree
class Symmetrized(FunctionClass):
    """`inner` together with its negatives."""

    inner: FunctionClass

    def bind(self, sample: Sample) -> Problem:
        if self.inner.symmetric:
            return self.inner.bind(sample)
        problem = self.inner.bind(dataclasses.replace(sample, centre=False))

        def scores() -> ScoreRange:
            lo, hi, evidence = problem.scores()
            reach = (jnp if is_traced(lo, hi) else np).maximum(-lo, hi)
            return ScoreRange(-reach, reach, evidence)

        if problem.kind != "upper" and self.inner.lower() is self.inner:
            return dataclasses.replace(problem, solver=_LargerSide(problem.solver), scores=scores)
        # These suprema bound those of F only on average, so the larger side would prove nothing.
        found = scores()
        reach = found.hi * problem.outputs**0.5
        unit, share, _ = common_unit(problem.unit, reach.max())
        solver = _Widened(problem.solver, problem.weights, share, jnp.asarray(reach / unit))
        kind = "heuristic" if found.evidence == "sampled" else problem.kind
        return dataclasses.replace(
            problem, solver=solver, unit=unit, scores=lambda: found, kind=kind, weights=None
        )

    def upper(self) -> FunctionClass:
        upper = self.inner.upper()
        return self if upper is self.inner else symmetrize(upper)

    def lower(self) -> FunctionClass:
        lower = self.inner.lower()
        return self if lower is self.inner else symmetrize(lower)

    def model(self, sample: Sample) -> Modelled:
        shown = self.inner.model(sample)
        return shown._replace(model=either_sign(shown.model))

    @property
    def symmetric(self) -> bool:
        return True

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


@pytree
class _Widened(_LargerSide):
    """R(F ∪ −F) ≤ R(F) + √(Σ m_i²) / n, where m_i = `reach` is √outputs times a bound on |f(x_i)|.

    docs/networks.md has the proof. `weights` are those that `inner` needs on its signs.
    """

    weights: Any
    share: Scalar
    reach: jax.Array

    def solve(self, signs: Signs, key: Words) -> Suprema:
        weighted = dataclasses.replace(signs, weights=self._both(signs.weights))
        found = self.inner.solve(weighted, key)
        value = self.share * (found.plus + found.minus) / 2 + self._margin(signs.weights)
        control, covariate = jax.tree.map(
            lambda v: self.share * v, (found.control, found.covariate)
        )
        return Suprema(value, value, control, found.details, covariate)

    def bounds(self, weights: Any, symmetrized: bool = False) -> dict[str, Scalar]:
        found = self.inner.bounds(self._both(weights))
        return {name: self.share * value + self._margin(weights) for name, value in found.items()}

    def _both(self, weights: Any) -> Any:
        if weights is None or self.weights is None:
            return self.weights if weights is None else weights
        return weights * self.weights

    def _margin(self, weights: Any) -> jax.Array:
        return norm(self.reach if weights is None else self.reach * weights, 2)
