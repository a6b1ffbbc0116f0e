"""From the caller's arguments to a class that is bound to checked data."""

import contextlib
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.device import keep_scratch_memory
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key, key_words
from jaxrc._core.pytree import is_staging, is_traced
from jaxrc._core.types import Scalar
from jaxrc._data.sample import Sample, as_array, as_labels, column_names
from jaxrc._data.scaling import float64_if, host_peak, working_dtype
from jaxrc._data.table import Source
from jaxrc.classes.base import FunctionClass, Problem, ScoreRange, check_class


@dataclasses.dataclass(frozen=True)
class Bound:
    """A problem with its sample. `unit` turns the solver's sums into means over examples."""

    problem: Problem
    sample: Sample
    unit: Scalar
    columns: tuple[str, ...] | None
    float64: bool

    def precision(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which the solver has to run."""
        return float64_if(self.float64)

    @property
    def epsilon(self) -> float:
        """The machine epsilon of the solver's arithmetic."""
        with self.precision():
            return float(np.finfo(working_dtype(self.sample.x.dtype)).eps)

    def rounding(self, value: Any) -> Any:
        """The allowance for floating-point error in a result of this size."""
        return 4 * self.epsilon * abs(value)

    def closed_forms(self) -> dict[str, Scalar]:
        """Upper bounds on the mean of the suprema that take no draws, by name."""
        with self.precision():
            found = self.problem.solver.bounds(self.problem.weights)
        traced = is_traced(found)
        return {name: self.unit * (v if traced else float(v)) for name, v in found.items()}

    def score_range(self) -> ScoreRange:
        """The values that the class can give each example."""
        with self.precision():
            return self.problem.scores()

    def check_finite(self, result: Any) -> None:
        """Refuse a concrete result that is not finite."""
        if is_traced(result) or np.isfinite(result).all():
            return
        if np.isnan(result).any() and np.isfinite(self.unit):
            raise InputError(self.problem.failure)
        raise InputError("the complexity overflows float64: rescale the data or the radius")


def make_sample(
    cls: FunctionClass, x: Any, y: Any, key: Key = 0, mask: Any = None, centre: bool = False
) -> tuple[Sample, Any]:
    """The checked sample, and the mask as booleans or None.

    Masked rows may hold anything, so each is replaced by the first row that counts.
    """
    check_class(cls)
    keep_scratch_memory()
    words, x = key_words(key), as_array("x", x)
    y = None if y is None else as_labels("y", y, x.shape[0])
    if mask is not None:
        mask = as_labels("mask", mask, x.shape[0])
        if not is_traced(mask) and not (np.isin(mask, (0, 1)).all() and mask.any()):
            raise InputError("mask must hold only True and False, and at least one True")
        xp, mask = jnp if is_traced(mask) else np, mask != 0
        rows = xp.where(mask, xp.arange(len(mask)), xp.argmax(mask))
        x = Sample(x, y, words, False, centre).array
        x = cls.take(jnp.asarray(x) if xp is jnp else x, rows)
        y = None if y is None else (jnp.asarray(y) if xp is jnp else y)[rows]
    if y is not None and not is_traced(y):
        host_peak(y, name="y")
    traced = is_traced(cls, x, y, words, mask) or is_staging()
    return Sample(x, y, words, traced, centre), mask


def bind(
    cls: FunctionClass,
    x: Any,
    y: Any,
    *,
    key: Key,
    mask: Any = None,
    single: bool = False,
    traced: bool = False,
) -> Bound:
    """Bind `cls` to the data, for `single` suprema or for their mean over σ and −σ.

    Single suprema keep the rows' offsets, so they need all the digits that the data has.
    `traced` says that something besides these arguments is.
    """
    sample, mask = make_sample(cls, x, y, key, mask, centre=not single)
    sample = dataclasses.replace(sample, traced=True) if traced else sample
    wide = sample.x.dtype.itemsize >= 8 and not (sample.traced or isinstance(sample.x, Source))
    float64 = wide and cls.wants_float64(1 if single else sample.rows)
    with float64_if(float64):
        problem = cls.bind(sample)
    rows, weights = sample.rows, problem.weights
    if mask is not None:
        weights = mask * (np.float32(1) if weights is None else weights)
        rows = mask.sum() if is_traced(mask) else int(mask.sum())
    with float64_if(float64):
        problem = dataclasses.replace(problem, weights=jax.device_put(weights))
    return Bound(problem, sample, problem.unit / rows, column_names(x), float64)
