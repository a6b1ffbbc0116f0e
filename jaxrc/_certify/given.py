"""The guard on the numbers that a class holds, which may have been fitted on the sample.

Radii are free. Other numbers are looked for in the programs of the user's functions, since there
they all end up: arrays, lists and floats, whether they were fields, closed over or global.
"""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jaxrc._core.errors import InputError
from jaxrc._core.jaxprs import equations, shape_of
from jaxrc._core.recording import Recording, record
from jaxrc._core.types import Array
from jaxrc._data.sample import Sample
from jaxrc._signs import Given
from jaxrc.classes._exact.gram import recorded_kernel
from jaxrc.classes._exact.kernel import Kernel
from jaxrc.classes._exact.linear import Linear, weight_shape
from jaxrc.classes._networks.parametric import Parametric
from jaxrc.classes.base import FunctionClass, prepare
from jaxrc.losses import Loss
from jaxrc.sets import Box, Set

FEW, MANY = 4, 24
"""A formula's constants: a few of more than three digits, such as GELU's, and so many in all."""
_LOSS = "the loss"  # all its constants act on single values, so it may have more


class _GivenError(Exception):
    """Its message names something that only the caller can vouch for."""


def assumed_given(cls: FunctionClass, sample: Sample, declared: bool) -> tuple[str, ...]:
    """What a certificate must assume of the numbers in `cls`. Refuses unless it is `declared`."""
    if not (given := cls.built_around or _given(cls, sample)):
        return ()
    if declared is not True:
        raise InputError(
            f"a certificate is false if {given} was fitted on this sample, which jaxrc cannot see. "
            "If it was fixed beforehand or fitted elsewhere, pass chosen_without_sample=True "
            "(on the command line, --chosen-without-sample)"
        )
    return (f"{given} was chosen without this sample",)


def parts(cls: FunctionClass) -> list[object]:
    """Every class, set and loss that `cls` is made of. A user's own class is one part."""
    found: list[object] = []

    def whole(node: object) -> bool:
        found.append(node)
        return isinstance(node, FunctionClass) and _is_users(node)

    jax.tree.flatten(cls, whole)
    return found


def _given(cls: FunctionClass, sample: Sample) -> str | None:
    numbers: set[float] = set()
    try:
        for part in parts(cls):
            for whose, recording in _programs(part, sample):
                numbers.update(_numbers(whose, recording))
                long = [each for each in numbers if np.float32(f"{each:.3g}") != each]
                if len(long) > FEW or len(numbers) > MANY:
                    return f"any of the numbers in {whose}, such as {max(long or numbers):.6g},"
    except _GivenError as error:
        return str(error)
    return None


def _programs(part: object, sample: Sample) -> Iterator[tuple[str, Recording]]:
    """The user's own code in one part of a class."""
    if isinstance(part, Loss):
        label = None if sample.y is None else sample.y[0]
        for step in filter(lambda step: step.is_users, part.steps):
            yield f"{_LOSS} {part.name}", record(step, np.float32(0), label, slopes=False)
    elif isinstance(part, FunctionClass) and _is_users(part):
        yield _of_class(part, sample)
    elif isinstance(part, Kernel) and callable(part.kernel):
        yield "the kernel", recorded_kernel(part.kernel, sample.table[:1].astype(np.float32))[0]
    elif isinstance(part, Linear):
        yield from _of_set(part.weights, weight_shape(part.outputs, sample.columns))
    elif isinstance(part, Parametric):
        described, point, _ = part.opened(sample)
        yield "the model", described.one
        for each, array in zip(described.sets, point, strict=True):
            yield from _of_set(each, array.shape)


def _is_users(part: object) -> bool:
    return not type(part).__module__.startswith("jaxrc.")


def _of_set(each: Set, shape: tuple[int, ...]) -> Iterator[tuple[str, Recording]]:
    if _is_users(each):
        like = jax.ShapeDtypeStruct(shape, np.float32)
        yield f"the set {type(each).__name__}", record(each.support, like, slopes=False)
    # A box says more than a radius does if it tells weights apart, or leaves out 0.
    elif isinstance(each, Box) and (
        np.ptp(each.lo) or np.ptp(each.hi) or each.lo.max() > 0 or each.hi.min() < 0
    ):
        raise _GivenError("the box of weights")


def _of_class(cls: FunctionClass, sample: Sample) -> tuple[str, Recording]:
    def solve(x: Array, y: Array | None, sign: Array, key: Array) -> Array:
        problem = prepare(cls, dataclasses.replace(sample, x=x, y=y, traced=True, grid=None))
        signs = Given.of(jnp.broadcast_to(sign, (1, sample.rows, problem.outputs)))
        return problem.solver.solve(signs, key).plus * problem.unit

    whose, x = f"the class {type(cls).__name__}", jax.ShapeDtypeStruct(sample.x.shape, np.float32)
    try:
        return whose, record(solve, x, sample.y, np.float32(1), sample.key, slopes=False)
    except Exception:  # it works on the host, where anything may be read
        raise _GivenError(f"anything in {whose}") from None


def _numbers(whose: str, recording: Recording) -> Iterator[float]:
    """The sizes of the floats in a program. Any longer array that says something is refused."""
    values, singly = list(recording.constants), 0
    for eqn in equations(recording.code.jaxpr):
        if eqn.primitive.name in ("pure_callback", "io_callback", "ffi_call"):
            raise _GivenError(f"anything that {whose} calls back to")
        own = [var.val for var in eqn.invars if isinstance(var, Literal)]
        # A constant acts on a whole layer, as often as it likes. Weights act on single values.
        if all(shape_of(var).size == 1 for var in eqn.outvars):
            singly += sum(np.asarray(each).dtype.kind == "f" and each not in (0, 1) for each in own)
        values += own
        values += [each for inner in jaxprs_in_params(eqn.params) for each in inner.consts]
    if singly > (MANY if whose.startswith(_LOSS) else MANY // 2):
        raise _GivenError(f"any of the {singly:,} numbers in {whose}")
    for value in values:
        if jax.dtypes.issubdtype(jnp.result_type(value), jax.dtypes.prng_key):
            continue
        if (array := np.ravel(value)).size > FEW and (array != array[0]).any():
            raise _GivenError(f"the array of shape {np.shape(value)} in {whose}")
        if jnp.issubdtype(array.dtype, jnp.floating):
            with np.errstate(over="ignore"):
                sizes = np.abs(array[:FEW]).astype(np.float32)
            yield from sizes[np.isfinite(sizes)].tolist()
