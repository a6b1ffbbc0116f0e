"""From the caller's arguments to a class that is bound to checked data."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key, key_words
from jaxrc._core.tracing import arrays_for, is_staging, is_traced, known, magnitude
from jaxrc._core.types import Array, ArrayLike, Scalar
from jaxrc._data.matrix import Source
from jaxrc._data.padding import LEAST_ROWS, grid_rows
from jaxrc._data.sample import Data, Sample, as_array, as_labels, column_names
from jaxrc._data.scaling import TooCoarseError, float64_if, host_peak, is_wide, working_dtype
from jaxrc._data.stream import worth_streaming
from jaxrc._signs import RADEMACHER, Law, LawName, law_named
from jaxrc.classes.base import FunctionClass, Problem, ScoreRange, check_class, prepare

_MOST_FETCHED = 2**20  # numbers that come back from the device to be padded


@dataclasses.dataclass(frozen=True)
class Binding:
    """A problem with its sample, of which `counted` rows are not masked.

    `law` is the one that was asked for, and `drawn` the one that the solver gets.
    """

    cls: FunctionClass
    problem: Problem
    sample: Sample
    counted: Scalar
    columns: tuple[str, ...] | None
    float64: bool
    law: Law = RADEMACHER
    drawn: Law = RADEMACHER

    @property
    def proved(self) -> bool:
        """Whether the solver's controls and closed forms hold for what is drawn."""
        return self.drawn == RADEMACHER or self.problem.any_law

    @property
    def unit(self) -> Scalar:
        """Turns the solver's sums into means over examples."""
        return self.problem.unit / self.counted

    def precision(self) -> contextlib.AbstractContextManager[object]:
        """The context in which the solver has to run."""
        return float64_if(self.float64)

    @property
    def epsilon(self) -> float:
        """The machine epsilon of the solver's arithmetic."""
        with self.precision():
            return float(np.finfo(working_dtype(self.sample.x.dtype)).eps)

    def rounding(self, value: Scalar) -> Scalar:
        """The allowance for floating-point error in a result of this size."""
        return 4 * self.epsilon * magnitude(value)

    def batch(self, size: int) -> int:
        """How many blocks of `size` draws to solve at once."""
        signs = size * self.sample.height * self.problem.outputs
        return self.problem.solver.batch(size) or profile().spelled_batch(signs)

    def calls[T](
        self, call: Callable[[int, int], T], first: int, stop: int, step: int
    ) -> Iterator[T]:
        """The host's loop: `call` on the pieces that multiples of `step` cut a range into.

        Each result is waited for, so that Ctrl-C is never kept waiting for more than one.
        """
        for start in range(first - first % step, max(stop, first + 1), step):
            with self.precision():
                found = call(max(start, first), min(start + step, stop))
            yield jax.block_until_ready(found)

    def in_units(self, parts: Iterator[np.ndarray]) -> np.ndarray:
        """Suprema from the solver as one float64 array of means over examples."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.concatenate(list(map(np.ravel, parts)), dtype=np.float64) * self.unit

    def closed_forms(self) -> dict[str, Scalar]:
        """Upper bounds on the mean of the suprema that take no draws, by name."""
        with self.precision():
            found = self.problem.solver.bounds(None) if self.proved else {}
        return {name: self.unit * known(value) for name, value in found.items()}

    def score_range(self) -> ScoreRange:
        """The values that the class can give each example."""
        with self.precision():
            return self.problem.scores()

    @functools.cached_property
    def ceiling(self) -> Scalar:
        """Half the mean width of the class's values, which no complexity passes; or infinity."""
        problem, sample = self.problem, self.sample
        try:
            with self.precision():
                if problem.kind == "lower":
                    with contextlib.suppress(InputError):
                        problem = prepare(self.cls.upper(), sample)
                if problem.kind == "lower" and self.cls.needs_loss and not self.cls.two_values:
                    return math.inf  # sampling its scores would take long, and prove nothing
                lo, hi, evidence = problem.scores()
        except InputError:
            return math.inf
        kept = True if sample.kept is None else sample.kept
        xp = arrays_for(lo, hi, kept)
        width = known(xp.mean(xp.asarray(hi - lo), where=xp.asarray(kept)))
        found = problem.values_each * self.law.size * width / 2
        return math.inf if evidence == "sampled" else found + self.rounding(found)

    def check_finite(self, result: Array | Scalar) -> None:
        """Refuse a concrete result that is not finite."""
        if is_traced(result) or np.isfinite(result).all():
            return
        if np.isnan(result).any() and np.isfinite(self.unit):
            raise InputError(self.problem.failure)
        raise InputError("the complexity overflows float64: rescale the data or the radius")


