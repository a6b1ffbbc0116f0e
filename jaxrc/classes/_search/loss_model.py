"""A loss as compiled code sees it, and the model of a loss class."""

from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxrc._ascent import Effort, Model, Point
from jaxrc._core.compiling import compiled
from jaxrc._core.keys import probes
from jaxrc._core.numerics import ceil_div
from jaxrc._core.pytree import pytree, static
from jaxrc._core.recording import Recording, record
from jaxrc._core.types import Array, Index, PyTree, Scalar
from jaxrc._data.padding import on_device
from jaxrc._data.sample import Sample
from jaxrc._lipschitz.program import tracing_a_loss
from jaxrc.classes._search.solver import in_dtype, normalised
from jaxrc.classes.base import Modelled, Precise
from jaxrc.losses import Loss
from jaxrc.sets import Set


def recorded(loss: Loss, scores: Array, labels: Array | None) -> Partial:
    """The loss of one score and one label, like the entries of these. Refuses unsuitable labels."""
    classes = scores.shape[-1] if loss.is_vector else None
    valid = jnp.where(loss.check_labels(labels, classes), 1.0, jnp.nan)
    loss.check_rows(labels)
    parameters, tree = jax.tree.flatten(loss)
    score = jax.ShapeDtypeStruct(scores.shape[-1:] if classes else (), scores.dtype)

    def one(parameters: list[Scalar], valid: Scalar, score: jax.Array, label: Array) -> jax.Array:
        value = jax.tree.unflatten(tree, parameters)(score, label) * valid
        return value.astype(score.dtype)

    with tracing_a_loss():
        each = record(one, parameters, valid, score, None if labels is None else labels[0])
    return Partial(Recording.__call__, each, parameters, valid)


@compiled
def losses_of(
    each: Callable[..., jax.Array], scores: Array, labels: Array | None
) -> Annotated[jax.Array, "rows columns"]:
    """A `recorded` loss of (rows, columns) scores, with a last axis of classes if it takes one."""
    return jax.vmap(jax.vmap(each, (0, None)))(scores, labels)


def loss_witness(loss: Loss, labels: Array | None) -> np.ndarray:
    """Fixed sums of the loss over each doubling of the scores, about 0 and about the labels."""
    sizes = 2 ** np.arange(-24, 32, 1 / 64)
    scores = np.concatenate([sizes, -sizes])[None]
    if labels is not None:
        labels = np.unique(labels)
        labels = labels[:: ceil_div(len(labels), 128)]
        scores = np.hstack([scores + 0 * labels[:, None], scores + labels[:, None]])
    if loss.is_vector and labels is not None:
        scores = scores[:, ::16, None] * probes(max(2, int(labels.max()) + 1))
    with jax.enable_x64(True):
        values = np.asarray(losses_of(recorded(loss, scores, labels), scores, labels))
    squashed = np.nan_to_num(np.arcsinh(values)).clip(-30, 30)
    return ((2 + probes(len(values))) @ squashed).reshape(112, -1).mean(1).view(Precise)


def loss_model(loss: Loss, shown: Modelled, sample: Sample) -> Modelled:
    """The model whose scores are the losses of `shown`'s."""
    inner, unit, ascent = shown
    scores = jax.eval_shape(lambda model: model.scores(model.anchor, 0), inner)
    each = recorded(loss, scores, sample.y)
    x = (inner.x, None if sample.y is None else on_device(sample.y, None, sample.height))
    unit = in_dtype("the scores", unit, inner.anchor[0].dtype)
    one = jnp.ones_like(unit)
    model = _Losses(x, inner.sets, inner.anchor, inner.on(None), unit, each, one, loss.is_vector)
    model, size = normalised(model)
    # A loss may be finite at NaN, which would hide a bad traced input.
    return Modelled(model, size + 0 * unit if sample.traced else size, ascent)


@pytree
class _Losses(Model):
    """`x` is the inner model's, with the labels; `unit` is that of its scores."""

    x: tuple[PyTree, jax.Array | None]
    sets: tuple[Set, ...]
    anchor: Point
    inner: Model
    unit: jax.Array
    loss: Partial
    gain: Scalar
    vector: bool = static()

    def scores(self, point: Point, variant: Index) -> jax.Array:
        x, labels = self.x
        scores = self.unit * self.inner.on(x).scores(point, variant)
        return self.gain * losses_of(self.loss, scores[:, None] if self.vector else scores, labels)

    @property
    def effort(self) -> Effort:
        return self.inner.effort

    @property
    def variants(self) -> int:
        return self.inner.variants
