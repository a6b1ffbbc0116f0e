"""`jaxrc.certify`: one bound for a whole loss class."""

import math
from typing import NamedTuple

import numpy as np

from jaxrc._certify import inequalities
from jaxrc._certify.certificate import ASSUMPTIONS, Certificate
from jaxrc._certify.given import assumed_given, parts
from jaxrc._certify.inequalities import INEQUALITIES, Inequality
from jaxrc._certify.rescaled import check_not_rescaled
from jaxrc._core.checks import interval, one_of, probability
from jaxrc._core.errors import InputError, NoProofError
from jaxrc._core.keys import Key
from jaxrc._core.results import FROM_ABOVE
from jaxrc._core.types import ArrayLike
from jaxrc._data.matrix import Source
from jaxrc._data.sample import Data, Sample
from jaxrc._data.stream import Stream
from jaxrc._engine.bind import Binding, bind
from jaxrc._engine.job import Job
from jaxrc._signs import Scheme
from jaxrc.classes._exact.kernel import Kernel
from jaxrc.classes.base import FunctionClass, ScoreRange, check_class, check_fixed, check_one_loss

_SIGN_SHARE = 0.1  # of delta, for the Monte Carlo error
_BUDGET = 5e10  # multiplications for the default estimate: a count, so no device changes it
_LEAST_DRAWS, _MOST_DRAWS = 1024, 65536
# Shares of the loss range: a computed range is rounded outward, and a proved one is wider still.
EXACT_SLACK, _OUTER_SLACK = 1e-5, 1e-3


class Complexity(NamedTuple):
    """R̂ ≤ value + allowance."""

    value: float
    allowance: float
    route: str
    blocks: int = 0


def certify(
    loss_class: FunctionClass,
    x: Data,
    y: ArrayLike | None = None,
    *,
    key: Key,
    loss_range: tuple[float, float],
    delta: float = 0.05,
    two_sided: bool = False,
    inequality: Inequality = "mcdiarmid",
    draws: int | None = None,
    signs: Scheme = "auto",
    chosen_without_sample: bool = False,
) -> Certificate:
    """Bound risk − empirical risk for every function of a class at once, with probability 1 − δ.

    Args:
        loss_class: `Finite()` with a table of losses, or `compose` or `contract` of a bounded loss
            with a class that has exact suprema or a proved bound.
        x, y, key: As for `estimate`, but concrete.
        loss_range: The least and greatest loss on the whole population. Never read it off the
            sample.
        delta: The probability with which the bound may fail, over the sample and the signs.
        two_sided: Bound the absolute value instead.
        inequality: "mcdiarmid", or the variance-aware "bousquet", which is mostly tighter. Choose
            before seeing the result.
        draws: The size of the estimate. By default it follows from the shape, and a sample too
            large for 1,024 quick draws gets a closed form instead.
        signs: Only independent blocks reduce the allowance, so "auto" enumerates or means "iid".
        chosen_without_sample: Declares that the numbers which the class holds owe nothing to this
            sample. It is needed for any beyond its radii and a formula's few constants: a centre, a
            frozen parameter, or weights that a model, a loss, a kernel or a set reads.

    Example:
        >>> errors = np.random.default_rng(0).random((2000, 20)) < 0.1
        >>> found = jaxrc.certify(jaxrc.Finite(), errors, key=0, loss_range=(0, 1), draws=1024)
        >>> round(found.gap, 2)
        0.08
    """
    lo, hi = interval("loss_range", loss_range)
    if not 0 < hi - lo < math.inf:
        raise InputError(f"loss_range must be finite with lo < hi, got {loss_range!r}")
    delta = probability("delta", delta)
    one_of("inequality", inequality, INEQUALITIES)
    check_class(loss_class)
    check_fixed(loss_class.depends_on_sample)
    binding = _bind_losses(loss_class, x, y, key)
    with binding.precision():
        given = assumed_given(loss_class, binding.sample, chosen_without_sample)
    _check_scales(loss_class, binding.sample, chosen_without_sample)
    values = binding.score_range()
    room = _overshoot(values, lo, hi)
    found, sign_delta = _complexity(binding, draws, signs, delta * _SIGN_SHARE)
    sample_delta = (delta - sign_delta) / (2 if two_sided else 1)
    deltas = {"for the Monte Carlo error": sign_delta} if sign_delta else {}
    sides = ("for the upper side", "for the lower side") if two_sided else ("for the sample",)
    width, rows, mean_square = hi - lo + 2 * room, binding.sample.rows, 1.0
    if inequality == "bousquet":
        mean_square = _mean_square(loss_class, binding, values, lo - room, width)
    complexity = (found.value + found.allowance) / width
    return Certificate(
        complexity=found.value,
        allowance=found.allowance,
        penalty=width
        * inequalities.penalty(inequality, complexity, mean_square, rows, -math.log(sample_delta)),
        delta=delta,
        deltas=deltas | dict.fromkeys(sides, sample_delta),
        two_sided=two_sided,
        inequality=inequality,
        loss_range=(lo, hi),
        rows=rows,
        route="; ".join([found.route, *binding.problem.notes]),
        blocks=found.blocks,
        assumptions=(*ASSUMPTIONS, *given),
    )


