"""A finite class, given by its values."""

from jaxrc._data.sample import Sample
from jaxrc._pytree import pytree
from jaxrc.classes.base import FunctionClass, Problem
from jaxrc.classes.linear import Linear
from jaxrc.sets import Simplex


@pytree
class Finite(FunctionClass):
    """The functions whose values are the columns of `x`: x[i, j] = f_j(example i).

    The supremum is max_j Σ σ_i x[i, j], the same as over all mixtures of the columns.
    """

    def bind(self, sample: Sample) -> Problem:
        return Linear(weights=Simplex()).bind(sample)
