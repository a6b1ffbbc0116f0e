"""Lipschitz constants and the evidence for them, on one range or on one range per example."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.errors import InputError, NoProofError
from jaxrc._core.pytree import pytree, static
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Array, ArrayLike
from jaxrc._lipschitz.interval import point
from jaxrc._lipschitz.pointwise import check_pointwise
from jaxrc._lipschitz.program import Program, TracedFunctionError, label_use
from jaxrc._lipschitz.rules import NoRuleError
from jaxrc._lipschitz.sample import steepens, survey
from jaxrc._lipschitz.subdivide import Bounds, bound, spread
from jaxrc._lipschitz.table import look_up

_FEW_ROWS = 32  # proved one by one; more go through a table
_RETRIED_ROWS = 2048  # of those that the table leaves without a bound
# A constant such as 0.1 may enter the function rounded to float32, and is not wrong for that.
_DECLARED_SLACK = 1e-6

type Evidence = Literal["proved", "declared", "sampled"]


@pytree
class Lipschitz:
    """What is known of the least L with |fn(s) − fn(t)| ≤ L·|s − t|: sampled ≤ L ≤ proved.

    Attributes:
        proved: An upper bound, or inf where there is no proof.
        sampled: The steepest secant that was found, less what rounding could have added.
        scores: The ends of that secant.
        label: Its label, if the function takes one.
        reason: Why there is no proof; empty if there is one.
        unbounded: Whether the function was seen to have no finite constant: it jumps, its slope
            keeps growing, or it is undefined. False where only the proof is missing.
    """

    proved: float
    sampled: float
    scores: tuple[float, float]
    label: float | None = None
    reason: str = static(default="")
    unbounded: bool = static(default=False)

    def secant(self) -> str:
        """The steepest secant, in words."""
        label = "" if self.label is None else f" at the label {self.label:g}"
        return f"{self.sampled:.6g} between the scores {self.scores[0]} and {self.scores[1]}{label}"

    def __str__(self) -> str:
        verdict = "no finite constant" if self.unbounded else "not proved"
        first = f"{verdict}: {self.reason}" if self.reason else f"proved: {self.proved:.6g}"
        return f"{first}\nsampled: {self.secant()}"


@pytree
class Constants:
    """One Lipschitz constant for each example.

    Attributes:
        constants: Shape (n,). Under a trace: inf where nothing finite is proved, NaN for bad input.
        lo, hi: Shape (n,). An outer range of the function's values; a sampled one if not proved.
        evidence: The weakest support of any constant.
        reason: Why that is not a proof.
        check: The proof and the secants behind the largest constant. None under a trace, where
            nothing is sampled, and for closed forms.
    """

    constants: Array
    lo: Array
    hi: Array
    evidence: Evidence = static(default="proved")
    reason: str = static(default="")
    check: Lipschitz | None = None


def lipschitz(
    fn: Callable[..., ArrayLike], interval: tuple[float, float], labels: ArrayLike | None = None
) -> Lipschitz:
    """Prove and sample the Lipschitz constant of fn(score) or fn(score, label) in the score.

    The proof is by interval arithmetic on the function's forward jaxpr, read as a formula over the
    real numbers.

    Args:
        fn: A JAX function of one score, or a `Loss`.
        interval: (lo, hi), concrete; either may be infinite.
        labels: A label or an array of them. The constant then holds for each.

    Example:
        >>> found = jaxrc.lipschitz(lambda s: s**2, (-1, 3))
        >>> found.sampled <= 6 <= found.proved < 6.1
        True
    """
    if is_traced(interval, labels):
        raise InputError("lipschitz needs a concrete interval and labels, not traced ones")
    if np.shape(interval) != (2,):
        raise InputError(f"the interval must be two numbers (lo, hi), not {interval!r}")
    if labels is not None:
        labels = np.unique(labels)
    if hasattr(fn, "scalar_form"):
        fn, labels = fn.scalar_form(labels)
    elif (use := label_use(fn)) == "required" and labels is None:
        raise InputError("the function takes a label: pass labels")
    elif use == "unused" or labels is None:
        check_pointwise(fn, labelled=False)
        unary, labels = fn, None
        fn = lambda score, _: unary(score)  # noqa: E731
    else:
        check_pointwise(fn, labelled=True)
    lo, hi = (np.full(1 if labels is None else np.size(labels), end) for end in interval)
    ranges = checked_ranges(lo, hi, labels)
    return _examine(Program(fn, getattr(ranges[2], "dtype", None)), *ranges)[1]


def checked_ranges(
    lo: ArrayLike, hi: ArrayLike, labels: ArrayLike | None
) -> tuple[Array, Array, Array | None]:
    """Arrays of shape (n,), with the ranges in float64 unless something is traced."""
    # Under `grad` alone this leaves concrete arrays, which then take the concrete path.
    lo, hi, labels = jax.tree.map(_without_gradient, (lo, hi, labels))
    if not is_traced(labels) and labels is not None:
        labels = np.asarray(labels)
        if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all():
            raise InputError("labels must be finite numbers")
    if is_traced(lo, hi, labels):
        lo, hi = jnp.asarray(lo, float), jnp.asarray(hi, float)
    else:
        lo, hi = np.asarray(lo, np.float64), np.asarray(hi, np.float64)
    shapes = [array.shape for array in (lo, hi, labels) if array is not None]
    if len(set(shapes)) > 1 or lo.ndim != 1 or not lo.size:
        raise InputError(f"ranges and labels must share one shape (n,) with n ≥ 1, not {shapes}")
    if isinstance(lo, np.ndarray) and not np.all(is_range(lo, hi)):
        raise InputError("a score range needs lo ≤ hi, no NaN, and a real number inside")
    return lo, hi, labels


def _without_gradient(array: Array) -> Array:
    return jax.lax.stop_gradient(array) if is_traced(array) else array


def is_range(lo: Array, hi: Array) -> Array:
    """Where [lo, hi] holds a real number."""
    return (lo <= hi) & (lo < np.inf) & (hi > -np.inf)


def per_example(
    fn: Callable[..., ArrayLike],
    lo: Array,
    hi: Array,
    labels: Array | None,
    declared: float | None,
    *,
    traced: bool,
) -> Constants:
    """The constant of fn(·, labels[i]) on [lo[i], hi[i]], for ranges that were checked.

    A proof is used where there is one, else the declared constant, else the steepest secant.
    Refuses a function without a finite constant, and a declared one that a secant refutes.
    """
    try:
        program = Program(fn, getattr(labels, "dtype", None))
        if traced:
            slopes, low, high = look_up(program, lo, hi, labels, traced=True)
            return Constants(slopes, low, high)
    except (NoRuleError, TracedFunctionError) as error:
        reason = _no_rule(error) if isinstance(error, NoRuleError) else str(error)
        if declared is None:
            raise NoProofError(
                f"{reason}; and nothing can be sampled under a trace, so declare a constant with "
                "Loss(fn, lipschitz=...)"
            ) from None
        unknown = jnp.full(lo.shape, jnp.inf)
        return Constants(jnp.full(lo.shape, declared), -unknown, unknown, "declared", reason)

    (slopes, low, high), check = _examine(program, lo, hi, labels)
    if declared is not None and check.sampled > declared * (1 + _DECLARED_SLACK):
        raise InputError(
            f"the declared Lipschitz constant {declared:g} is wrong: the slope is {check.secant()}"
        )
    if check.unbounded:
        raise NoProofError(f"the loss has no finite Lipschitz constant: {check.reason}")
    if not check.reason:
        return Constants(slopes, low, high, check=check)
    slopes = np.where(slopes < np.inf, slopes, check.sampled if declared is None else declared)
    evidence: Evidence = "sampled" if declared is None else "declared"
    return Constants(slopes, low, high, evidence, check.reason, check)


def _no_rule(error: NoRuleError) -> str:
    return f"there is no interval rule for {error}"


def _prove(program: Program, lo: np.ndarray, hi: np.ndarray, labels: np.ndarray) -> Bounds:
    return bound(program, spread(lo, hi, max(1024 // len(lo), 8)), point(labels))


def _examine(
    program: Program, lo: Array, hi: Array, given: Array | None
) -> tuple[Array, Lipschitz]:
    """Rows of slope bound, lowest and highest value, and the verdict on the largest bound."""
    labels = np.broadcast_to(0.0, lo.shape) if given is None else given

    def some(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.asarray(lo[rows]), np.asarray(hi[rows]), np.asarray(labels[rows], np.float64)

    try:
        if len(lo) <= _FEW_ROWS:
            result, rows = np.empty((3, len(lo))), np.arange(len(lo))
        else:
            # A cell of the grid reaches past the ends of a range, perhaps to a pole outside it.
            result = np.asarray(look_up(program, lo, hi, given, traced=False))
            rows = np.flatnonzero(result[0] == np.inf)[:_RETRIED_ROWS]
            rows = rows if len(rows) else result[0].argmax(keepdims=True)
        found = _prove(program, *some(rows))
    except NoRuleError as error:
        result = np.repeat([[np.inf], [-np.inf], [np.inf]], len(lo), axis=1)
        extremes = [pick(array) for array in (lo, hi, labels) for pick in (np.argmin, np.argmax)]
        rows = np.unique([*extremes, *np.linspace(0, len(lo) - 1, 250).astype(int)])
        seen = survey(program, *some(rows), None, zooms=6)
        reason, refusal = _no_rule(error), seen.refusal
        if np.isfinite([lo, hi]).all():
            result[1], result[2] = np.fmin.reduce(seen.lo), np.fmax.reduce(seen.hi)
        row = rows[seen.slopes.argmax()]
        refusal = refusal or _growth(program, seen.steepest.scores[0], *some(row))
    else:
        result[:, rows] = found.slope, found.lo, found.hi
        worst = np.lexsort((found.slope, found.jump))[::-1][
            : 1 + 63 * (found.slope.max() == np.inf)
        ]
        hints = np.stack([found.a, found.b], axis=1)[worst]
        open_ended = result[0].max() == np.inf
        seen = survey(program, *some(rows[worst]), hints, zooms=4 if open_ended else 1)
        reason, refusal = "", ""
        if open_ended:
            at = hints[0, np.abs(hints[0]).argmax()]
            reason = f"interval arithmetic gives no bound near s = {at:.6g}"
            if abs(at) > 1e15:
                reason = "interval arithmetic gives no bound for huge scores; try a bounded range"
            refusal = seen.refusal or _growth(program, at, *some(rows[worst[0]]))
            if jump := found.jump[worst[0]]:
                refusal = f"a jump of {jump:.3g} at s = {at if abs(at) > 1e-300 else 0:.6g}"
                refusal += "" if given is None else f" for the label {labels[rows[worst[0]]]:g}"
    slope, scores, label = seen.steepest
    if reason and not refusal and slope > 1e300:
        refusal = f"the slope overflows float64 near s = {scores[0]:.6g}; bound the scores"
    return result, Lipschitz(
        float(result[0].max()),
        slope,
        scores,
        None if given is None else label,
        refusal or reason,
        bool(refusal),
    )


def _growth(program: Program, near: float, *row: np.ndarray) -> str:
    """Why there is no finite constant, if secants show a slope that grows without bound."""
    lo, hi, label = map(float, row)
    for end in (hi, lo):
        if np.isinf(end) and steepens(program, end, lo, hi, label):
            return f"an unbounded slope on an unbounded range, as s → {end}; bound the scores"
    near = near if abs(near) > 1e-100 else 0.0
    if abs(near) < 1e100 and steepens(program, near, lo, hi, label):
        return f"an unbounded slope at s = {near:.6g}"
    return ""
