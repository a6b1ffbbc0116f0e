"""The level at which a local complexity equals that level."""

import dataclasses
import functools
import math
from collections.abc import Callable

from jaxrc._core.errors import InputError
from jaxrc._core.keys import Key
from jaxrc._core.pytree import pytree, static
from jaxrc._core.results import Estimate
from jaxrc._core.types import ArrayLike, Scalar
from jaxrc._data.sample import Data, Sample
from jaxrc._engine.bind import bind
from jaxrc._engine.job import Job
from jaxrc._signs import LawName, Scheme
from jaxrc.classes._transforms.localize import EmptyError, Localized
from jaxrc.classes.base import FunctionClass, Problem

_ERRORS = 2  # standard errors by which the curve is moved each way, for the error bar
_MAX_STEPS = 1000


def critical_radius(
    cls: FunctionClass,
    x: Data,
    y: ArrayLike | None = None,
    *,
    key: Key,
    draws: int | None = None,
    signs: Scheme = "auto",
    law: LawName = "rademacher",
    mask: ArrayLike | None = None,
) -> Estimate:
    """The largest level r at which the complexity of `localize(cls, r)` is at least r.

    A level is a mean square, and r lies between 0 and 1. All levels share their signs.
    The result is "unbiased" if they are enumerated. If they are drawn it is "heuristic", since
    noisy curves need not cross at r on average; its error bar is theirs carried to the crossing.
    It is 0 if a finite class has no such level. It cannot go under `jit`.

    Args:
        cls: A class that `localize` takes.
        x, y, key, draws, signs, law, mask: As for `estimate`.

    Example:
        These two functions have the mean square 1/16, and together the complexity 1/8.

        >>> x = [[0.25, -0.25], [0.25, -0.25]]
        >>> round(jaxrc.critical_radius(jaxrc.Finite(), x, key=0).value, 3)
        0.125
    """
    shared: list[Callable[[Scalar], Problem]] = []

    @functools.cache
    def at(level: float) -> Estimate:
        binding = bind(_Remembered(cls, level, shared), x, y, key=key, mask=mask, law=law)
        if binding.sample.traced:
            raise InputError("critical_radius cannot go under a JAX transform; localize can")
        return Job.of(binding, draws, signs).run()

    def crossing(errors: float, level: float) -> float:
        """Step to the complexity at each level, which comes down to the crossing from above."""
        last, slope = None, 0.0
        for _ in range(_MAX_STEPS):
            try:
                found = at(level)
            except EmptyError:
                return 0.0
            value = max(float(found.value + errors * found.stderr), 0.0)
            close = abs(value - level) <= max(found.rounding, found.stderr / 100)
            if not value or close or (cls.tabulated and value > level):
                return value
            if last and not cls.tabulated:  # a ball's curve is smooth, and rises as r⁰ to √r
                slope = min(max(math.log(value / last[1]) / math.log(level / last[0]), 0), 0.5)
            last, level = (level, value), level * (value / level) ** (1 / (1 - slope))
        raise InputError(f"the level did not settle in {_MAX_STEPS:,} steps: use more draws")

    # By Cauchy and Schwarz the complexity at level r is at most √r, so the crossing is at most 1.
    top = 1.0
    try:
        like = at(top)
    except EmptyError as error:
        raise InputError(f"{error}. A critical radius is at most 1: rescale the values") from None
    radius, stderr = crossing(0, top), float(like.stderr)
    if 0 < stderr < math.inf:
        start = top if cls.tabulated else radius or top
        stderr = abs(crossing(_ERRORS, start) - crossing(-_ERRORS, start)) / (2 * _ERRORS)
    rounding = 2 * radius * float(like.rounding / like.value) if radius else 0.0
    kind = like.kind if like.enumerated else "heuristic"
    like = dataclasses.replace(like, kind=kind, ceiling=1.0)
    return dataclasses.replace(like, value=radius, stderr=stderr, rounding=rounding)


@pytree
class _Remembered(Localized):
    """A level of one sample, which is factored only once."""

    shared: list[Callable[[Scalar], Problem]] = static()

    def at_levels(self, sample: Sample, many: bool = True) -> Callable[[Scalar], Problem]:
        if not self.shared:
            self.shared.append(super().at_levels(sample, many))
        return self.shared[0]
