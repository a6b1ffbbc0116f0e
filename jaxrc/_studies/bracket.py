"""The complexity from below and from above."""

import dataclasses
import math
from typing import Any

from jaxrc._core.errors import NoProofError
from jaxrc._core.keys import Key
from jaxrc._core.pytree import pytree
from jaxrc._core.results import FROM_ABOVE, Estimate
from jaxrc._core.types import ArrayLike
from jaxrc._data.sample import Data
from jaxrc._engine.bind import bind
from jaxrc._engine.ceiling import by_ceiling
from jaxrc._engine.estimate import estimate
from jaxrc._signs import LawName, Scheme
from jaxrc.classes.base import FunctionClass, check_class


@pytree
class Bracket:
    """Two estimates whose expectations enclose the complexity.

    Attributes:
        lower: Of kind "unbiased" or "lower".
        upper: Of kind "unbiased" or "upper". Where nothing better is proved it is half the range
            of the class's values, or infinite, and its `notes` say why.

    Example:
        >>> found = jaxrc.bracket(jaxrc.Linear(), [[3.0, 0.0], [0.0, 4.0]], key=0)
        >>> found.lower == found.upper  # its suprema are exact
        True
    """

    lower: Estimate
    upper: Estimate


def bracket(
    cls: FunctionClass,
    x: Data,
    y: ArrayLike | None = None,
    *,
    key: Key,
    draws: int | None = None,
    signs: Scheme = "auto",
    law: LawName = "rademacher",
    mask: ArrayLike | None = None,
) -> Bracket:
    """Estimate the complexity of `cls` from below, and bound it from above.

    For a class with exact suprema the two are the same estimate. Otherwise the upper side comes
    from the exact engine, which is cheap, so it takes at least its own default number of draws. A
    contracted class is bracketed by its loss class. The arguments are those of `estimate`.

    Example:
        The loss class itself from below, and contraction from above:

        >>> cls, x = jaxrc.contract(jaxrc.losses.hinge(), jaxrc.Finite()), [[2.0, 0.0], [0.0, 2.0]]
        >>> found = jaxrc.bracket(cls, x, [1, 1], key=0)
        >>> round(found.lower.value, 2), round(found.upper.value, 2)
        (0.25, 0.5)
    """
    check_class(cls)
    options: dict[str, Any] = {"key": key, "signs": signs, "law": law, "mask": mask}
    lower = estimate(cls.lower(), x, y, draws=draws, **options)
    if lower.kind == "unbiased" and cls.lower() is cls:
        return Bracket(lower, lower)
    return Bracket(lower, upper_side(lower, cls, x, y, draws, **options))


def upper_side(
    lower: Estimate,
    cls: FunctionClass,
    x: Data,
    y: ArrayLike | None,
    draws: int | None,
    **options: Any,
) -> Estimate:
    """The upper end of the bracket whose lower end has been estimated."""
    try:
        upper = estimate(cls.upper(), x, y, draws=draws if (draws or 0) > 8192 else None, **options)
        if upper.kind in FROM_ABOVE:
            return upper
        reasons = ("no upper bound is proved", *upper.notes)
    except NoProofError as error:
        reasons = (str(error),)
    ceiling, cls = math.inf, cls.lower()
    if cls.two_values or not cls.needs_loss:
        options.pop("signs", None)
        ceiling = bind(cls, x, y, **options).ceiling
    return by_ceiling(dataclasses.replace(lower, kind="upper", details={}, notes=reasons), ceiling)
