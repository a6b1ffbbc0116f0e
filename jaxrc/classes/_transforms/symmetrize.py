"""The absolute-value convention, as a class."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.numerics import common_unit, norm
from jaxrc._core.pytree import pytree
from jaxrc._core.tracing import arrays_for, known
from jaxrc._core.types import Array, Scalar
from jaxrc._data.sample import Sample
from jaxrc._signs import Signs
from jaxrc.classes._search.models import either_sign
from jaxrc.classes.base import (
    FunctionClass,
    Modelled,
    PaddedTransform,
    Problem,
    ScoreRange,
    Solver,
    Suprema,
    Wrapper,
    prepare,
)

MAX_VALUES = 2**32


def symmetrize(cls: FunctionClass) -> FunctionClass:
    """F ∪ −F, whose complexity is E sup_f |(1/n) Σ σ_i f(x_i)|.

    Example:
        >>> jaxrc.estimate(jaxrc.symmetrize(jaxrc.Finite()), [[1.0, 0.0], [0.0, 1.0]], key=0)
        Estimate(0.5, unbiased, 4 exhaustive draws)
    """
    return cls if isinstance(cls, Symmetrized) else Symmetrized(cls)


@pytree
class Symmetrized(PaddedTransform):
    """`inner` together with its negatives."""

    inner: FunctionClass
    symmetric = any_law = True

    def bind(self, sample: Sample) -> Problem:
        if self.inner.symmetric:
            return prepare(self.inner, sample)
        problem = prepare(self.inner, dataclasses.replace(sample, centre=False))

        @functools.cache
        def scores() -> ScoreRange:
            lo, hi, evidence = problem.scores()
            reach = arrays_for(lo, hi).maximum(-lo, hi)
            return ScoreRange(-reach, reach, evidence)

        if problem.kind != "upper" and self.inner.lower() is self.inner:
            return dataclasses.replace(problem, solver=_LargerSide(problem.solver), scores=scores)
        # These suprema bound those of F only on average, so the larger side would prove nothing.
        reach = scores().hi * problem.outputs**0.5
        unit, share, _ = common_unit(problem.unit, known(reach.max()))
        solver = _Widened(problem.solver, share, jnp.asarray(sample.padded(reach / unit)))
        kind = "heuristic" if scores().evidence == "sampled" else problem.kind
        return dataclasses.replace(problem, solver=solver, unit=unit, scores=scores, kind=kind)

    @property
    def two_values(self) -> tuple[float, float] | None:
        values = self.inner.two_values
        return values if values and values[0] == -values[1] else None

    @property
    def tabulated(self) -> bool:
        return self.inner.tabulated

    def upper(self) -> FunctionClass:
        upper = self.inner.upper()
        return self if upper is self.inner else symmetrize(upper)

    def lower(self) -> FunctionClass:
        lower = self.inner.lower()
        return self if lower is self.inner else symmetrize(lower)

    def piecewise(self, change: Callable[[FunctionClass], FunctionClass]) -> FunctionClass:
        return self.inner.piecewise(lambda member: change(symmetrize(member)))

    def model(self, sample: Sample) -> Modelled:
        shown = self.inner.model(sample)
        return shown._replace(model=either_sign(shown.model))

    def values(self, sample: Sample, vector: bool = False) -> Array:
        values = self.inner.values(sample, vector)
        if 2 * values.size > MAX_VALUES:
            raise InputError(f"a loss of a symmetrised table is limited to {MAX_VALUES:,} values")
        xp = arrays_for(values)
        return xp.concatenate([values, -1.0 * xp.asarray(values)], 1)


@pytree
class _LargerSide(Wrapper):
    inner: Solver

    def solve(self, signs: Signs, key: Words) -> Suprema:
        found = self.inner.solve(signs, key)
        larger = jnp.maximum(found.plus, found.minus)
        return found._replace(plus=larger, minus=larger)

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        return self.inner.bounds(factors, symmetrized=True)


@pytree
class _Widened(Wrapper):
    """R(F ∪ −F) ≤ R(F) + √(Σ m_i²) / n, where m_i = `reach` is √outputs times a bound on |f(x_i)|.

    docs/networks.md has the proof, which needs only symmetric multipliers of variance 1.
    """

    inner: Solver
    share: Scalar
    reach: jax.Array

    def solve(self, signs: Signs, key: Words) -> Suprema:
        found = self.inner.solve(signs, key)
        value = self.share * (found.plus + found.minus) / 2 + self._margin(signs.factors)
        control, covariate = jax.tree.map(
            lambda v: self.share * v, (found.control, found.covariate)
        )
        return Suprema(value, value, control, found.details, covariate)

    def bounds(self, factors: Array | None, symmetrized: bool = False) -> dict[str, Scalar]:
        found = self.inner.bounds(factors)
        return {name: self.share * value + self._margin(factors) for name, value in found.items()}

    def weighted(self, factors: Array) -> Solver:
        return _Widened(self.inner.weighted(factors), self.share, self.reach * jnp.abs(factors))

    def _margin(self, factors: Array | None) -> jax.Array:
        return norm(self.reach if factors is None else self.reach * factors, 2)
