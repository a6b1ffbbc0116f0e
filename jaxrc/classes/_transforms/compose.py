"""The loss class itself."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._ascent import Model, Point
from jaxrc._core.device import rows_in_tile
from jaxrc._core.errors import InputError
from jaxrc._core.pytree import pytree
from jaxrc._core.types import Scalar
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import float64_if, host_peak
from jaxrc.classes._exact.finite import Finite
from jaxrc.classes._search.solver import ascent_problem, in_dtype, normalised
from jaxrc.classes._transforms.symmetrize import Symmetrized
from jaxrc.classes.base import FunctionClass, Modelled, Problem, check_class
from jaxrc.losses import Loss, as_loss
from jaxrc.sets import Set


def compose(loss: Callable[..., Any], cls: FunctionClass) -> "Composed":
    """{(x, y) ↦ loss(f(x), y) : f in `cls`}.

    Its suprema are exact for a finite class, and otherwise found by ascent, so "lower". The loss
    need not be Lipschitz, but ascent needs its gradient to find much. A loss of one score applies
    to each output of a class with several. For a loss of a vector, a finite class's `x` has shape
    (examples, functions, classes).
    """
    check_class(cls)
    cls = cls.lower()
    if isinstance(cls, Composed):
        return Composed(cls.loss.then(loss), cls.inner)
    return Composed(as_loss(loss), cls)


@pytree
class Composed(FunctionClass):
    """`loss` after the functions of `inner`."""

    loss: Loss
    inner: FunctionClass

    def bind(self, sample: Sample) -> Problem:
        if _is_finite(self):
            return Finite().bind(dataclasses.replace(sample, x=_values(self, sample)))
        return ascent_problem(self.model(sample), sample)

    def model(self, sample: Sample) -> Modelled:
        inner, unit, ascent = self.inner.model(sample)
        dtype = inner.anchor[0].dtype
        scores = jax.eval_shape(lambda model: model.scores(model.anchor, 0), inner)
        self.loss.check_labels(sample.y, scores.shape[1] if self.loss.is_vector else None)
        labels = None if sample.y is None else jnp.asarray(sample.y)
        unit = in_dtype("the scores", unit, dtype)
        x = (inner.x, labels)
        loss = _pinned(self.loss, scores.shape[1], labels)
        model = _Losses(x, inner.sets, inner.anchor, inner.on(None), unit, loss, 1.0)
        model, size = normalised(model)
        # A loss may be finite at NaN, which would hide a bad traced input.
        return Modelled(model, size + 0 * unit if sample.traced else size, ascent)

    def upper(self) -> FunctionClass:
        from jaxrc.classes._transforms.contract import contract  # which builds on this module

        return self if _is_finite(self) else contract(self.loss, self.inner.upper())

    def wants_float64(self, rows: int) -> bool:
        # Nothing is known about how a loss answers to rescaling or shifting.
        return self.inner.wants_float64(rows) or not _is_finite(self)

    def take(self, x: Any, rows: Any) -> Any:
        return self.inner.take(x, rows)


@pytree
class _Losses(Model):
    """`x` is the inner model's, with the labels; `unit` is that of its scores."""

    x: tuple[Any, jax.Array | None]
    sets: tuple[Set, ...]
    anchor: Point
    inner: Model
    unit: jax.Array
    loss: Loss
    gain: Scalar

    def scores(self, point: Point, variant: Any) -> jax.Array:
        x, labels = self.x
        scores = self.unit * self.inner.on(x).scores(point, variant)
        values = _losses(self.loss, scores[:, None] if self.loss.is_vector else scores, labels)
        return (self.gain * values).astype(scores.dtype)

    @property
    def effort(self) -> int:
        return self.inner.effort

    @property
    def variants(self) -> int:
        return self.inner.variants


@jax.jit
def _losses(loss: Loss, scores: jax.Array, labels: Any) -> jax.Array:
    """Shapes: (rows, columns), with a last axis of classes for a vector loss -> (rows, columns)."""
    values = loss(scores, None if labels is None else labels[:, None])
    return values.astype(jnp.result_type(values, scores, float))


def _pinned(loss: Loss, width: int, labels: Any) -> Loss:
    score = np.zeros(width if loss.is_vector else (), np.float32)
    return loss.pinned(score, None if labels is None else labels[0])


def _is_finite(cls: FunctionClass) -> bool:
    return _is_finite(cls.inner) if isinstance(cls, Composed | Symmetrized) else cls == Finite()


def _values(cls: FunctionClass, sample: Sample, vector: bool = False) -> Any:
    """The table of a finite class's values, with a last axis of classes if `vector`."""
    if isinstance(cls, Symmetrized):
        values = _values(cls.inner, sample, vector)
        return (jnp if sample.traced else np).concatenate([values, -1.0 * values], 1)
    if isinstance(cls, Composed):
        if vector:
            raise InputError("a multi-class loss takes a vector of scores, so it must come first")
        return _table_of_losses(cls.loss, _values(cls.inner, sample, cls.loss.is_vector), sample)
    if vector and len(sample.x.shape) != 3:
        raise InputError(
            "for a multi-class loss, x must have shape (examples, functions, classes), "
            f"got {sample.x.shape}"
        )
    return sample.array if vector else sample.table


def _table_of_losses(loss: Loss, scores: Any, sample: Sample) -> Any:
    labels = sample.y
    loss.check_labels(labels, scores.shape[-1] if loss.is_vector else None)
    loss = _pinned(loss, scores.shape[-1], labels)
    if sample.traced:
        scores = jnp.asarray(scores, jnp.promote_types(scores.dtype, jnp.float32))
        return _losses(loss, scores, labels) + 0 * jnp.sum(0 * scores)
    scores = np.asarray(scores)
    host_peak(scores)
    wide = scores.dtype.itemsize >= 8
    step = rows_in_tile(scores)
    with float64_if(wide):
        pieces = (slice(start, start + step) for start in range(0, len(scores), step))
        values = np.concatenate(
            [
                _losses(
                    loss,
                    scores[rows].astype(np.float64 if wide else np.float32),
                    None if labels is None else labels[rows],
                )
                for rows in pieces
            ]
        )
    host_peak(values, name=f"the table of {loss.name} losses")
    return values
