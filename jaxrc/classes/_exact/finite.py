"""A finite class, given by its values."""

import dataclasses

from jaxrc._core.pytree import pytree
from jaxrc._data.sample import Sample
from jaxrc._data.table import Source
from jaxrc.classes._exact.linear import Linear
from jaxrc.classes.base import FunctionClass, Problem, ScoreRange, in_units
from jaxrc.sets import Simplex


@pytree
class Finite(FunctionClass):
    """The functions whose values are the columns of `x`: x[i, j] = f_j(example i).

    The supremum is max_j Σ σ_i x[i, j], the same as over all mixtures of the columns.
    """

    def bind(self, sample: Sample) -> Problem:
        problem = Linear(weights=Simplex()).bind(sample)
        if isinstance(sample.x, Source):
            return problem

        def scores() -> ScoreRange:  # from the caller's own numbers, so without rounding
            return ScoreRange(
                in_units(sample.x.min(1), 1.0), in_units(sample.x.max(1), 1.0), "exact"
            )

        return dataclasses.replace(problem, scores=scores)
