"""One class over a range of sample sizes, radii or dimensions."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from jaxrc._core.checks import count, nonnegative, one_of
from jaxrc._core.errors import InputError, Interrupted
from jaxrc._core.keys import Key
from jaxrc._core.results import Estimate
from jaxrc._core.types import ArrayLike
from jaxrc._data.sample import Data
from jaxrc._engine.bind import Binding, bind, make_sample
from jaxrc._engine.job import Job
from jaxrc._signs import LawName, Scheme
from jaxrc.classes.base import FunctionClass

type Axis = Literal["n", "radius", "dimension"]
MAX_POINTS = 1000


@dataclasses.dataclass(frozen=True)
class Sweep:
    """For each of `values` of `over`, an estimate and the closed-form bounds by name.

    Example:
        >>> x = [[3.0, 0.0], [0.0, 4.0]]
        >>> found = jaxrc.sweep(jaxrc.Linear(), x, over="radius", values=[1, 2], key=0)
        >>> [round(bounds["max_norm"], 2) for bounds in found.bounds]
        [2.83, 5.66]
    """

    over: Axis
    values: tuple[float, ...]
    estimates: tuple[Estimate, ...]
    bounds: tuple[dict[str, float], ...]

    def __repr__(self) -> str:
        pairs = zip(self.values, self.estimates, strict=True)
        return "\n".join(f"{self.over} = {value:<10g}{found!r}" for value, found in pairs)


def sweep(
    cls: FunctionClass,
    x: Data,
    y: ArrayLike | None = None,
    *,
    over: Axis,
    values: Sequence[float] | None = None,
    key: Key,
    draws: int | None = None,
    signs: Scheme = "auto",
    law: LawName = "rademacher",
) -> Sweep:
    """Estimate the complexity at several points, on common signs, so that the curve is smooth.

    Args:
        over: "n" takes the leading rows and "dimension" the leading columns. "radius" replaces the
            radius of the class, which for an MLP is that of every layer.
        values: The points, which are sorted. The default is up to eight on a logarithmic scale.
        cls, x, y, key, draws, signs, law: As for `estimate`.

    Raises:
        Interrupted: On Ctrl-C, with the sweep of the points that are done, which are the largest.

    Example:
        >>> x = [[3.0, 0.0], [0.0, 4.0]]
        >>> found = jaxrc.sweep(jaxrc.Linear(), x, over="radius", values=[1, 2], key=0)
        >>> [round(each.value, 3) for each in found.estimates]
        [2.5, 5.0]
    """
    one_of("over", over, get_args(Axis.__value__))
    sample, _ = make_sample(cls, x, y)
    data, labels = sample.array, sample.y
    if sample.traced:
        raise InputError("sweep cannot go under a JAX transform; vmap jaxrc.estimate instead")
    points = _points(over, values, sample.columns if over == "dimension" else sample.rows)

    bound = functools.partial(bind, key=key, law=law)

    def at(value: Any) -> Binding:
        if over == "radius":
            return bound(cls.with_radius(value), data, labels)
        if over == "dimension":
            return bound(cls, data[:, :value], labels)
        return bound(cls, cls.take(data, slice(value)), None if labels is None else labels[:value])

    # A row's signs depend on the block size, so every point takes the plan of the largest.
    estimates, bounds, largest = [], [], None

    def finished() -> Sweep:
        done = slice(len(bounds) - 1, None, -1)
        return Sweep(over, tuple(points[::-1][done]), tuple(estimates[done]), tuple(bounds[done]))

    try:
        for value in reversed(points):
            binding = at(value)
            job = Job.of(binding, draws, signs)
            largest = largest or (job.plan, job.blocks)
            if not job.plan.exact:
                job = Job.planned(binding, *largest)
            estimates.append(job.run())
            bounds.append({name: float(limit) for name, limit in binding.closed_forms().items()})
    except KeyboardInterrupt:
        raise Interrupted(finished() if bounds else None) from None
    return finished()


def _points(over: Axis, values: Sequence[float] | None, most: int) -> list[Any]:
    if values is None:
        if over == "radius":
            return [2.0**power for power in range(-3, 4)]
        values = np.geomspace(min(8, most) if over == "n" else 1, most, 8).round().tolist()
    if np.ndim(values) != 1 or not 0 < len(values) <= MAX_POINTS:
        raise InputError(f"values must be a list of 1 to {MAX_POINTS:,} numbers")
    points = sorted({(nonnegative if over == "radius" else count)(over, value) for value in values})
    if over != "radius" and points[-1] > most:
        raise InputError(f"{over} can be at most {most:,} on this data, got {points[-1]:,}")
    return points
