"""A function of one score and one label, traced in float64 so that its constants are as written."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxrc._core.errors import InputError
from jaxrc._core.jaxprs import walk
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import ArrayLike
from jaxrc._lipschitz.interpreter import IDENTITIES, Interpreter
from jaxrc._lipschitz.interval import ONE, Interval, point
from jaxrc._lipschitz.rules import Jet, NoRuleError, Path

MAX_FORKS = 4  # on one cell; a cell with more is subdivided
_LABEL_NAMES = {"y", "y_true", "label", "labels", "target", "targets"}


class TracedFunctionError(InputError):
    """The function closes over a tracer."""


def label_use(fn: Callable[..., ArrayLike]) -> Literal["unused", "optional", "required"]:
    """Whether `fn` takes a label after the score.

    A second parameter with a default counts if it is named like a label or defaults to None, so
    Huber's `targets` does and leaky ReLU's `negative_slope` does not.
    """
    if isinstance(fn, jnp.ufunc | np.ufunc):
        return "unused" if fn.nin == 1 else "required"
    try:
        parameters = inspect.signature(fn).parameters.values()
    except ValueError:  # a built-in without a signature
        return "unused"
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(positional) > 1:
        second = positional[1]
        if second.default is second.empty:
            return "required"
        return "optional" if second.name in _LABEL_NAMES or second.default is None else "unused"
    if not any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return "unused"

    def accepts(*arguments: float) -> bool:
        try:
            jax.eval_shape(lambda *values: fn(*values), *arguments)
        except TypeError:
            return False
        return True

    return "required" if not accepts(0.0) else "optional" if accepts(0.0, 0.0) else "unused"


@contextlib.contextmanager
def _on_host() -> Iterator[None]:
    """Compute now and in float64, even while an outer trace is active."""
    with jax.core.eval_context(), jax.enable_x64(True), np.errstate(all="ignore"):
        yield


@contextlib.contextmanager
def tracing_a_loss() -> Iterator[None]:
    """Refuse a loss that JAX cannot trace."""
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            "JAX cannot trace the loss: write it with jax.numpy, and jnp.where in place of `if`"
        ) from error


class Enclosure(NamedTuple):
    """What holds on each cell, over all paths."""

    slope: np.ndarray  # no |slope| is above this; inf if unknown
    least: np.ndarray  # no |slope| is below this
    lo: np.ndarray  # the values; NaN if perhaps undefined
    hi: np.ndarray
    gap: np.ndarray  # the distance between the values of paths that may jump; −inf if none may


class Program:
    """The jaxpr of fn(score, label). The label is None if `label_dtype` is."""

    def __init__(self, fn: Callable[..., ArrayLike], label_dtype: np.dtype | None = None) -> None:
        self.labelled = label_dtype is not None
        widest = {"b": np.bool_, "i": np.int64, "u": np.int64}
        self._label_dtype = widest.get(np.dtype(label_dtype).kind, np.float64)
        self._usual = 0.0

        def scalar(score: jax.Array, label: jax.Array) -> jax.Array:
            return jnp.asarray(fn(score, label if self.labelled else None), float).reshape(())

        with tracing_a_loss(), _on_host():
            self._jaxpr = jax.make_jaxpr(scalar)(np.float64(0), self._label_dtype(0))
        if is_traced(self._jaxpr.consts):
            raise TracedFunctionError(
                "the function depends on a traced value, so nothing can be proved about it: close "
                "over concrete numbers, or bring the value in through losses.scale or losses.clip"
            )

    def enclose(self, a: np.ndarray, b: np.ndarray, label: Interval) -> Enclosure:
        """Enclose the function on the cells [a, b] × label, all of shape (cells,).

        Raises NoRuleError where the interpreter does.
        """
        result, forks = self._follow(a, b, label, np.zeros(len(a), np.int64))
        while (cells := np.flatnonzero((forks > 0) & (forks <= MAX_FORKS))).size:
            counts = 3 ** forks[cells]
            starts, each = np.cumsum(counts) - counts, np.repeat(cells, counts)
            code = np.arange(len(each)) - np.repeat(starts, counts)
            labels = Interval(label.lo[each], label.hi[each])
            paths, deeper = self._follow(a[each], b[each], labels, code)
            merges = np.maximum, np.minimum, np.minimum, np.maximum, np.maximum
            for whole, part, merge in zip(result, paths, merges, strict=True):
                whole[cells] = merge.reduceat(part, starts)
            with np.errstate(all="ignore"):
                gap = np.maximum.reduceat(paths.lo, starts) - np.minimum.reduceat(paths.hi, starts)
            result.gap[cells] = np.where(result.gap[cells] == 0, np.fmax(gap, 0.0), -np.inf)
            deepest = np.maximum.reduceat(deeper, starts)
            forks[cells] = np.where(deepest > forks[cells], deepest, 0)
        for field, unknown in zip(result, (np.inf, 0.0, np.nan, np.nan, -np.inf), strict=True):
            field[forks > 0] = unknown
        return result

    def _follow(
        self, a: np.ndarray, b: np.ndarray, label: Interval, code: np.ndarray
    ) -> tuple[Enclosure, np.ndarray]:
        path = Path(code)
        if np.array_equal(label.lo, label.hi):
            label = point(label.lo[0] if np.all(label.lo == label.lo[0]) else label.lo)
        with _on_host():
            inputs = [Jet(Interval(a, b), ONE), Jet(label)]
            jet = Interpreter(path).run(self._jaxpr, inputs)[0].item()
        slope = jet.slope.abs()
        undefined = jet.value.is_undefined() | (jet.value.abs().lo == np.inf)
        unknown = path.lost | undefined | slope.is_undefined()
        undefined = np.broadcast_to(undefined, a.shape)
        return Enclosure(
            np.where(unknown, np.inf, slope.hi),
            np.where(unknown, 0.0, slope.lo),
            np.where(undefined, np.nan, jet.value.lo),
            np.where(undefined, np.nan, jet.value.hi),
            np.where(path.may_jump, 0.0, -np.inf),
        ), path.forks

    def values(self, scores: np.ndarray, labels: np.ndarray) -> Interval:
        """The values at points, with room for rounding; scores has shape (rows, points)."""
        flat, labels = scores.ravel(), np.repeat(labels, scores.shape[1])
        try:
            found = self.enclose(flat, flat, point(labels))
            lo, hi = found.lo, found.hi
        except NoRuleError:
            lo, hi = self._computed(flat, labels)
        return Interval(lo.reshape(scores.shape), hi.reshape(scores.shape))

    def is_undefined(self, score: float, label: float) -> bool:
        """Whether JAX computes NaN there."""
        return bool(np.isnan(self._computed(np.array([score]), np.array([label]))[0][0]))

    def _computed(self, scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with _on_host():
            values = np.asarray(self._compiled(scores, labels.astype(self._label_dtype))[0])
            # The rounding inside is unknown: allow for cancellation among values of the usual size.
            sizes = np.nan_to_num(np.abs(values), posinf=0.0)
            self._usual = max(self._usual, np.median(sizes))
            precision = 2.0**-18 if "f32" in str(self._jaxpr) else 2.0**-40
            noise = precision * (sizes + self._usual)
            return values - noise, values + noise

    @cached_property
    def _compiled(self) -> Callable[..., list[jax.Array]]:
        return jax.jit(jax.vmap(core.jaxpr_as_fun(self._jaxpr)))

    @cached_property
    def of_residual(self) -> bool:
        """Whether the jaxpr shows that fn(score, label) = fn(score − label, 0)."""
        return self.labelled and walk(self._jaxpr, [1.0, 1.0], _drifts, lambda _: 0.0) == [0.0]


def _drifts(eqn: core.JaxprEqn, given: list[float]) -> list[float]:
    """How far each result moves when score and label both move by 1; NaN if that is not fixed."""
    name = eqn.primitive.name
    if name in IDENTITIES or eqn.params.get("new_dtype") in ("float32", "float64"):
        return given
    if name in ("add", "sub", "neg"):
        return [sum(given) if name == "add" else sum(given[:-1]) - given[-1]]
    if name in ("lt", "le", "gt", "ge", "eq", "ne", "max", "min") and given[0] == given[1]:
        return [given[0] if name in ("max", "min") else 0.0]
    return [np.nan if any(given) else 0.0] * len(eqn.outvars)
