"""`jaxrc.certify_models`: a bound on the risk of each model in a table of losses."""

import dataclasses
import math
from typing import Any, Literal

import numpy as np

from jaxrc._certify import inequalities
from jaxrc._certify.certificate import Certificate, guessing_error, percent
from jaxrc._certify.inequalities import Inequality
from jaxrc._certify.uniform import EXACT_SLACK, certify
from jaxrc._core.checks import one_of
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key
from jaxrc._core.results import rounded_up
from jaxrc._core.types import Array, ArrayLike
from jaxrc._data.matrix import Source
from jaxrc._data.sample import Data, as_array, column_names
from jaxrc._data.stream import Stream
from jaxrc.classes._exact.finite import Finite

# The sample cannot prove that the population's losses are binary, so "auto" pays for both cases.
_BINARY_SHARE = {"auto": 0.8, "binary": 1.0, "bounded": 0.0}


@dataclasses.dataclass(frozen=True)
class ModelBounds:
    """With probability 1 − `delta`, every model's risk is at most its entry of `risk_bounds`.

    Attributes:
        method: What `risk_bounds` rests on.
        method_delta: The part of `delta` that the method got.
        bounds: Other bounds on the same risks, by name. Each uses all of `delta`, and holds only
            if it was chosen beforehand: the least of several is not a bound at that level.
        rademacher: The terms of the Rademacher bound among them.
        baseline: The risk that a bound has to beat: that of always guessing the commonest class if
            labels were given, and otherwise the top of the loss range.

    Example:
        >>> wrong = np.arange(1000)[:, None] < np.array([50, 20, 90])  # three models' errors
        >>> found = jaxrc.certify_models(wrong, key=0, loss_range=(0, 1), draws=64)
        >>> found.best, found.risk_bounds.round(3).tolist()
        (1, [0.067, 0.032, 0.112])
    """

    empirical_risks: np.ndarray
    risk_bounds: np.ndarray
    method: str
    delta: float
    method_delta: float
    bounds: dict[str, np.ndarray]
    rademacher: Certificate
    columns: tuple[str, ...] | None
    baseline: float

    @property
    def best(self) -> int:
        """The column with the least bound."""
        return int(self.risk_bounds.argmin())

    @property
    def risk_bound(self) -> float:
        """The bound for that column."""
        return float(self.risk_bounds[self.best])

    @property
    def vacuous(self) -> bool:
        """Whether the bound is no better than `baseline`."""
        return self.risk_bound >= self.baseline

    @property
    def split(self) -> str:
        """How `delta` was spent, in words."""
        count, spare = len(self.risk_bounds), self.delta - self.method_delta
        words = f"The {percent(self.delta)} chance of being wrong "
        words += f"is shared equally by the {count:,} models." if count > 1 else "is for one model."
        kept = (
            f" {percent(spare)} of the {percent(self.delta)} is held back, since a sample cannot "
            "show whether all losses are binary; declaring the loss type frees it."
        )
        return words + kept * (spare > 0)

    def __repr__(self) -> str:
        name = self.best if self.columns is None else self.columns[self.best]
        whose = (
            f"the risk of the best column, {name!r}," if self.risk_bounds[1:].size else "the risk"
        )
        lines = [
            f"With probability at least {1 - self.delta:.12g}, {whose} is at most "
            f"{rounded_up(self.risk_bound)}",
            *[f"This is vacuous: a risk of {self.baseline:.4g} needs no model at all."]
            * self.vacuous,
            f"Its mean loss on the {self.rademacher.rows:,} examples is "
            f"{self.empirical_risks[self.best]:.4g}. The bound is by {self.method}.",
            self.split,
            "It assumes independent examples that no model was fitted on.",
        ]
        return "\n  ".join(lines)