def make_sample(
    cls: FunctionClass,
    x: Data,
    y: ArrayLike | None,
    key: Key = 0,
    mask: ArrayLike | None = None,
    centre: bool = False,
) -> tuple[Sample, Array | None]:
    """The checked sample, and the mask as booleans or None.

    Masked rows may hold anything, so each is replaced by the first row that counts.
    """
    check_class(cls)
    data, kept = as_array("x", x), None
    labels = None if y is None else as_labels("y", y, data.shape[0])
    sample = Sample(data, labels, key_words(key), False, centre)
    if mask is not None:
        kept = as_labels("mask", mask, sample.rows)
        if not is_traced(kept) and not (np.isin(kept, (0, 1)).all() and kept.any()):
            raise InputError("mask must hold only True and False, and at least one True")
        xp, kept = arrays_for(kept), kept.astype(bool)
        rows = xp.where(kept, xp.arange(len(kept)), xp.argmax(kept))
        data, labels = jax.tree.map(arrays_for(kept, data, labels).asarray, (sample.array, labels))
        data, labels = cls.take(data, rows), None if labels is None else labels[rows]
    if isinstance(labels, np.ndarray):
        host_peak(labels, name="y")
    traced = is_traced(cls, data, labels, sample.key, kept) or is_staging()
    return dataclasses.replace(sample, x=data, y=labels, traced=traced, kept=kept), kept


def bind(
    cls: FunctionClass,
    x: Data,
    y: ArrayLike | None,
    *,
    key: Key,
    mask: ArrayLike | None = None,
    single: bool = False,
    traced: bool = False,
    law: LawName = "rademacher",
    pad: bool = True,
) -> Binding:
    """Bind `cls` to the data, for `single` suprema or for their mean over σ and −σ.

    Single suprema keep the rows' offsets, so they need all the digits that the data has.
    `traced` says that something besides these arguments is. Without `pad`, the rows are not padded.
    """
    asked = drawn = law_named(law)
    sample, kept = make_sample(cls, _whole(x), _whole(y), key, _whole(mask), centre=not single)
    traced |= sample.traced
    wide = is_wide(sample.x.dtype) and not traced
    float64 = wide and not isinstance(sample.x, Source)
    float64 = float64 and cls.wants_float64(1 if single else sample.rows)
    sample = dataclasses.replace(sample, traced=traced)
    sample = _on_grid(cls, sample) if pad else sample
    try:
        with float64_if(float64):
            problem = prepare(cls, sample)
    except TooCoarseError:
        with float64_if(float64 := wide):
            problem = prepare(cls, sample)
    with float64_if(float64):
        if asked != RADEMACHER and problem.kind == "upper" and not (problem.any_law or single):
            problem, drawn = _converted(problem, sample.rows), RADEMACHER
        if kept is not None:
            solver = problem.solver.weighted(sample.padded(kept.astype(np.float32)))
            problem = dataclasses.replace(problem, solver=solver)
    # A user's function may read a value that is being differentiated.
    sample = dataclasses.replace(sample, traced=traced or is_traced(problem.solver))
    counted = sample.rows if kept is None else known(kept.sum().astype(float))
    return Binding(cls, problem, sample, counted, column_names(x), float64, asked, drawn)


def _whole(data: Any) -> Any:
    """`data` on every device, if its type spreads it over a mesh. Solvers index rows freely."""
    spread = isinstance(data, jax.Array) and any((sharding := jax.typeof(data).sharding).spec)
    return jax.sharding.reshard(data, sharding.update(spec=jax.P())) if spread else data


def _on_grid(cls: FunctionClass, sample: Sample) -> Sample:
    """The sample with the rows that its programs are compiled for, where that is nearly free.

    Padding happens on the host, in the one copy that takes a table to the device. A table that is
    there already stays as it is, unless it is small and the class does more than multiply it.
    """
    x = sample.x
    if sample.traced or not cls.pads or isinstance(x, Source) or sample.rows < LEAST_ROWS:
        return sample
    if isinstance(x, jax.Array) and (cls.takes_sources or x.committed or x.size > _MOST_FETCHED):
        return sample
    if worth_streaming(x):
        return sample
    return dataclasses.replace(sample, x=np.asarray(x), grid=grid_rows(sample.rows))


def _converted(problem: Problem, rows: int) -> Problem:
    """A bound for Gaussians from one for signs: G ≤ E max |g_i| · R, by contraction."""
    factor = math.sqrt(2 * math.log(2 * rows * problem.outputs))
    note = f"the bound is proved for signs, so for Gaussians it is multiplied by {factor:.3g}"
    return dataclasses.replace(problem, unit=problem.unit * factor, notes=(*problem.notes, note))
