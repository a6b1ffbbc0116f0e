"""The laws that the multipliers can have."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import jax

from jaxrc._core.checks import one_of

type LawName = Literal["rademacher", "gaussian"]


@dataclasses.dataclass(frozen=True)
class Law:
    """The law of each multiplier, which is symmetric with variance 1.

    `distance` is 0 at the values that a multiplier can take, which `values` gives in words.
    `size` is the mean of its magnitude.
    """

    name: LawName
    values: str = dataclasses.field(repr=False)
    distance: Callable[[jax.Array], jax.Array] = dataclasses.field(repr=False)
    size: float = dataclasses.field(default=1.0, repr=False)


RADEMACHER = Law("rademacher", "+1 or -1", lambda signs: (signs * signs - 1) ** 2)
GAUSSIAN = Law("gaussian", "finite", lambda values: values - values, math.sqrt(2 / math.pi))
_LAWS = {law.name: law for law in (RADEMACHER, GAUSSIAN)}


def law_named(name: LawName) -> Law:
    """The law that a caller asked for."""
    one_of("law", name, _LAWS)
    return _LAWS[name]
