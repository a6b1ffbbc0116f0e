"""Any model, as a black box."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrc._ascent import Ascent, Model, Point, reflect
from jaxrc._core.errors import InputError
from jaxrc._core.pinned import Pinned, stamp
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.types import Scalar
from jaxrc._data.resident import load
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import device_unit, host_peak, working_dtype
from jaxrc.classes._exact.linear import LinearSolver
from jaxrc.classes._search.models import rescaled
from jaxrc.classes._search.solver import ascent_problem, check_ascent, in_dtype, normalised
from jaxrc.classes.base import FunctionClass, Modelled, Problem
from jaxrc.sets import Ball, Layout, Set

_TAME = 2.0**20  # magnitudes within this factor of 1 leave float32 room for a model's products


@pytree
class Parametric(FunctionClass):
    """{x ↦ apply(params, x) : params meets `constraint`}, by ascent, so estimates are "lower".

    Args:
        apply: Maps parameters and n examples to scores of shape (n,), or (n, outputs) for one sign
            per example and output. Written with JAX; an example's scores depend on it alone. It is
            static: a new function recompiles.
        init: Maps a key to parameters, as any pytree. It is called with `jax.random.key(0)`, for
            the shapes, the frozen values and one candidate; ascent starts from random points.
        constraint: A set from `jaxrc.sets` for all the parameters as one vector, `PerLeaf`, or a
            prefix of the parameters' tree that holds sets, `PerLeaf` and `Frozen()`.
        ascent: The steps, restarts and optimiser, where the defaults are not wanted.
    """

    apply: Callable[[Any, jax.Array], jax.Array] = static()
    init: Callable[[jax.Array], Any] = static()
    constraint: Any
    ascent: Ascent = static(default=Ascent())

    def __init__(
        self,
        apply: Callable[[Any, jax.Array], jax.Array],
        init: Callable[[jax.Array], Any],
        constraint: Any,
        ascent: Ascent | None = None,
    ) -> None:
        if not (callable(apply) and callable(init)):
            raise InputError("Parametric takes two functions: apply(params, x) and init(key)")
        if constraint is None:
            raise InputError("give a constraint: an unbounded class has no finite complexity")
        settle(self, apply=apply, init=init, constraint=constraint, ascent=check_ascent(ascent))

    def bind(self, sample: Sample) -> Problem:
        shown = self.model(sample)
        if sample.array.ndim != 2:
            return ascent_problem(shown, sample)
        guide = functools.partial(LinearSolver, load(shown.model.x)[0], Ball(), None)
        return ascent_problem(shown, sample, guide)

    def model(self, sample: Sample) -> Modelled:
        params = self.init(jax.random.key(0))
        layout = Layout.of(self.constraint, params)
        if not layout.sets:
            raise InputError("every parameter is frozen, or init(key) gave no float array")
        sets, centres, scales = zip(*(each.frame() for each in layout.sets), strict=True)
        x, valid, dtype = _inputs(sample, (centres, scales))
        leaves, tree = jax.tree.flatten(params)
        is_array = [isinstance(leaf, jax.Array | np.ndarray | np.generic) for leaf in leaves]
        arrays = [leaf if array else None for leaf, array in zip(leaves, is_array, strict=True)]
        others = tuple(
            None if array else leaf for leaf, array in zip(leaves, is_array, strict=True)
        )
        centres, scales = jax.tree.map(
            lambda part: in_dtype("the weights", part, dtype), (centres, scales)
        )
        layout = dataclasses.replace(layout, sets=sets)
        box = _BlackBox(
            x, sets, (), layout, centres, scales, arrays, 1.0, None, others, tree, self.apply
        )
        program = stamp(lambda box: self.apply(box.params, box.x), box)
        box = dataclasses.replace(box, apply=Pinned(self.apply, program))
        with jax.default_matmul_precision("highest"):
            anchor, flips = _inspect(lax.stop_gradient(box))
        box, unit = normalised(dataclasses.replace(box, anchor=anchor, flips=flips))
        if sample.traced:  # a bad radius is NaN, even where the scores do not show it
            valid = valid + sum(jnp.sum(0 * scale) for scale in scales)
        return Modelled(box, unit * valid, self.ascent)

    def upper(self) -> FunctionClass:
        raise InputError(
            "no upper bound is proved for a black box: ascent only finds feasible points. "
            "jaxrc.MLP, Linear and Kernel have one"
        )

    def wants_float64(self, rows: int) -> bool:
        return True  # `_inputs` goes back to float32 where the data shows that nothing is lost


@pytree
class _BlackBox(Model):
    """`arrays` and `others` are the leaves of the parameters, with None for those of the other."""

    x: jax.Array
    sets: tuple[Set, ...]
    anchor: Point
    layout: Layout
    centres: Point
    scales: Point
    arrays: list[Any]
    gain: Scalar
    flips: jax.Array | None
    others: tuple[Any, ...] = static()
    tree: Any = static()
    apply: Callable[[Any, jax.Array], jax.Array] = static()

    @property
    def params(self) -> Any:
        """The parameters that `init` gave."""
        pairs = zip(self.arrays, self.others, strict=True)
        return jax.tree.unflatten(self.tree, [b if a is None else a for a, b in pairs])

    @property
    def mirror(self) -> jax.Array | None:
        return self.flips

    def scores(self, point: Point, variant: Any) -> jax.Array:
        point = tuple(map(rescaled, point, self.centres, self.scales))
        params = self.layout.scatter(point, self.params)
        scores, rows = self.apply(params, self.x), len(self.x)
        shape = getattr(scores, "shape", None)
        if shape is None or shape[:1] != (rows,) or len(shape) > 2 or 0 in shape:
            got = type(scores).__name__ if shape is None else f"shape {shape}"
            raise InputError(
                f"apply must give scores of shape ({rows},) or ({rows}, outputs): {got}"
            )
        if not jnp.issubdtype(scores.dtype, jnp.floating):
            raise InputError(f"apply gave {scores.dtype} scores, which have no gradient to ascend")
        dtype = point[0].dtype
        scores = scores.astype(jnp.promote_types(scores.dtype, dtype))
        return (scores * self.gain).astype(dtype).reshape(rows, -1)


@jax.jit
def _inspect(box: _BlackBox) -> tuple[Point, jax.Array]:
    box = dataclasses.replace(box, anchor=_anchor(box))
    return box.anchor, _flips(box)


def _flips(box: _BlackBox) -> jax.Array:
    """Arrays whose negation negates the scores exactly, at some random points; or none of them.

    Tried are each array, each with its neighbour (an output layer and its bias), and all.
    """
    single = np.eye(len(box.sets), dtype=bool)
    some = np.vstack([single, single[1:] | single[:-1], single.any(0)])
    trials = jnp.asarray(np.unique(some & [each.symmetric for each in box.sets], axis=0))

    def negates(key: jax.Array) -> jax.Array:
        point = box.random_point(key)
        every = jnp.vstack([jnp.zeros_like(trials[0]), trials])
        scores = lax.map(lambda flips: box.scores(reflect(point, flips), 0), every)
        return (scores[1:] == -scores[:1]).all((1, 2)) & scores[0].any()

    works = lax.map(negates, jax.random.split(jax.random.key(1), 4)).all(0)
    return trials[jnp.argmax(works)] & works.any()


def _anchor(box: _BlackBox) -> Point:
    """The initial parameters as a point, pulled inside the sets."""
    anchor = []
    given = box.layout.gather(box.params)
    for each, centre, scale, w in zip(box.sets, box.centres, box.scales, given, strict=True):
        centre, scale = (jnp.broadcast_to(part, w.shape) for part in (centre, scale))
        w = jnp.nan_to_num((w - centre).astype(scale.dtype) / scale, posinf=1, neginf=-1)
        gauge = each.gauge(w)
        anchor.append(each.support_point(w) if gauge is None else w / jnp.maximum(gauge, 1))
    return tuple(anchor)


def _inputs(sample: Sample, frames: Any) -> tuple[jax.Array, Scalar, np.dtype]:
    """`x` as the model sees it; 1, or NaN for bad traced values; and the dtype to work in."""
    x, dtype = sample.array, working_dtype(sample.x.dtype)
    valid: Scalar = 1.0
    if isinstance(x, jax.Array):
        valid = 1 + 0 * device_unit(x)
    else:
        host_peak(x)
    if dtype == np.float64 and not sample.traced and _fits_float32(np.asarray(x), frames):
        dtype = np.dtype(np.float32)
    # Integers stay as they are, since they may be indices.
    return jnp.asarray(x, dtype if jnp.issubdtype(x.dtype, jnp.floating) else None), valid, dtype


def _fits_float32(x: np.ndarray, frames: Any) -> bool:
    """Whether sizes are near 1, and no column's variation hides in its trailing digits."""
    lo, hi = x.min(0).astype(float), x.max(0).astype(float)
    reach = np.maximum(-lo, hi)
    sizes = np.abs(np.concatenate([np.ravel(part) for part in jax.tree.leaves((reach, frames))]))
    tame = (sizes == 0) | ((sizes > 1 / _TAME) & (sizes < _TAME))
    return len(x) > 30 and bool(tame.all() and ((lo == hi) | (hi / 2 - lo / 2 > reach / 128)).all())
