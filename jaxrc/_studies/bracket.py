"""The complexity from below and from above."""

import dataclasses
import math
from typing import Any

from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key
from jaxrc._core.pytree import pytree
from jaxrc._core.results import FROM_ABOVE, Estimate
from jaxrc._engine.estimate import estimate
from jaxrc._signs import Scheme
from jaxrc.classes.base import FunctionClass, check_class


@pytree
class Bracket:
    """Two estimates whose expectations enclose the complexity.

    Attributes:
        lower: Of kind "unbiased" or "lower".
        upper: Of kind "unbiased" or "upper". Where nothing is proved its value is infinite, and
            its `notes` say why.
    """

    lower: Estimate
    upper: Estimate


def bracket(
    cls: FunctionClass,
    x: Any,
    y: Any = None,
    *,
    key: Key,
    draws: int | None = None,
    signs: Scheme = "auto",
    mask: Any = None,
) -> Bracket:
    """Estimate the complexity of `cls` from below, and bound it from above.

    For a class with exact suprema the two are the same estimate. Otherwise the upper side comes
    from the exact engine, which is cheap, so it takes at least its own default number of draws. A
    contracted class is bracketed by its loss class. The arguments are those of `estimate`.
    """
    check_class(cls)
    options: dict[str, Any] = {"key": key, "signs": signs, "mask": mask}
    lower = estimate(cls.lower(), x, y, draws=draws, **options)
    if lower.kind == "unbiased" and cls.lower() is cls:
        return Bracket(lower, lower)
    return Bracket(lower, upper_side(lower, cls, x, y, draws=draws, **options))


def upper_side(
    lower: Estimate, cls: FunctionClass, x: Any, y: Any, draws: int | None, **options: Any
) -> Estimate:
    """The upper end of the bracket whose lower end has been estimated."""
    try:
        upper = estimate(cls.upper(), x, y, draws=_upper_draws(draws), **options)
    except InputError as error:  # the data has passed already, so this is the lack of a proof
        return _unbounded(lower, str(error))
    if upper.kind not in FROM_ABOVE:
        upper = _unbounded(lower, "no upper bound is proved", *upper.notes)
    return upper


def _upper_draws(draws: int | None) -> int | None:
    return draws if draws is not None and draws > 8192 else None


def _unbounded(like: Estimate, *reasons: str) -> Estimate:
    exact = {"value": math.inf, "stderr": 0.0, "rounding": 0.0}
    return dataclasses.replace(like, **exact, kind="upper", details={}, notes=reasons)  # type: ignore[arg-type]