def certify_models(
    losses: Data,
    *,
    key: Key,
    loss_range: tuple[float, float],
    delta: float = 0.05,
    loss_type: Literal["auto", "binary", "bounded"] = "auto",
    inequality: Inequality = "mcdiarmid",
    draws: int | None = None,
    labels: ArrayLike | None = None,
    chosen_without_sample: bool = False,
) -> ModelBounds:
    """Bound the risks of some models, all at once, from their losses on held-out examples.

    The headline is a union bound, which beats the Rademacher bound on almost any table.

    Args:
        losses: One row per example and one column per model; or one model's, as a 1-D array.
        loss_type: "binary" declares that every loss on the population is an end of `loss_range`,
            for the exact binomial bound. "bounded" takes the KL and empirical Bernstein bounds,
            with half of δ each. "auto" goes by the sample, with 80% of δ set aside for the first
            and 20% for the second.
        labels: The examples' classes, if the losses are a classifier's errors. A bound is then
            also called vacuous if always guessing the commonest class would do as well.
        chosen_without_sample: Declares that losses which reach 1 in just one row of each column
            were clipped, and not divided by their largest.
        key, loss_range, delta, inequality, draws: As for `certify`.

    Example:
        >>> wrong = np.arange(1000) < 20  # 20 errors on 1,000 held-out examples
        >>> found = jaxrc.certify_models(wrong, key=0, loss_range=(0, 1), loss_type="binary")
        >>> round(found.risk_bound, 4)
        0.0289
    """
    one_of("loss_type", loss_type, _BINARY_SHARE)
    x = as_array("losses", losses)
    x = x[:, None] if len(x.shape) == 1 and not isinstance(x, Source) else x
    if isinstance(x, Source) and not isinstance(x, Stream):
        raise InputError("losses must be a dense table or a stream")
    options: dict[str, Any] = {"delta": delta, "inequality": inequality, "draws": draws}
    options["chosen_without_sample"] = chosen_without_sample
    rademacher = certify(Finite(), x, key=key, loss_range=loss_range, **options)
    (rows, models), (lo, hi), delta = x.shape, rademacher.loss_range, rademacher.delta
    means, variances, binary, clipped = _moments(x, lo, hi)
    if loss_type == "binary" and not binary:
        raise InputError(f"the losses are declared binary, but some are neither {lo:g} nor {hi:g}")
    bounds = {
        "union_kl": inequalities.kl(means, math.log(models / delta) / rows),
        "union_bernstein": inequalities.bernstein(means, variances, rows, delta / models),
        "rademacher": means + rademacher.gap / (hi - lo),
    }
    if binary and loss_type != "bounded":
        bounds = {"union_binomial": inequalities.binomial(means, rows, delta / models), **bounds}
        method, share = "the exact binomial with a union", delta * _BINARY_SHARE[loss_type]
        headline = inequalities.binomial(means, rows, share / models)
    else:
        method = "KL and empirical Bernstein with a union"
        share = delta * (1 - _BINARY_SHARE[loss_type])
        headline = np.minimum(
            inequalities.kl(means, math.log(2 * models / share) / rows),
            inequalities.bernstein(means, variances, rows, share / 2 / models),
        )

    def in_range(values: np.ndarray, paid: float = clipped * EXACT_SLACK * (hi - lo)) -> np.ndarray:
        return np.where(values < 1, lo + (hi - lo) * values, hi) + paid

    bounds = {name: in_range(values) for name, values in bounds.items()}
    return ModelBounds(
        in_range(means, 0.0),
        in_range(headline),
        method,
        delta,
        share,
        bounds,
        rademacher,
        column_names(losses),
        hi if labels is None else lo + (hi - lo) * guessing_error(labels, rows),
    )


def _moments(x: Array | Stream, lo: float, hi: float) -> tuple[np.ndarray, np.ndarray, bool, bool]:
    """Column means and variances of the losses clipped and scaled to [0, 1].

    Then whether all are 0 or 1, and whether any lay above the range, as rounding can leave them.
    """
    clipped = False
    total, squares, binary, rows = np.zeros(x.shape[1]), np.zeros(x.shape[1]), True, x.shape[0]
    for chunk in x if isinstance(x, Stream) else Stream.of_array(np.asarray(x)):
        scaled = np.clip((chunk.astype(np.float64) - lo) / (hi - lo), 0, 1)
        clipped = clipped or float(chunk.max()) > hi
        total, squares = total + scaled.sum(0), squares + np.square(scaled).sum(0)
        binary = binary and bool(((scaled == 0) | (scaled == 1)).all())
    return (
        total / rows,
        np.maximum(squares - total**2 / rows, 0) / max(rows - 1, 1),
        binary,
        clipped,
    )