def closed_form(binding: Binding) -> Complexity:
    """The least closed form, rounded up. It is infinite if the class has none."""
    name, value = min(
        binding.closed_forms().items(), key=lambda item: item[1], default=("", math.inf)
    )
    return Complexity(_past_rounding(binding, float(value)), 0.0, f"the closed form {name!r}")


def _past_rounding(binding: Binding, value: float) -> float:
    return value * (1 + 512 * binding.epsilon)


def _bind_losses(cls: FunctionClass, x: Data, y: ArrayLike | None, key: Key) -> Binding:
    if cls.needs_loss:
        raise InputError(
            "this is a class of scores, and a certificate needs a bounded loss: "
            "pass compose(loss, cls) with a loss such as losses.ramp(), or use certify_margin"
        )
    try:
        cls = cls.upper()
    except NoProofError as error:
        raise InputError(f'a "lower" estimate cannot back a certificate, and {error}') from None
    binding = bind(cls, x, y, key=key)
    if binding.sample.traced:
        raise InputError("a certificate needs concrete inputs, so it cannot go under jit or grad")
    if binding.problem.kind not in FROM_ABOVE:
        raise InputError(
            f'a "{binding.problem.kind}" estimate cannot back a certificate '
            f"({'; '.join(binding.problem.notes)}): use a loss whose constant jaxrc.lipschitz can "
            "prove, on a class with exact suprema or a proved bound"
        )
    check_one_loss(binding.problem.values_each)
    return binding


def _check_scales(cls: FunctionClass, sample: Sample, declared: bool) -> None:
    """A Gram matrix reaches 1 once in each column. So may clipped losses, if the caller says so."""
    gram = any(isinstance(part, Kernel) and part.kernel == "precomputed" for part in parts(cls))
    check_not_rescaled(sample.x, peaks=not (gram or (cls.tabulated and declared is True)))
    if sample.y is not None:
        check_not_rescaled(sample.y, "y")


def _overshoot(values: ScoreRange, lo: float, hi: float) -> float:
    """What to widen the declared range by: a fixed share, if the values may pass it by that."""
    slack = (EXACT_SLACK if values.evidence == "exact" else _OUTER_SLACK) * (hi - lo)
    least, most = values.lo.min(), values.hi.max()
    if least < lo - slack or most > hi + slack:
        raise InputError(
            f"the losses range over [{least:.9g}, {most:.9g}] on this sample, which is outside the "
            f"loss range [{lo:g}, {hi:g}]: declare a range that holds on the whole population, or "
            "clip the loss"
        )
    return slack if least < lo or most > hi else 0.0


def _complexity(
    binding: Binding, draws: int | None, signs: Scheme, delta: float
) -> tuple[Complexity, float]:
    """A bound on R̂, and the part of delta that it spends, which depends on the shape alone."""
    problem, sample = binding.problem, binding.sample
    width = problem.width or math.prod(sample.x.shape[1:])
    affordable = _BUDGET / (problem.outputs * (width + 32) * (sample.rows + 50))
    size = int(np.clip(affordable, _LEAST_DRAWS, _MOST_DRAWS)) if draws is None else draws
    if signs == "auto":
        signs = "auto" if Job.of(binding, draws, signs).plan.exact else "iid"
    # The Monte Carlo factor is proved for the plain antithetic mean alone.
    job = Job.of(binding, draws if signs == "auto" else size, signs, control=False)
    if job.plan.exact:
        found = job.run()
        route = f"all {found.draws:,} sign vectors" if found.enumerated else found.origin
        return Complexity(_past_rounding(binding, float(found.value)), 0.0, route), 0.0
    cap = closed_form(binding)
    if draws is None and affordable < _LEAST_DRAWS and cap.value < math.inf:
        return cap, delta
    found = job.run()
    if found.signs == "none":  # draws that all agree prove nothing, so it takes what is proved
        return min(cap, Complexity(float(binding.ceiling), 0.0, "the range of the losses")), delta
    mean = _past_rounding(binding, float(found.value))
    factor = inequalities.monte_carlo_factor(found.blocks, delta)
    limit = mean * factor if factor < math.inf else math.inf
    route = f"{found.draws:,} {found.signs} draws in {found.blocks:,} independent blocks"
    if cap.value < limit:
        mean, limit, route = min(mean, cap.value), cap.value, f"{route}, capped by {cap.route}"
    return Complexity(mean, limit - mean, route, found.blocks), delta


def _mean_square(
    cls: FunctionClass, binding: Binding, values: ScoreRange, lo: float, width: float
) -> float:
    """A bound on each function's mean squared loss, after scaling the losses to [0, 1]."""
    if cls.tabulated and not isinstance(binding.sample.x, Source):
        with binding.precision():
            table = np.asarray(cls.values(binding.sample))
        parts = (
            np.square((np.float64(rows) - lo) / width).sum(0) for rows in Stream.of_array(table)
        )
        return float(np.max(sum(parts))) / len(table)
    return float(np.mean(np.square((values.hi - lo) / width)))
