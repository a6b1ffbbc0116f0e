"""A class under a loss: the loss class itself, and its contraction bound, which need each other."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._ascent import Ascent
from jaxrc._core.checks import interval
from jaxrc._core.errors import InputError, NoProofError
from jaxrc._core.pytree import pytree, static
from jaxrc._core.results import FROM_ABOVE
from jaxrc._core.tracing import divisor, is_traced, known, require
from jaxrc._core.types import Array, Scalar
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import (
    working_dtype,
)
from jaxrc._lipschitz import Constants
from jaxrc.classes._exact.finite import Finite
from jaxrc.classes._search.loss_model import loss_model, loss_witness
from jaxrc.classes._search.solver import ascent_problem, check_ascent, settings_of
from jaxrc.classes._transforms.loss_values import table_of_losses, weighted_problem
from jaxrc.classes.base import (
    FunctionClass,
    Modelled,
    PaddedTransform,
    Problem,
    ScoreRange,
    check_class,
    prepare,
)
from jaxrc.losses import Loss, as_loss

_RANGE_SLACK = 1e-4  # computed ranges are rounded outward, which must not count as a violation


def compose(
    loss: Callable[..., Array], cls: FunctionClass, ascent: Ascent | None = None
) -> FunctionClass:
    """{(x, y) ↦ loss(f(x), y) : f in `cls`}.

    Its suprema are exact for a finite class and for one with two values, and otherwise found by
    ascent, so "lower". The loss need not be Lipschitz. A loss of one score applies to each output
    of a class with several. For a loss of a vector, a finite class's `x` has shape (examples,
    functions, classes). `ascent` replaces the steps, restarts and optimiser of the search.

    Example:
        >>> cls, x = jaxrc.compose(jaxrc.losses.hinge(), jaxrc.Finite()), [[2.0, 0.0], [0.0, 2.0]]
        >>> jaxrc.estimate(cls, x, [1, 1], key=0)
        Estimate(0.25, unbiased, 4 exhaustive draws)
    """
    check_class(cls)

    def after(inner: FunctionClass) -> Composed:
        if isinstance(inner, Composed):
            return dataclasses.replace(inner, loss=inner.loss.then(loss))
        return Composed(as_loss(loss), inner)

    composed = cls.lower().piecewise(after)
    return composed if ascent is None else composed.with_ascent(check_ascent(ascent))


@pytree
class Composed(PaddedTransform):
    """`loss` after the functions of `inner`."""

    loss: Loss
    inner: FunctionClass
    takes_sources = False
    any_law = True

    def bind(self, sample: Sample) -> Problem:
        if self.tabulated:
            return Finite().bind(dataclasses.replace(sample, x=self.values(sample)))
        if self._only_weights:
            return weighted_problem(self.loss, self.inner, sample)
        problem = ascent_problem(self.model(sample), sample)

        def scores() -> ScoreRange:
            extent = self.loss.extent(sample.rows, sample.y)
            return problem.scores() if extent is None else ScoreRange(*extent, "proved")

        return dataclasses.replace(problem, scores=scores)

    @property
    def tabulated(self) -> bool:
        return self.inner.tabulated

    @property
    def last_loss(self) -> Loss:
        return self.loss

    def upper(self) -> FunctionClass:
        upper = self.inner.upper()
        exact = self.tabulated or (self._only_weights and upper is self.inner)
        return self if exact else contract(self.loss, upper)

    def model(self, sample: Sample) -> Modelled:
        return loss_model(self.loss, self.inner.model(sample), sample)

    def values(self, sample: Sample, vector: bool = False) -> Array:
        if vector:
            raise InputError("a multi-class loss takes a vector of scores, so it must come first")
        return table_of_losses(self.loss, self.inner.values(sample, self.loss.is_vector), sample)

    def witness(self, sample: Sample) -> list[str | Array]:
        if self.tabulated:
            return FunctionClass.witness(self, sample)
        return [*super().witness(sample), loss_witness(self.loss, sample.y)]

    def with_ascent(self, ascent: Ascent) -> "Composed":
        return _Searched(self.loss, self.inner, ascent)

    def wants_float64(self, rows: int) -> bool:
        # Nothing is known about how a loss answers to rescaling or shifting.
        return self.inner.wants_float64(rows) or not (self.tabulated or self._only_weights)

    @property
    def _only_weights(self) -> bool:
        return self.inner.two_values is not None and not self.loss.is_vector


@pytree
class _Searched(Composed):
    """A loss class with settings of its own for the search."""

    ascent: Ascent = static()

    def model(self, sample: Sample) -> Modelled:
        return super().model(sample)._replace(ascent=self.ascent)

    def witness(self, sample: Sample) -> list[str | Array]:
        return [*super().witness(sample), settings_of(self.ascent)]


def contract(
    loss: Callable[..., Array], cls: FunctionClass, score_range: tuple[float, float] | None = None
) -> "Contracted":
    """A bound on the complexity of `compose(loss, cls)`: that of {(L_i f(x_i))_i : f in `cls`}.

    L_i is the Lipschitz constant of example i's loss on every score that the class can give it.
    A loss of a vector of scores costs a further √2 (Maurer). Estimates are "upper" if the range,
    the constants and the complexity of `cls` are all proved, and otherwise "heuristic".

    Args:
        loss: A `Loss`, or a function of a score, or of a score and a label.
        cls: The scores. One that is solved by ascent gives way to its proved bound, if any.
        score_range: What the caller expects of the scores. A class that goes outside it is refused,
            or gives NaN under a trace. For a black box it replaces the sampled range.

    Example:
        >>> cls, x = jaxrc.contract(jaxrc.losses.hinge(), jaxrc.Finite()), [[2.0, 0.0], [0.0, 2.0]]
        >>> found = jaxrc.estimate(cls, x, [1, 1], key=0)
        >>> round(found.value, 2), found.kind
        (0.5, 'upper')
    """
    loss = as_loss(loss)
    if score_range is not None:
        score_range = interval("score_range", score_range)
    elif isinstance(cls, Contracted):  # one constant for the chain is tighter than a product
        return Contracted(cls.loss.then(loss), cls.inner, cls.score_range)
    return Contracted(loss, cls, score_range)


@pytree
class Contracted(PaddedTransform):
    """Stands for `loss` after `inner`: it has that range of values and a complexity no smaller."""

    loss: Loss
    inner: FunctionClass
    score_range: tuple[float, float] | None = static(default=None)
    any_law = True  # by Sudakov and Fernique's comparison

    def bind(self, sample: Sample) -> Problem:
        try:
            upper = self.inner.upper()
        except NoProofError:
            upper = self.inner
        if upper is self.inner:
            return self._contracted(prepare(upper, sample), sample)
        try:
            return self._contracted(prepare(upper, sample), sample)
        except InputError as error:  # the class itself may do, and raises again for a bad input
            found = self._contracted(prepare(self.inner, sample), sample)
            return dataclasses.replace(found, notes=(*found.notes, f"nothing is proved: {error}"))

    def _contracted(self, problem: Problem, sample: Sample) -> Problem:
        scores, within = self._scores(problem)
        classes = problem.values_each if self.loss.is_vector else None
        loss = self.loss.after(earlier) if (earlier := self.inner.last_loss) else self.loss
        found = loss.constants(scores.lo, scores.hi, sample.y, classes=classes)
        dtype = working_dtype(sample.x.dtype)
        largest = self._largest(found.constants, scores, dtype) * within
        factors = (found.constants / divisor(largest)).astype(dtype)
        proved = found.evidence == "proved" and scores.evidence != "sampled"
        return dataclasses.replace(
            problem,
            solver=problem.solver.weighted(sample.padded(factors)),
            unit=problem.unit * largest * (2**0.5 if classes else 1),
            scores=lambda: ScoreRange(found.lo, found.hi, "proved" if proved else "sampled"),
            kind="upper" if proved and problem.kind in FROM_ABOVE else "heuristic",
            pooled=problem.pooled or self.loss.is_vector,
            details=problem.details | _figures(scores, found, largest),
            notes=(*problem.notes, *self._evidence(problem, scores, found)),
        )

    def _scores(self, problem: Problem) -> tuple[ScoreRange, Scalar]:
        """The range to prove constants on, and 1 if it keeps to the declared one."""
        scores = problem.scores()
        if self.score_range is None:
            return scores, 1.0
        lo, hi = self.score_range
        least, most = scores.lo.min(), scores.hi.max()
        within = require(
            (least >= lo - _RANGE_SLACK * abs(lo)) & (most <= hi + _RANGE_SLACK * abs(hi)),
            lambda: (
                f"the class's scores range over [{least:.6g}, {most:.6g}], which goes outside "
                f"the declared score_range [{lo:g}, {hi:g}]"
            ),
        )
        if scores.evidence == "sampled":
            scores = scores._replace(lo=0 * scores.lo + lo, hi=0 * scores.hi + hi)
        return scores, within

    def _largest(self, constants: Array, scores: ScoreRange, dtype: np.dtype) -> Scalar:
        """The largest constant, if the solver can work with them all."""
        largest, widths = constants.max(), scores.hi - scores.lo
        # The solver's unit comes from the widest row, even if the loss is flat on that row.
        with np.errstate(invalid="ignore"):
            counted = (constants / divisor(largest) * widths).max()
        lost = (counted > 0) & (counted < 1e7 * float(np.finfo(dtype).tiny) ** 0.5 * widths.max())
        if is_traced(largest):
            return jnp.where(jnp.isfinite(constants).all() & ~lost, largest, jnp.nan)
        if not np.isfinite(largest):
            raise NoProofError(f"the slope of {self.loss.name} overflows on the class's scores")
        if lost:
            raise NoProofError(
                f"row {int(widths.argmax())} has scores so much larger than the rows on which "
                f"{self.loss.name} varies that {dtype} would lose those; remove it or clip x"
            )
        return float(largest)

    def _evidence(self, problem: Problem, scores: ScoreRange, found: Constants) -> list[str]:
        constants = f"the constants of {self.loss.name} are {found.evidence}"
        if found.reason:
            constants += f" only: {found.reason}"
        elif found.check is not None:
            constants += ", and checked against sampled secants"
        notes = [f"the range of the scores is {scores.evidence}", constants]
        return notes + ["the constants multiply a lower estimate"] * (problem.kind == "lower")

    def upper(self) -> FunctionClass:
        upper = self.inner.upper()
        return self if upper is self.inner else dataclasses.replace(self, inner=upper)

    def lower(self) -> FunctionClass:
        return compose(self.loss, self.inner)

    def model(self, sample: Sample) -> Modelled:
        return self.lower().model(sample)

    def witness(self, sample: Sample) -> list[str | Array]:
        declared = [step.declared for step in self.loss.steps if step.declared is not None]
        own = (f"{self.score_range} {declared}", loss_witness(self.loss, sample.y))
        return [*super().witness(sample), *own]

    @property
    def last_loss(self) -> Loss:
        earlier = self.inner.last_loss
        return earlier.then(self.loss) if earlier else self.loss


def _figures(scores: ScoreRange, found: Constants, largest: Scalar) -> dict[str, Scalar]:
    figures = {"score_min": scores.lo.min(), "score_max": scores.hi.max(), "lipschitz": largest}
    if found.check is not None:
        figures["lipschitz_sampled"] = found.check.sampled
    return jax.tree.map(known, figures)
