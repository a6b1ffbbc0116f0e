"""Checkpoints of format 1, which held neither the unit of their moments nor a witness.

They knew a function by its source, which does not settle what it computes. But their pivot is the
largest of the first few block means, so computing those again shows both the function and the unit.
"""

import contextlib
import dataclasses
import functools
import inspect
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrc._driver.identity import Identity, digest, numbers, sets_in
from jaxrc._engine.crossfit import PREFIX
from jaxrc._engine.job import Job, block_means
from jaxrc._engine.moments import Moments, Totals, rescaled
from jaxrc.classes.base import FunctionClass

_DEPTH = 12  # a function's closure can lead anywhere, including back to itself
_ROUNDING = 4e-6


def differences(saved: dict[str, str], identity: Identity) -> list[str]:
    """The names of the digests that show the file to be another job's."""
    own = identity.digests | {"class": digest(_describe(identity.cls, []))}
    saved = {"law": "rademacher"} | saved  # `verified` sees a change of kind
    saved |= {name: saved[name].rpartition(" ")[0] for name in ["signs or block size"]}
    return [name for name in own if saved.get(name, own[name]) != own[name]]


def verified(saved: Totals, cls: FunctionClass, job: Job) -> Totals | None:
    """The moments in the job's unit, or None if they cannot be shown to be this job's."""
    value, opaque = saved["value"], list[object]()
    digest(_describe(cls, opaque))
    # A search may have changed since. Without a user's function it has nothing to be mistaken for.
    scale = 1.0 if job.binding.problem.kind == "lower" and not opaque else _scale(value, job)
    fitted = {name: part for name, part in saved.items() if name.startswith(PREFIX)}
    return None if scale is None else rescaled(fitted or {"value": value}, scale, 1.0)


def same_sets(saved: Totals, cls: FunctionClass, job: Job) -> bool:
    """For a file of format 2 with only a witness, which missed where a set lies, and short axes.

    Those matter under a transform, and then the first blocks tell.
    """
    placed = not all(each.symmetric or each.fixed_sum for each in sets_in(cls))
    if not (cls.nesting and (placed or cls.depends_on_sample)):
        return True
    halves = [part for name, part in saved.items() if name.startswith(f"{PREFIX}value")]
    halves.sort(key=lambda part: -part.pivot)
    value = saved.get("value") or functools.reduce(Moments.merge, halves)
    short = Job.planned(job.binding, job.plan, job.blocks, control=False)  # as a short run was
    return any(_scale(value, each) == 1 for each in (job, short))


def _scale(saved: Moments, job: Job) -> float | None:
    """The power of two that turns `saved` into moments of this job's block means."""
    means = np.empty(0)
    for part in job.each(block_means, min(int(saved.units), 16 * job.sampler.batch + 64)):
        means = np.concatenate([means, part])
        records = np.maximum.accumulate(means)
        scale = (
            2.0 ** round(math.log2(records[-1] / saved.pivot))
            if min(records[-1], saved.pivot) > 0
            else 1.0
        )
        spread = math.sqrt(saved.squares / saved.units * (1 / len(means) - 1 / saved.units))
        if np.isclose(records / scale, saved.pivot, _ROUNDING, 0).any() and np.isclose(
            means.mean() / scale, saved.mean, _ROUNDING, 6 * spread
        ):
            return scale
    return None


def _describe(value: Any, opaque: list[object], depth: int = 0) -> Iterator[str | bytes]:
    """What format 1 made a class's digest of. Users' own code is added to `opaque`."""
    parts: Any = ()
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if value is None or isinstance(value, str | bool):
        yield repr(value)
    elif isinstance(value, int | float | np.number | np.ndarray | jax.Array):
        yield from numbers(value)
    elif isinstance(value, tuple | list | dict):
        yield str(len(value))
        parts = value.items() if isinstance(value, dict) else value
    elif isinstance(value, functools.partial):
        parts = (value.func, value.args, value.keywords)
    elif inspect.ismethod(value):
        parts = (value.__func__, value.__self__)
    else:
        opaque += [value] * (package not in ("jax", "jaxrc"))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            yield type(value).__name__
            parts = (getattr(value, field.name, None) for field in dataclasses.fields(value))
        else:
            yield getattr(value, "__qualname__", type(value).__qualname__)
        if inspect.isfunction(value) and package not in ("jax", "jaxrc"):
            with contextlib.suppress(OSError, ValueError):
                closed, read, *_ = inspect.getclosurevars(value)  # `read` comes in any order
                read = {name: read[name] for name in value.__code__.co_names if name in read}
                parts = (value.__defaults__, (closed, read))
                yield "" if package == "optax" else inspect.getsource(value)
    for part in parts if depth < _DEPTH else ():
        yield from _describe(part, opaque, depth + 1)
