"""What a union and a sum of classes have in common."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._ascent import Ascent
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.pytree import pytree, static
from jaxrc._core.results import Kind
from jaxrc._core.tracing import divisor, held
from jaxrc._core.types import Array, Scalar
from jaxrc._data.matrix import Source
from jaxrc._data.sample import Sample
from jaxrc._data.stream import worth_streaming
from jaxrc._signs import Signs
from jaxrc.classes.base import (
    MAX_NESTING,
    FunctionClass,
    Problem,
    ScoreRange,
    Solver,
    Suprema,
    Transform,
    check_class,
    prepare,
    solved,
)

MAX_MEMBERS, MAX_PARTS = 64, 1024
_EVIDENCE = ("exact", "proved", "sampled")


@pytree
class Combination(FunctionClass):
    """A class made from several `members`, which all see the same `x`."""

    members: tuple[FunctionClass, ...]
    any_law = True

    @classmethod
    def of(cls, classes: Iterable[FunctionClass]) -> FunctionClass:
        """The combination of some classes, without nesting it in another of its sort."""
        members: list[FunctionClass] = []
        for each in classes:
            check_class(each)
            members += each.members if isinstance(each, cls) else [each]
        if not 1 <= len(members) <= MAX_MEMBERS:
            raise InputError(f"combine from 1 to {MAX_MEMBERS} classes, not {len(members)}")
        if max(each.nesting for each in members) >= MAX_NESTING:
            raise InputError(f"transforms can be nested {MAX_NESTING} deep at most")
        if (parts := sum(map(_parts, members))) > MAX_PARTS:
            raise InputError(f"unions and sums hold {MAX_PARTS:,} classes in all, not {parts:,}")
        if len({each.take(np.zeros((2, 2)), slice(1)).shape for each in members}) > 1:
            raise InputError("these classes cannot share one x: only some take it as a Gram matrix")
        return members[0] if len(members) == 1 else cls(tuple(members))

    @property
    def symmetric(self) -> bool:
        return all(each.symmetric for each in self.members)

    @property
    def needs_loss(self) -> bool:
        return any(each.needs_loss for each in self.members)

    @property
    def built_around(self) -> str | None:
        return _listed(each.built_around for each in self.members)

    @property
    def depends_on_sample(self) -> str | None:
        return _listed(each.depends_on_sample for each in self.members)

    @property
    def takes_sources(self) -> bool:
        return all(each.takes_sources for each in self.members)

    @property
    def pads(self) -> bool:
        return all(each.pads for each in self.members)

    @property
    def nesting(self) -> int:
        return 1 + max(each.nesting for each in self.members)

    def upper(self) -> FunctionClass:
        return self.changed(lambda each: each.upper())

    def lower(self) -> FunctionClass:
        return self.changed(lambda each: each.lower())

    def with_radius(self, radius: float) -> Self:
        return self.changed(lambda each: each.with_radius(radius))

    def with_ascent(self, ascent: Ascent) -> FunctionClass:
        def where_searched(each: FunctionClass) -> FunctionClass:
            with contextlib.suppress(InputError):
                return each.with_ascent(ascent)
            return each

        found = self.changed(where_searched)
        return super().with_ascent(ascent) if found is self else found

    def wants_float64(self, rows: int) -> bool:
        return any(each.wants_float64(rows) for each in self.members)

    def take(self, x: Array, rows: Array | slice) -> Array:
        return self.members[0].take(x, rows)

    def witness(self, sample: Sample) -> list[str | Array]:
        parts = [part for each in self.members for part in each.witness(sample)]
        return [f"{type(self).__name__} of {len(self.members)}", *parts]

    def changed(self, change: Callable[[FunctionClass], FunctionClass]) -> Self:
        """The combination of the changed members: this very one, if none changes."""
        members = tuple(map(change, self.members))
        same = all(new is old for new, old in zip(members, self.members, strict=True))
        return self if same else dataclasses.replace(self, members=members)

    def check_memory(self, sample: Sample, each: int) -> None:
        """Refuse if the classes in it cannot all have `each` bytes for every entry of `x`."""
        needed = each * _parts(self) * math.prod(sample.x.shape)
        if hasattr(os, "sysconf") and needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf(
            "SC_PAGE_SIZE"
        ):
            raise InputError(
                f"the combined classes each need a copy of x, {needed / 1e9:,.0f} GB in all, which "
                "is more than this machine has: use fewer classes, rows or columns"
            )

    def problems(self, sample: Sample) -> list[Problem]:
        """Each member on the sample."""
        if not (self.takes_sources and (isinstance(sample.x, Source) or worth_streaming(sample.x))):
            self.check_memory(sample, 4)
        found = [prepare(each, sample) for each in self.members]
        if len({(each.outputs, each.pooled) for each in found}) > 1:
            outputs = ", ".join(f"{p.outputs}{' under one loss' * p.pooled}" for p in found)
            raise InputError(f"combined classes need the same outputs, and these have {outputs}")
        return found


@pytree
class Together(Solver):
    """Several solvers on the same signs. `shares` bring their suprema to one unit."""

    solvers: tuple[Solver, ...]
    shares: tuple[Scalar, ...]
    signs_each: int = static()

    def each(self, signs: Signs, key: Words) -> list[Suprema]:
        """What each solver finds, in the common unit and in one dtype."""
        found = [
            solved(each, signs, key) if self.on_host else each.solve(signs, key)
            for each in self.solvers
        ]
        dtype = np.result_type(*(part.plus.dtype for part in found))

        def scaled(part: Suprema, share: Scalar) -> Suprema:
            gain = jnp.asarray(share, dtype)
            sums = jax.tree.map(lambda v: gain * v.astype(dtype), part._replace(details=None))
            return sums._replace(details=part.details)

        return list(map(scaled, found, self.shares))

    def batch(self, size: int) -> int:
        spelled = profile().spelled_batch(size * self.signs_each)
        return min(each.batch(size) or spelled for each in self.solvers)

    def seconds(self, size: int) -> float:
        return sum(each.seconds(size) for each in self.solvers)

    @property
    def on_host(self) -> bool:
        return any(each.on_host for each in self.solvers)


def joined(
    problems: list[Problem],
    sample: Sample,
    solver: Callable[..., Solver],
    scores: Callable[[], ScoreRange],
    extra: Scalar = 0.0,
) -> Problem:
    """One problem from several. `solver` is a `Together`, and `extra` adds to the unit."""
    unit, first = divisor(held(sum(each.unit for each in problems) + extra)), problems[0]
    solvers, shares = zip(*((each.solver, each.unit / unit) for each in problems), strict=True)
    return Problem(
        solver(solvers, shares, sample.height * first.outputs),
        joint_kind(each.kind for each in problems),
        scores,
        unit,
        checked=True,
        outputs=first.outputs,
        pooled=first.pooled,
        width=sum(each.width or math.prod(sample.x.shape[1:]) for each in problems),
        usual_draws=min(each.usual_draws for each in problems),
        control_draws=max(each.control_draws for each in problems),
        largest_block=min(each.largest_block for each in problems),
        details={
            f"{name} of class {place}": value
            for place, each in enumerate(problems, 1)
            for name, value in each.details.items()
        },
        notes=tuple(dict.fromkeys(note for each in problems for note in each.notes)),
        failure=", or ".join(dict.fromkeys(each.failure for each in problems)),
        any_law=all(each.any_law for each in problems),
    )


def joint_kind(kinds: Iterable[Kind]) -> Kind:
    """Errors in one direction keep it. Errors in both prove nothing."""
    errors = {kind for kind in kinds if kind != "unbiased"}
    return "heuristic" if len(errors) > 1 else next(iter(errors), "unbiased")


def joint_range(
    problems: list[Problem], least: Callable[..., Array], most: Callable[..., Array]
) -> ScoreRange:
    """The members' ranges with their ends joined in pairs, on the weakest evidence."""
    lo, hi, evidence = zip(*(each.scores() for each in problems), strict=True)
    weakest = max(evidence, key=_EVIDENCE.index)
    return ScoreRange(functools.reduce(least, lo), functools.reduce(most, hi), weakest)


def total(parts: Iterable[jax.Array | None]) -> jax.Array | None:
    """The sum of those that are there, or None."""
    present = [part for part in parts if part is not None]
    return functools.reduce(jnp.add, present) if present else None


def mean_details(found: list[Suprema]) -> dict[str, jax.Array]:
    """Each detail's mean over the solvers that report it."""
    parts: dict[str, list[jax.Array]] = {}
    for each in found:
        for name, value in (each.details or {}).items():
            parts.setdefault(name, []).append(value.astype(each.plus.dtype))
    return {name: jnp.stack(values).mean(0) for name, values in parts.items()}


def _parts(cls: FunctionClass) -> int:
    """How many classes it is made of, through any transforms."""
    if isinstance(cls, Combination):
        return sum(map(_parts, cls.members))
    return _parts(cls.inner) if isinstance(cls, Transform) else 1


def _listed(words: Iterable[str | None]) -> str | None:
    return " and ".join(dict.fromkeys(filter(None, words))) or None
