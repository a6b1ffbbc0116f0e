"""A finite class, given by its values."""

import dataclasses

from jaxrc._core.errors import InputError
from jaxrc._core.pytree import pytree
from jaxrc._core.tracing import in_units
from jaxrc._core.types import Array
from jaxrc._data.matrix import Source
from jaxrc._data.sample import Sample
from jaxrc.classes._exact.linear import Linear
from jaxrc.classes.base import FunctionClass, Problem, ScoreRange
from jaxrc.sets import Simplex


@pytree
class Finite(FunctionClass):
    """The functions whose values are the columns of `x`: x[i, j] = f_j(example i).

    The supremum is max_j Σ σ_i x[i, j], the same as over all mixtures of the columns.

    Example:
        One of these two functions scores ½ unless both signs are −1, when both score −½.

        >>> jaxrc.estimate(jaxrc.Finite(), [[1.0, 0.0], [0.0, 1.0]], key=0)
        Estimate(0.25, unbiased, 4 exhaustive draws)
    """

    tabulated = takes_sources = pads = any_law = True

    def bind(self, sample: Sample) -> Problem:
        problem, x = Linear(weights=Simplex()).bind(sample), sample.x
        if isinstance(x, Source):
            return problem

        def scores() -> ScoreRange:  # from the caller's own numbers, so without rounding
            return ScoreRange(in_units(x.min(1), 1.0), in_units(x.max(1), 1.0), "exact")

        return dataclasses.replace(problem, scores=scores)

    def witness(self, sample: Sample) -> list[str | Array]:
        return ["Finite"]

    def values(self, sample: Sample, vector: bool = False) -> Array:
        if vector and len(sample.x.shape) != 3:
            raise InputError(
                "for a multi-class loss, x must have shape (examples, functions, classes), "
                f"got {sample.x.shape}"
            )
        return sample.array if vector else sample.table
