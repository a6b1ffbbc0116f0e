"""How large a matrix of weights can be, in each of the norms that bound a network."""

import math
from typing import NamedTuple

from jaxrc._core.tracing import arrays_for, divisor, held, known
from jaxrc._core.types import Array, Scalar


class Norms(NamedTuple):
    """Upper bounds for a matrix with one row for each unit.

    Attributes:
        entry: On any entry.
        row: On the Euclidean norm of any row.
        operator: On the largest singular value.
        frobenius: On the Euclidean norm of all the entries.
        row_l1: On the L1 norm of any row.
        rows_l1: On the Euclidean norm of the rows' L1 norms.
    """

    entry: Scalar = math.inf
    row: Scalar = math.inf
    operator: Scalar = math.inf
    frobenius: Scalar = math.inf
    row_l1: Scalar = math.inf
    rows_l1: Scalar = math.inf

    @classmethod
    def of(cls, matrix: Array) -> "Norms":
        """Those of one matrix."""
        xp = arrays_for(matrix)
        peak = divisor(known(held(xp.abs(matrix).max())))
        unit = xp.asarray(matrix, float) / peak
        squares, sums = (unit * unit).sum(1) + 1e-30, xp.abs(unit).sum(1) + 1e-15
        operator = xp.linalg.norm(unit, 2) if min(unit.shape) > 1 else squares.sum() ** 0.5
        found = (xp.abs(unit).max(), squares.max() ** 0.5, operator, squares.sum() ** 0.5)
        return cls(*found, sums.max(), xp.linalg.norm(sums)).times(peak)

    def times(self, factor: Scalar) -> "Norms":
        """For the matrices multiplied by a number that is not negative."""
        return Norms(*(known(factor * each) for each in self))

    def plus(self, other: "Norms") -> "Norms":
        """For the sum of two matrices."""
        return Norms(*(a + b for a, b in zip(self, other, strict=True)))

    def completed(self, units: int, inputs: int) -> "Norms":
        """Each bound, or what the others imply for a matrix of this shape if that is less."""
        xp = arrays_for(self)

        def least(*bounds: Scalar) -> Scalar:
            return known(xp.min(xp.asarray(bounds)))

        entry, row, operator, frobenius, row_l1, rows_l1 = self
        row = least(row, operator, frobenius, row_l1, rows_l1, inputs**0.5 * entry)
        row_l1 = least(row_l1, rows_l1, inputs**0.5 * row)
        by_operator = min(units, inputs) ** 0.5 * operator
        frobenius = least(frobenius, rows_l1, units**0.5 * row, by_operator)
        rows_l1 = least(rows_l1, units**0.5 * row_l1, inputs**0.5 * frobenius)
        return Norms(least(entry, row), row, least(operator, frobenius), frobenius, row_l1, rows_l1)
